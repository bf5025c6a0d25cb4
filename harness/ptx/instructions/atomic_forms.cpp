#include "harness/ptx/instructions/atomic_forms.h"

#include <algorithm>
#include <cmath>

namespace ulpgate::ptx {
namespace {

using Word = std::uint64_t;

template <Format Of, unsigned Elements, bool Flushes = false>
Word add_floating(Word old, Word b, Word /*c*/) {
  constexpr Layout format = layout(Of);
  const auto settled = [](double x) {
    return Flushes && std::abs(x) < 0x1p-126 ? std::copysign(0.0, x) : x;
  };
  Word result = 0;
  for (unsigned shift = 0; shift < Elements * format.bits; shift += format.bits) {
    const Word mask = ~Word{0} >> (64 - format.bits);
    const double sum =
        settled(decode(format, old >> shift & mask)) + settled(decode(format, b >> shift & mask));
    result |= encode(format, settled(round_to(format, sum))) << shift;
  }
  return result;
}

template <class T, bool Largest>
Word extreme(Word old, Word b, Word /*c*/) {
  return (static_cast<T>(old) < static_cast<T>(b)) == Largest ? b : old;
}

/// A NaN gives way to a number, and -0 is below +0.
template <Format Of, unsigned Elements, bool Largest>
Word floating_extreme(Word old, Word b, Word /*c*/) {
  constexpr Layout format = layout(Of);
  constexpr Word mask = ~Word{0} >> (64 - format.bits);
  Word result = 0;
  for (unsigned shift = 0; shift < Elements * format.bits; shift += format.bits) {
    const double x = decode(format, old >> shift & mask);
    const double y = decode(format, b >> shift & mask);
    const bool is_less = x < y || (x == y && std::signbit(x));
    result |= encode(format, std::isnan(x) || (!std::isnan(y) && is_less == Largest) ? y : x)
              << shift;
  }
  return result;
}

constexpr auto forms = std::to_array<AtomicForm>({
    {"add", "f64", add_floating<Format::fp64, 1>},
    {"add", "f32", add_floating<Format::fp32, 1>, add_floating<Format::fp32, 1, true>},
    {"add", "f16", add_floating<Format::fp16, 1>},
    {"add", "f16x2", add_floating<Format::fp16, 2>},
    {"add", "bf16", add_floating<Format::bf16, 1>},
    {"add", "bf16x2", add_floating<Format::bf16, 2>},
    {"min", "f16", floating_extreme<Format::fp16, 1, false>},
    {"max", "f16", floating_extreme<Format::fp16, 1, true>},
    {"min", "f16x2", floating_extreme<Format::fp16, 2, false>},
    {"max", "f16x2", floating_extreme<Format::fp16, 2, true>},
    {"min", "bf16", floating_extreme<Format::bf16, 1, false>},
    {"max", "bf16", floating_extreme<Format::bf16, 1, true>},
    {"min", "bf16x2", floating_extreme<Format::bf16, 2, false>},
    {"max", "bf16x2", floating_extreme<Format::bf16, 2, true>},
    {"min", "s32", extreme<std::int32_t, false>},
    {"max", "s32", extreme<std::int32_t, true>},
    {"min", "s64", extreme<std::int64_t, false>},
    {"max", "s64", extreme<std::int64_t, true>},
    {"min", "", extreme<Word, false>},
    {"max", "", extreme<Word, true>},
    {"add", "", [](Word old, Word b, Word) { return old + b; }},
    {"and", "", [](Word old, Word b, Word) { return old & b; }},
    {"or", "", [](Word old, Word b, Word) { return old | b; }},
    {"xor", "", [](Word old, Word b, Word) { return old ^ b; }},
    {"exch", "", [](Word, Word b, Word) { return b; }},
    {"cas", "", [](Word old, Word b, Word c) { return old == b ? c : old; }},
    {"inc", "", [](Word old, Word b, Word) { return old >= b ? 0 : old + 1; }},
    {"dec", "", [](Word old, Word b, Word) { return old == 0 || old > b ? b : old - 1; }},
});

}  // namespace

std::optional<unsigned> find_atomic_form(std::string_view operation, const Type& type) {
  const auto* form = std::ranges::find_if(forms, [&](const AtomicForm& each) {
    return each.operation == operation &&
           (each.type == type.name || (each.type.empty() && !type.is_floating()));
  });
  return form == forms.end() ? std::nullopt : std::optional<unsigned>(form - forms.begin());
}

const AtomicForm& atomic_form(unsigned number) {
  return forms.at(number);
}

}  // namespace ulpgate::ptx
