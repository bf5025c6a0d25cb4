#pragma once

#include <string>
#include <string_view>

namespace ulpgate::ptx {

/// Cuts PTX into words, strings and single signs. A word keeps its dots, so "ld.global.f32" and
/// "%tid.x" are one each.
class Lexer {
 public:
  explicit Lexer(std::string_view text) : rest_(text) { advance(); }

  /// Empty at the end.
  [[nodiscard]] std::string_view peek() const { return token_; }
  [[nodiscard]] int line() const { return line_; }
  std::string_view next();
  bool accept(std::string_view token);
  void expect(std::string_view token);
  /// For directives that end with their line.
  void skip_line();
  [[noreturn]] void fail(const std::string& wanted) const;

 private:
  void skip_blanks();
  void advance();

  std::string_view rest_;
  std::string_view token_;
  int line_ = 1;
};

}  // namespace ulpgate::ptx
