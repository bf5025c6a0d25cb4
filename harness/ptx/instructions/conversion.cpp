// cvt. A double holds every floating-point value exactly, so all but the commonest conversions go
// through one.
#include <algorithm>

#include "harness/ptx/instructions/all.h"

namespace ulpgate::ptx {
namespace {

using U32 = std::uint32_t;
using U64 = std::uint64_t;
using S64 = std::int64_t;

enum class Direction : std::uint8_t { nearest_even, nearest_away, zero, down, up };

Direction direction_of(std::string_view mode) {
  if (mode == "rna") {
    return Direction::nearest_away;
  }
  constexpr std::string_view letters = "n zmp";
  return static_cast<Direction>(mode.empty() ? 0 : letters.find(mode[1]));
}

double to_integral(double x, Direction direction) {
  switch (direction) {
    case Direction::nearest_even:
      return std::nearbyint(x);
    case Direction::nearest_away:
      return std::round(x);
    case Direction::zero:
      return std::trunc(x);
    case Direction::down:
      return std::floor(x);
    default:
      return std::ceil(x);
  }
}

/// To a value of the format, or beyond its range where that direction overflows to infinity.
double round_directed(const Layout& format, double x, Direction direction) {
  if (!std::isfinite(x)) {
    return x;
  }
  const double ulp = ulp_at(format, x);
  const double rounded = to_integral(x / ulp, direction) * ulp;
  const bool inward =
      direction == Direction::zero || direction == (x > 0 ? Direction::down : Direction::up);
  return inward ? std::clamp(rounded, -format.largest, format.largest) : rounded;
}

template <class Body>
auto with_small_format(Format format, Body body) {
  switch (format) {
    case Format::fp16:
      return body(std::integral_constant<Format, Format::fp16>());
    case Format::bf16:
      return body(std::integral_constant<Format, Format::bf16>());
    case Format::e4m3:
      return body(std::integral_constant<Format, Format::e4m3>());
    case Format::e5m2:
      return body(std::integral_constant<Format, Format::e5m2>());
    default:
      Lowering::refuse();
  }
}

template <class Body>
void with_any_integer(const Type& type, Body body) {
  if (type.bits == 8) {
    type.is_signed() ? body(std::int8_t{}) : body(std::uint8_t{});
  } else {
    with_integer(type, body);
  }
}

/// An element of a 16-bit or 8-bit floating-point type as a double. `index` picks one of a pair.
Register widen(Lowering& l, Register value, Format format, unsigned index) {
  return with_small_format(format, [&]<class Of>(Of) {
    const auto decode_element = [](U32 bits, U32 shift) {
      constexpr Layout element = layout(Of::value);
      return decode(element, bits >> shift & ((1U << element.bits) - 1));
    };
    return l.apply(decode_element, value, l.constant(index * bytes_of(format) * 8));
  });
}

/// The bits of a double that is rounded to nearest in such a format.
Register narrow(Lowering& l, Register value, Format format) {
  return with_small_format(format, [&]<class Of>(Of) {
    return l.apply([](double x) { return static_cast<U32>(encode(layout(Of::value), x)); }, value);
  });
}

/// `value` of an integer type, sign- or zero-extended to the width of `target`.
void extend(Lowering& l, Register target, Register value, const Type& type) {
  if (type.bits >= 32) {
    l.copy(target, target.wide ? l.resized(value, type.is_wide()) : value, type.is_signed());
    return;
  }
  const auto extended = [](U32 x, U32 mask, U32 sign) { return ((x & mask) ^ sign) - sign; };
  const Register word = target.wide ? l.temporary() : target;
  l.assign(word, extended, value, l.constant((1U << type.bits) - 1),
           l.constant(type.is_signed() ? 1U << (type.bits - 1) : 0));
  if (target.wide) {
    l.copy(target, word, type.is_signed());
  }
}

/// An integer as 64 bits, clamped to the range of an integer of `bits` bits.
Register clamp_integer(Lowering& l, Register value, const Type& from, unsigned bits,
                       bool is_signed) {
  const Register wide = l.temporary(true);
  extend(l, wide, value, from);
  const U64 most = ~U64{0} >> (64 - bits + (is_signed ? 1 : 0));
  if (!from.is_signed()) {
    return l.apply([](U64 x, U64 high) { return std::min(x, high); }, wide, l.constant(most, true));
  }
  return l.apply([](S64 x, S64 low, S64 high) { return std::min(std::max(x, low), high); }, wide,
                 l.constant(is_signed ? ~most : 0, true),
                 l.constant(std::min<U64>(most, INT64_MAX), true));
}

void integer_to_integer(Lowering& l, const Type& to, const Type& from) {
  const Register target = l.target();
  const Register value = l.source(1, from);
  if (l.take("sat")) {
    l.copy(target, clamp_integer(l, value, from, to.bits, to.is_signed()));
    return;
  }
  extend(l, target, value, to.bits <= from.bits ? to : from);
  // In a register that is wider than both types, the sign must stop at the end of an unsigned one.
  if (from.is_signed() && !to.is_signed() && from.bits < to.bits &&
      to.bits < (target.wide ? 64U : 32U)) {
    extend(l, target, target, to);
  }
}

/// cvt.pack: two saturated integers side by side, with the low bits of a third operand above them.
void pack_integers(Lowering& l) {
  const std::string_view to = l.take_any({"u16", "s16", "u8", "s8", "u4", "s4", "u2", "s2"});
  Lowering::require(!to.empty() && l.take("sat") && l.take("s32"));
  const unsigned bits = to.ends_with("16") ? 16 : to.back() - '0';
  const auto element = [&](std::size_t operand) {
    return clamp_integer(l, l.source(operand), type_named("s32"), bits, to.front() == 's');
  };
  if (bits == 16) {
    pack_into(l, l.target(), element(2), element(1), bits);
    return;
  }
  Lowering::require(l.take("b32"));
  l.assign(
      l.target(), [](U32 pair, U32 rest, U32 shift) { return rest << shift | pair; },
      pack(l, element(2), element(1), bits), l.source(3), l.constant(U64{2} * bits));
}

/// A 64-bit integer that a double may not hold, rounded to odd so that it is not rounded twice.
template <class T>
double to_odd_double(T x) {
  constexpr T lost = 0x7ff;
  const T odd = (x & ~lost) | ((x & lost) != 0 ? lost + 1 : 0);
  const auto plain = static_cast<double>(x);
  return std::abs(plain) < 0x1p53 ? plain : static_cast<double>(odd);
}

Register round_to_integral(Lowering& l, Register value, Direction direction) {
  switch (direction) {
    case Direction::zero:
      return l.apply([](double x) { return std::trunc(x); }, value);
    case Direction::down:
      return l.apply([](double x) { return std::floor(x); }, value);
    case Direction::up:
      return l.apply([](double x) { return std::ceil(x); }, value);
    default:
      return l.apply([](double x) { return std::nearbyint(x); }, value);
  }
}

/// Applies .sat or .relu to a double.
Register clamp(Lowering& l, Register value, std::string_view modifier) {
  if (modifier == "sat") {
    return l.apply([](double x) { return x > 0 ? std::min(x, 1.0) : 0.0; }, value);
  }
  return modifier == "relu" ? l.apply([](double x) { return x <= 0 ? 0.0 : x; }, value) : value;
}

template <class T>
T saturated(double x, T for_nan) {
  // 2^bits, or 2^(bits - 1): the first value that is too large.
  constexpr double beyond = power_of_two(std::numeric_limits<T>::digits);
  constexpr auto least = static_cast<double>(std::numeric_limits<T>::min());
  if (std::isnan(x)) {
    return for_nan;
  }
  return x >= beyond ? std::numeric_limits<T>::max() : static_cast<T>(std::max(x, least));
}

void double_to_integer(Lowering& l, Register value, const Type& to, bool nan_is_zero) {
  const bool fits = l.target().wide == to.is_wide();
  const Register result = fits ? l.target() : l.temporary(to.is_wide());
  with_any_integer(to, [&]<class T>(T) {
    l.assign(
        result, [](double x, U64 for_nan) { return saturated(x, static_cast<T>(for_nan)); }, value,
        l.constant(nan_is_zero ? 0 : 1ULL << (to.bits - 1), true));
  });
  l.last_step().decisive_bits = 64;
  if (!fits) {
    l.copy(l.target(), result, to.is_signed());
  }
}

Register to_double(Lowering& l, Register value, const Type& type, unsigned index) {
  if (type.is_floating() && type.format == Format::fp32) {
    return l.apply([](float x) { return double{x}; }, value);
  }
  if (type.is_floating()) {
    return type.is_wide() ? value : widen(l, value, type.format, index);
  }
  const Register wide = l.temporary(true);
  extend(l, wide, value, type);
  return type.is_signed() ? l.apply([](S64 x) { return to_odd_double(x); }, wide)
                          : l.apply([](U64 x) { return to_odd_double(x); }, wide);
}

Register from_double(Lowering& l, Register value, const Type& to, Direction direction,
                     bool stays_finite) {
  const bool is_tf32 = to.name == "tf32";
  const Layout format = is_tf32 ? tf32_layout : layout(to.format);
  if (direction != Direction::nearest_even || is_tf32) {
    const auto round = [](double x, U32 number, U32 way) {
      return round_directed(number < all_formats.size() ? layout(all_formats[number]) : tf32_layout,
                            x, static_cast<Direction>(way));
    };
    value = l.apply(round, value,
                    l.constant(is_tf32 ? all_formats.size() : static_cast<U32>(to.format)),
                    l.constant(static_cast<U32>(direction)));
  }
  if (stays_finite) {
    value = l.apply([](double x, double most) { return std::min(std::max(x, -most), most); }, value,
                    l.constant(std::bit_cast<std::uint64_t>(format.largest), true));
  }
  if (to.format == Format::fp32) {
    value = l.apply([](double x) { return static_cast<float>(x); }, value);
    // Even a NaN has no bits beyond tf32's.
    return is_tf32 ? l.apply([](U32 x) { return x & 0xffffe000U; }, value) : value;
  }
  return to.is_wide() ? value : narrow(l, value, to.format);
}

struct Conversion {
  Type to;
  Type from;
  std::string_view mode;      ///< of rounding to the format
  std::string_view integral;  ///< of rounding to a whole number
  std::string_view limit;
  bool stays_finite;
  bool flushes;
};

/// To fp32 or fp64, which the host does in one rounding.
void integer_to_floating(Lowering& l, const Conversion& cvt) {
  Register value = l.source(1, cvt.from);
  Type from = cvt.from;
  if (from.bits < 32) {
    const Register word = l.temporary();
    extend(l, word, value, from);
    value = word;
    from = type_named("s32");
  }
  const DirectedRounding direction(l, cvt.mode);
  with_integer(from, [&]<class T>(T) {
    if constexpr (sizeof(T) >= 4) {
      if (cvt.to.is_wide()) {
        l.assign(l.target(), [](T x) { return static_cast<double>(x); }, value);
      } else {
        l.assign(l.target(), [](T x) { return static_cast<float>(x); }, value);
      }
    }
  });
}

/// The conversions that fill kernels' inner loops are one step each. Returns whether this is one.
bool convert_directly(Lowering& l, const Conversion& cvt) {
  const auto& [to, from, mode, integral, limit, stays_finite, flushes] = cvt;
  if (!to.is_floating() || !integral.empty() || stays_finite) {
    return false;
  }
  if (to.name == "f32" && from.name == "f32" && limit == "sat") {
    saturate(l, l.target(), l.source(1, from));
    return true;
  }
  if (!limit.empty()) {
    return false;
  }
  if (!from.is_floating() && (to.name == "f32" || to.name == "f64")) {
    integer_to_floating(l, cvt);
    return true;
  }
  if (to.name == "f32" && (from.name == "f16" || (from.name == "bf16" && !flushes))) {
    widen_half(l, l.target(), l.source(1, from), from.format);
    return true;
  }
  if (layout(to.format).bits == 16 && from.name == "f32" && mode == "rn") {
    const Register first = l.source(1, from);
    narrow_to_halves(l, l.target(),
                     to.is_pair() ? Registers{l.source(2, from), first} : Registers{first},
                     to.format);
    return true;
  }
  return false;
}

void convert_through_double(Lowering& l, const Conversion& cvt) {
  const Type& to = cvt.to;
  const Type& from = cvt.from;
  Registers results;
  for (unsigned index = 0; index < (to.is_pair() ? 2U : 1U); ++index) {
    // Of two single sources, the first goes to the upper half.
    const std::size_t operand = to.is_pair() && !from.is_pair() ? 2 - index : 1;
    Register value = to_double(l, l.source(operand, from), from, index);
    if (!cvt.integral.empty()) {
      value = round_to_integral(l, value, direction_of(cvt.integral));
    }
    if (!to.is_floating()) {
      Lowering::require(!cvt.integral.empty() && cvt.limit != "relu" && !cvt.stays_finite);
      double_to_integer(l, value, to, !to.is_wide() && !from.is_wide());
      return;
    }
    results.push_back(
        from_double(l, clamp(l, value, cvt.limit), to, direction_of(cvt.mode), cvt.stays_finite));
  }
  if (to.is_pair()) {
    pack_into(l, l.target(), results[0], results[1], to.bits / 2);
  } else {
    l.copy(l.target(), results[0]);
  }
}

void convert(Lowering& l) {
  if (l.take("pack")) {
    pack_integers(l);
    return;
  }
  if (lower_microscaling(l)) {
    return;
  }
  const Type to = l.take_type();
  const Type from = l.take_type();
  for (const Type& type : {to, from}) {
    Lowering::require(!type.is_pair() || (type.is_floating() && !type.is_wide()));
  }
  if (!to.is_floating() && !from.is_floating()) {
    integer_to_integer(l, to, from);
    return;
  }
  const Conversion cvt = {.to = to,
                          .from = from,
                          .mode = l.take_any({"rn", "rna", "rz", "rm", "rp"}),
                          .integral = l.take_any({"rni", "rzi", "rmi", "rpi"}),
                          .limit = l.take_any({"sat", "relu"}),
                          .stays_finite = l.take("satfinite"),
                          .flushes = l.take_flush()};
  if (!convert_directly(l, cvt)) {
    convert_through_double(l, cvt);
  }
}

}  // namespace

Opcodes conversion_opcodes() {
  return {{"cvt", convert}};
}

}  // namespace ulpgate::ptx
