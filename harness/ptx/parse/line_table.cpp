#include "harness/ptx/parse/line_table.h"

#include <algorithm>
#include <charconv>

namespace ulpgate::ptx {
namespace {

std::uint64_t read_number(Lexer& lexer) {
  const std::string_view text = lexer.peek();
  std::uint64_t number = 0;
  if (std::from_chars(text.begin(), text.end(), number).ec != std::errc()) {
    lexer.fail("a number");
  }
  lexer.next();
  return number;
}

}  // namespace

bool LineTable::accept(Lexer& lexer) {
  const int line = lexer.line();
  if (lexer.accept(".file")) {
    std::string& path = source_.files[read_number(lexer)];
    // A folder may come before the name.
    while (lexer.line() == line && lexer.peek().size() >= 2 && lexer.peek().starts_with('"')) {
      const std::string_view quoted = lexer.next();
      path += std::string(path.empty() ? "" : "/").append(quoted.substr(1, quoted.size() - 2));
    }
  } else if (lexer.accept(".loc")) {
    read_location(lexer, line);
  } else {
    return false;
  }
  if (lexer.line() == line) {
    lexer.skip_line();
  }
  return true;
}

LineTable::Position LineTable::read_position(Lexer& lexer) {
  return {read_number(lexer), read_number(lexer), read_number(lexer)};
}

std::size_t LineTable::add(const Position& position, std::size_t inlined_at) {
  source_.lines.push_back({position[0], position[1], inlined_at});
  return latest_[position] = source_.lines.size() - 1;
}

void LineTable::read_location(Lexer& lexer, int line) {
  const Position position = read_position(lexer);
  std::size_t inlined_at = 0;
  while (lexer.line() == line && !lexer.peek().empty()) {
    if (lexer.next() == "inlined_at") {
      const Position caller = read_position(lexer);
      inlined_at = latest_.contains(caller) ? latest_[caller] : add(caller, 0);
    }
  }
  // Line 0 is code that the compiler made up.
  current = position[1] == 0 ? current : add(position, inlined_at);
}

std::string users_line(const Source& source, std::size_t line) {
  // nvcc names its headers by way of its own folder.
  constexpr std::array<std::string_view, 4> libraries = {"/bin/..", "/usr/include/",
                                                         "/usr/local/cuda", "/triton/language/"};
  std::string innermost;
  std::string outermost;
  for (; line != 0; line = source.lines[line].inlined_at) {
    const auto file = source.files.find(source.lines[line].file);
    if (file != source.files.end() && std::ranges::none_of(libraries, [&](std::string_view part) {
          return file->second.find(part) != std::string::npos;
        })) {
      outermost = file->second + ":" + std::to_string(source.lines[line].line);
      innermost = innermost.empty() ? outermost : innermost;
    }
  }
  return innermost == outermost ? innermost : innermost + " (from " + outermost + ")";
}

}  // namespace ulpgate::ptx
