// The lines of the program that PTX was made from.
#pragma once

#include "harness/ptx/parse/lexer.h"
#include "harness/ptx/parse/syntax.h"

namespace ulpgate::ptx {

/// Follows the .file and .loc directives.
class LineTable {
 public:
  explicit LineTable(Source& source) : source_(source) {}

  /// Reads one, if one comes next.
  bool accept(Lexer& lexer);

  std::size_t current = 0;  ///< in Source::lines

 private:
  using Position = std::array<std::uint64_t, 3>;  ///< file, line and column

  static Position read_position(Lexer& lexer);
  std::size_t add(const Position& position, std::size_t inlined_at);
  void read_location(Lexer& lexer, int line);

  Source& source_;
  std::map<Position, std::size_t> latest_;
};

/// "file:line" of the innermost call that is not in the compiler's own library, or else empty.
std::string users_line(const Source& source, std::size_t line);

}  // namespace ulpgate::ptx
