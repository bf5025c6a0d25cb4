// PTX as it is written. Nothing here knows what an instruction means.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace ulpgate::ptx {

struct Operand {
  enum class Kind : std::uint8_t {
    name,     ///< a register, variable or label, plus `bits`
    integer,  ///< `bits`
    single,   ///< `bits` are those of a float
    real,     ///< `bits` are those of a double
    address,  ///< [name + bits], where the name may be empty
    list,     ///< {a, b}, (a, b) or a|b
  };
  Kind kind = Kind::integer;
  bool negated = false;  ///< !p
  std::string name{};
  std::uint64_t bits = 0;
  std::vector<Operand> items{};
};

struct Declaration {
  std::string space;  ///< "reg", "shared", "param" and so on
  std::string type;
  std::string name;
  std::uint64_t count = 1;  ///< of elements, or of registers in a family such as %r<9>
  std::uint64_t alignment = 0;
  bool is_family = false;
  bool is_extern = false;
  bool is_managed = false;
  std::vector<Operand> initial;
};

struct Statement {
  enum class Kind : std::uint8_t { instruction, label, declaration, open, close };
  Kind kind = Kind::instruction;
  int line = 0;
  std::string name{};  ///< a label, or an opcode with its modifiers
  Operand guard{};     ///< its name is empty if there is none
  std::vector<Operand> operands{};
  std::vector<Declaration> declarations{};
  std::size_t source_line = 0;  ///< in Source::lines
};

struct Function {
  std::string name;
  bool is_entry = false;
  std::vector<Declaration> results;
  std::vector<Declaration> parameters;
  /// Such as "maxntid", with their numbers.
  std::map<std::string, std::vector<std::uint64_t>, std::less<>> directives;
  std::vector<Statement> body;  ///< from its opening brace to its closing one
};

/// A line of the program that the PTX was made from, as -lineinfo gives it.
struct SourceLine {
  std::uint64_t file = 0;
  std::uint64_t line = 0;
  std::size_t inlined_at = 0;
};

struct Source {
  std::vector<Declaration> variables;
  std::map<std::string, Function, std::less<>> functions;  ///< those with a body
  std::map<std::uint64_t, std::string> files;
  std::vector<SourceLine> lines{1};  ///< the first stands for none
};

/// Throws an unsupported Fault, with the line, for what it cannot read.
Source parse(std::string_view text);

}  // namespace ulpgate::ptx
