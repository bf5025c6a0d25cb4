// PTX's types.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "harness/ptx/parse/syntax.h"
#include "reference/numbers/format.h"

namespace ulpgate::ptx {

struct Type {
  enum class Kind : std::uint8_t { predicate, natural, integer, floating };
  std::string_view name;
  Kind kind = Kind::natural;  ///< untyped bits count as natural
  unsigned bits = 0;          ///< of all its elements
  Format format = Format::fp32;

  [[nodiscard]] bool is_floating() const { return kind == Kind::floating; }
  [[nodiscard]] bool is_signed() const { return kind == Kind::integer; }
  [[nodiscard]] bool is_wide() const { return bits == 64; }
  /// Whether it holds two elements, as f16x2 does.
  [[nodiscard]] bool is_pair() const { return name.ends_with("x2"); }
};

std::optional<Type> find_type(std::string_view name);
/// Throws an unsupported Fault for a name that is no type.
Type type_named(std::string_view name);
/// f16 for f16x2, and any type that is no pair itself.
Type element_of(const Type& type);

/// The bits of a number that is written in the source, as a value of `type`.
std::uint64_t literal_bits(const Operand& number, const Type& type);

std::uint64_t bytes_of(const Declaration& variable);
std::uint64_t alignment_of(const Declaration& variable);

}  // namespace ulpgate::ptx
