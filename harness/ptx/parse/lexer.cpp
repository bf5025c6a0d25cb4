#include "harness/ptx/parse/lexer.h"

#include <algorithm>
#include <cctype>

#include "harness/ptx/fault.h"

namespace ulpgate::ptx {
namespace {

bool is_word_character(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '$' || c == '%' ||
         c == '.';
}

std::size_t word_length(std::string_view text) {
  // In ".reg.b32", a directive ends at the next dot.
  const bool is_directive = text.front() == '.';
  std::size_t length = 1;
  while (length < text.size()) {
    if (text.substr(length).starts_with("::")) {
      length += 2;
    } else if (is_word_character(text[length]) && (!is_directive || text[length] != '.')) {
      ++length;
    } else {
      break;
    }
  }
  return length;
}

}  // namespace

void Lexer::skip_blanks() {
  while (!rest_.empty()) {
    std::size_t length = 1;
    if (rest_.starts_with("//")) {
      length = std::min(rest_.find('\n'), rest_.size());
    } else if (rest_.starts_with("/*")) {
      length = std::min(rest_.find("*/", 2), rest_.size() - 2) + 2;
    } else if (static_cast<unsigned char>(rest_.front()) > ' ') {
      return;
    }
    line_ += static_cast<int>(std::ranges::count(rest_.substr(0, length), '\n'));
    rest_.remove_prefix(length);
  }
}

void Lexer::advance() {
  skip_blanks();
  std::size_t length = std::min<std::size_t>(rest_.size(), 1);
  if (rest_.starts_with('"')) {
    length = std::min(rest_.find('"', 1), rest_.size() - 1) + 1;
  } else if (!rest_.empty() && is_word_character(rest_.front())) {
    length = word_length(rest_);
  }
  token_ = rest_.substr(0, length);
  rest_.remove_prefix(length);
}

std::string_view Lexer::next() {
  if (token_.empty()) {
    fail("more");
  }
  const std::string_view token = token_;
  advance();
  return token;
}

bool Lexer::accept(std::string_view token) {
  if (token_ != token) {
    return false;
  }
  advance();
  return true;
}

void Lexer::expect(std::string_view token) {
  if (!accept(token)) {
    fail("'" + std::string(token) + "'");
  }
}

void Lexer::skip_line() {
  rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
  advance();
}

void Lexer::fail(const std::string& wanted) const {
  throw unsupported("the simulator cannot read line " + std::to_string(line_) +
                    " of the PTX: it expected " + wanted + " and found " +
                    (token_.empty() ? "the end" : "'" + std::string(token_.substr(0, 80)) + "'"));
}

}  // namespace ulpgate::ptx
