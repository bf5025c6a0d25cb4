#include <algorithm>
#include <bit>
#include <cctype>
#include <charconv>

#include "harness/ptx/parse/lexer.h"
#include "harness/ptx/parse/line_table.h"

namespace ulpgate::ptx {
namespace {

constexpr int deepest_nesting = 16;

bool is_one_of(std::string_view token, std::initializer_list<std::string_view> choices) {
  return std::ranges::find(choices, token) != choices.end();
}

bool is_number(std::string_view token) {
  return !token.empty() && std::isdigit(static_cast<unsigned char>(token.front())) != 0;
}

bool is_space(std::string_view token) {
  return is_one_of(token, {".reg", ".param", ".local", ".shared", ".global", ".const"});
}

template <class... Arguments>
bool read_whole(std::string_view text, Arguments&&... arguments) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), arguments...);
  return error == std::errc() && end == text.end();
}

bool read_integer(std::string_view text, int prefix, std::uint64_t& bits) {
  text.remove_suffix(text.ends_with('U') ? 1 : 0);
  if (prefix == 'x' || prefix == 'b') {
    return read_whole(text.substr(2), bits, prefix == 'x' ? 16 : 2);
  }
  return read_whole(text, bits, text.starts_with('0') ? 8 : 10);
}

Operand parse_number(Lexer& lexer) {
  const bool negative = lexer.accept("-");
  const std::string_view text = lexer.peek();
  const int prefix = text.size() > 2 && text[0] == '0' ? std::tolower(text[1]) : 0;
  Operand number;
  bool good = false;
  if (prefix == 'f' || prefix == 'd') {
    number.kind = prefix == 'f' ? Operand::Kind::single : Operand::Kind::real;
    good = read_whole(text.substr(2), number.bits, 16);
    number.bits ^= negative ? 1ULL << (prefix == 'f' ? 31U : 63U) : 0;
  } else if (text.find('.') != std::string_view::npos) {
    double value = 0;
    good = read_whole(text, value);
    number.kind = Operand::Kind::real;
    number.bits = std::bit_cast<std::uint64_t>(negative ? -value : value);
  } else {
    good = read_integer(text, prefix, number.bits);
    number.bits = negative ? 0 - number.bits : number.bits;
  }
  if (!good) {
    lexer.fail("a number");
  }
  lexer.next();
  return number;
}

/// A name or a number, then any "+ 8", "+-8" or "- 8".
Operand parse_sum(Lexer& lexer) {
  Operand operand;
  if (is_number(lexer.peek()) || lexer.peek() == "-") {
    operand = parse_number(lexer);
    if (lexer.accept("(")) {
      const Operand mask = operand;
      operand = parse_sum(lexer);
      operand.items = {mask};
      lexer.expect(")");
    }
  } else {
    operand.kind = Operand::Kind::name;
    operand.negated = lexer.accept("!");
    operand.name = lexer.next();
    if (operand.name == "generic" && lexer.accept("(")) {
      operand.name = lexer.next();
      lexer.expect(")");
    }
  }
  while (lexer.accept("+") || lexer.peek() == "-") {
    operand.bits += parse_number(lexer).bits;
  }
  return operand;
}

Operand parse_operand(Lexer& lexer, int depth = 0);

std::vector<Operand> parse_operands(Lexer& lexer, std::string_view closer, int depth) {
  std::vector<Operand> operands;
  while (!lexer.accept(closer)) {
    if (!operands.empty()) {
      lexer.expect(",");
    }
    operands.push_back(parse_operand(lexer, depth + 1));
  }
  return operands;
}

Operand parse_operand(Lexer& lexer, int depth) {
  if (depth > deepest_nesting) {
    lexer.fail("less nesting");
  }
  Operand operand{Operand::Kind::list};
  if (lexer.accept("{")) {
    operand.items = parse_operands(lexer, "}", depth);
  } else if (lexer.accept("(")) {
    operand.items = parse_operands(lexer, ")", depth);
  } else if (lexer.accept("[")) {
    // Tensor copies and textures put a list in the brackets.
    operand.items = parse_operands(lexer, "]", depth);
    if (operand.items.size() == 1) {
      operand = Operand(operand.items.front());
      operand.kind = Operand::Kind::address;
    }
  } else {
    operand = parse_sum(lexer);
  }
  if (lexer.accept("|")) {
    operand = {.kind = Operand::Kind::list, .items = {operand, parse_sum(lexer)}};
  }
  return operand;
}

void flatten(const Operand& operand, std::vector<Operand>& values) {
  if (operand.kind != Operand::Kind::list) {
    values.push_back(operand);
  }
  for (const Operand& item : operand.items) {
    flatten(item, values);
  }
}

/// The space, alignment and type that come before a variable's name.
Declaration parse_qualifiers(Lexer& lexer) {
  Declaration declaration;
  declaration.space = lexer.next().substr(1);
  bool is_pointee = false;  // what follows ".ptr" describes the memory that is pointed to
  while (lexer.peek().starts_with('.')) {
    const std::string_view word = lexer.next();
    if (word == ".align") {
      const std::uint64_t alignment = parse_number(lexer).bits;
      declaration.alignment = is_pointee ? declaration.alignment : alignment;
    } else if (is_one_of(word, {".v2", ".v4"})) {
      declaration.count = word == ".v2" ? 2 : 4;
    } else if (word == ".attribute") {
      const std::vector<Operand> attributes = parse_operand(lexer).items;
      declaration.is_managed = std::ranges::count(attributes, ".managed", &Operand::name) > 0;
    } else if (word == ".ptr") {
      is_pointee = true;
    } else if (!is_pointee) {
      declaration.type = word.substr(1);
    }
  }
  return declaration;
}

