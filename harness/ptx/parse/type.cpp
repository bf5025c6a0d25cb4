#include "harness/ptx/parse/type.h"

#include <algorithm>

#include "harness/ptx/fault.h"

namespace ulpgate::ptx {
namespace {

using enum Type::Kind;

constexpr auto types = std::to_array<Type>({
    {"pred", predicate, 1},
    {"b8", natural, 8},
    {"b16", natural, 16},
    {"b32", natural, 32},
    {"b64", natural, 64},
    {"u8", natural, 8},
    {"u16", natural, 16},
    {"u32", natural, 32},
    {"u64", natural, 64},
    {"s8", integer, 8},
    {"s16", integer, 16},
    {"s32", integer, 32},
    {"s64", integer, 64},
    {"u16x2", natural, 32},
    {"s16x2", integer, 32},
    {"f64", floating, 64, Format::fp64},
    {"f32", floating, 32, Format::fp32},
    {"f32x2", floating, 64, Format::fp32},
    {"tf32", floating, 32, Format::fp32},
    {"f16", floating, 16, Format::fp16},
    {"f16x2", floating, 32, Format::fp16},
    {"bf16", floating, 16, Format::bf16},
    {"bf16x2", floating, 32, Format::bf16},
    {"e4m3", floating, 8, Format::e4m3},
    {"e4m3x2", floating, 16, Format::e4m3},
    {"e5m2", floating, 8, Format::e5m2},
    {"e5m2x2", floating, 16, Format::e5m2},
});

}  // namespace

std::optional<Type> find_type(std::string_view name) {
  const auto* found = std::ranges::find(types, name, &Type::name);
  return found == types.end() ? std::nullopt : std::optional(*found);
}

Type type_named(std::string_view name) {
  if (const std::optional<Type> type = find_type(name)) {
    return *type;
  }
  throw unsupported("the simulator lacks the type ." + std::string(name));
}

Type element_of(const Type& type) {
  return type.is_pair() ? type_named(type.name.substr(0, type.name.size() - 2)) : type;
}

std::uint64_t literal_bits(const Operand& number, const Type& type) {
  if (!type.is_floating() || type.bits < 32 || type.is_pair()) {
    return number.bits;
  }
  switch (number.kind) {
    case Operand::Kind::single:
      return type.is_wide()
                 ? encode(layout(Format::fp64), decode(layout(Format::fp32), number.bits))
                 : number.bits;
    case Operand::Kind::real:
      return type.is_wide() ? number.bits
                            : encode(layout(Format::fp32), std::bit_cast<double>(number.bits));
    default:
      return encode(layout(type.format),
                    static_cast<double>(static_cast<std::int64_t>(number.bits)));
  }
}

std::uint64_t bytes_of(const Declaration& variable) {
  return variable.count * (type_named(variable.type).bits / 8);
}

std::uint64_t alignment_of(const Declaration& variable) {
  const std::uint64_t natural = (type_named(variable.type).bits + 7) / 8;
  return std::max(variable.alignment, natural);
}

}  // namespace ulpgate::ptx