Declaration parse_declarator(Lexer& lexer, Declaration declaration) {
  declaration.name = lexer.next();
  if (lexer.accept("<")) {
    declaration.is_family = true;
    declaration.count = parse_number(lexer).bits;
    lexer.expect(">");
  }
  while (lexer.accept("[")) {
    declaration.count *= lexer.peek() == "]" ? 0 : parse_number(lexer).bits;
    lexer.expect("]");
  }
  if (lexer.accept("=")) {
    flatten(parse_operand(lexer), declaration.initial);
    declaration.count = std::max<std::uint64_t>(declaration.count, declaration.initial.size());
  }
  return declaration;
}

std::vector<Declaration> parse_declarations(Lexer& lexer, bool is_extern) {
  Declaration common = parse_qualifiers(lexer);
  common.is_extern = is_extern;
  std::vector<Declaration> declarations = {parse_declarator(lexer, common)};
  while (lexer.accept(",")) {
    declarations.push_back(parse_declarator(lexer, common));
  }
  lexer.expect(";");
  return declarations;
}

std::vector<Declaration> parse_parameters(Lexer& lexer) {
  std::vector<Declaration> parameters;
  if (lexer.accept("(")) {
    while (!lexer.accept(")")) {
      const Declaration qualifiers = parse_qualifiers(lexer);
      parameters.push_back(parse_declarator(lexer, qualifiers));
      lexer.accept(",");
    }
  }
  return parameters;
}

/// Skips a directive that changes nothing that is computed, if one comes next.
bool skip_annotation(Lexer& lexer) {
  if (is_one_of(lexer.peek(), {".version", ".target", ".address_size", ".loc"})) {
    lexer.skip_line();
    return true;
  }
  const bool is_section = lexer.peek() == ".section";
  if (!is_section &&
      !is_one_of(lexer.peek(), {".pragma", ".callprototype", ".calltargets", ".alias"})) {
    return false;
  }
  while (lexer.next() != (is_section ? "}" : ";")) {
  }
  return true;
}

Statement parse_statement(Lexer& lexer) {
  Statement statement;
  statement.line = lexer.line();
  if (lexer.accept("{")) {
    statement.kind = Statement::Kind::open;
  } else if (lexer.accept("}")) {
    statement.kind = Statement::Kind::close;
  } else if (is_space(lexer.peek())) {
    statement.kind = Statement::Kind::declaration;
    statement.declarations = parse_declarations(lexer, false);
  } else {
    if (lexer.accept("@")) {
      statement.guard.kind = Operand::Kind::name;
      statement.guard.negated = lexer.accept("!");
      statement.guard.name = lexer.next();
    }
    statement.name = lexer.next();
    if (lexer.accept(":")) {
      statement.kind = Statement::Kind::label;
    } else {
      statement.operands = parse_operands(lexer, ";", 0);
    }
  }
  return statement;
}

std::vector<Statement> parse_body(Lexer& lexer, LineTable& lines) {
  lines.current = 0;
  std::vector<Statement> body;
  for (int depth = 0; depth > 0 || body.empty();) {
    if (!lines.accept(lexer) && !skip_annotation(lexer) && !lexer.accept(";")) {
      body.push_back(parse_statement(lexer));
      body.back().source_line = lines.current;
      depth += body.back().kind == Statement::Kind::open ? 1 : 0;
      depth -= body.back().kind == Statement::Kind::close ? 1 : 0;
    }
  }
  return body;
}

void parse_function(Lexer& lexer, Source& source, LineTable& lines) {
  Function function;
  function.is_entry = lexer.next() == ".entry";
  function.results = parse_parameters(lexer);
  function.name = lexer.next();
  function.parameters = parse_parameters(lexer);
  while (lexer.peek().starts_with('.')) {
    if (!skip_annotation(lexer)) {
      std::vector<std::uint64_t>& numbers =
          function.directives[std::string(lexer.next().substr(1))];
      while (is_number(lexer.peek())) {
        numbers.push_back(parse_number(lexer).bits);
        lexer.accept(",");
      }
    }
  }
  if (lexer.peek() != "{") {
    lexer.expect(";");
    return;
  }
  function.body = parse_body(lexer, lines);
  const std::string name = function.name;
  source.functions[name] = std::move(function);
}

}  // namespace

Source parse(std::string_view text) {
  Source source;
  Lexer lexer(text);
  LineTable lines(source);
  while (!lexer.peek().empty()) {
    if (lines.accept(lexer) || skip_annotation(lexer)) {
      continue;
    }
    const bool is_extern = lexer.accept(".extern");
    if (is_one_of(lexer.peek(), {".visible", ".weak", ".common"})) {
      lexer.next();
    }
    if (is_one_of(lexer.peek(), {".entry", ".func"})) {
      parse_function(lexer, source, lines);
    } else if (is_space(lexer.peek())) {
      std::ranges::move(parse_declarations(lexer, is_extern), std::back_inserter(source.variables));
    } else {
      lexer.fail("a function or a variable");
    }
  }
  return source;
}

}  // namespace ulpgate::ptx
