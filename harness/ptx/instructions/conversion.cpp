// cvt. A double holds every floating-point value exactly, so conversions go through one.
#include <algorithm>

#include "harness/ptx/instructions/all.h"

namespace ulpgate::ptx {
namespace {

using U32 = std::uint32_t;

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

/// `value` of an integer type, sign- or zero-extended to 64 bits.
void extend(Lowering& l, Register target, Register value, const Type& type) {
  with_any_integer(type, [&]<class T>(T) {
    l.assign(target, [](T x) { return static_cast<std::uint64_t>(x); }, value);
  });
}

void integer_to_integer(Lowering& l, const Type& to, const Type& from) {
  const Register value = l.source(1, from);
  if (l.take("sat")) {
    Lowering::require(to.bits < 64 && from.name != "u64");
    const Register wide = l.temporary(true);
    extend(l, wide, value, from);
    const std::uint64_t most = (1ULL << (to.bits - (to.is_signed() ? 1 : 0))) - 1;
    using S64 = std::int64_t;
    l.assign(
        l.target(), [](S64 x, S64 low, S64 high) { return std::min(std::max(x, low), high); }, wide,
        l.constant(to.is_signed() ? ~most : 0, true), l.constant(most, true));
    return;
  }
  // The narrower type decides the bits above it, even in a register that is wider than both.
  const Type& narrower = to.bits <= from.bits ? to : from;
  if (narrower.bits == 32 && !l.target().wide) {
    l.copy(l.target(), value);
  } else {
    extend(l, l.target(), value, narrower);
  }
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

Register to_double(Lowering& l, Register value, const Type& type, unsigned index) {
  if (type.is_floating() && type.format == Format::fp32) {
    return l.apply([](float x) { return double{x}; }, value);
  }
  if (type.is_floating()) {
    return type.is_wide() ? value : widen(l, value, type.format, index);
  }
  const Register result = l.temporary(true);
  with_any_integer(type, [&]<class T>(T) {
    l.assign(result, [](T x) { return static_cast<double>(x); }, value);
  });
  return result;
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
    return l.apply([](double x) { return static_cast<float>(x); }, value);
  }
  return to.is_wide() ? value : narrow(l, value, to.format);
}

void integer_to_floating(Lowering& l, const Type& to, const Type& from, std::string_view mode) {
  const DirectedRounding direction(l, mode);
  const Register value = l.source(1, from);
  if (to.is_wide()) {
    l.copy(l.target(), to_double(l, value, from, 0));
    return;
  }
  // Directly, since a double does not hold every 64-bit integer.
  with_any_integer(from, [&]<class T>(T) {
    l.assign(l.target(), [](T x) { return static_cast<float>(x); }, value);
  });
}

void convert(Lowering& l) {
  const Type to = l.take_type();
  const Type from = l.take_type();
  if (!to.is_floating() && !from.is_floating()) {
    integer_to_integer(l, to, from);
    return;
  }
  const std::string_view mode = l.take_any({"rn", "rna", "rz", "rm", "rp"});
  const std::string_view integral = l.take_any({"rni", "rzi", "rmi", "rpi"});
  l.take_flush();
  if (!from.is_floating() && (to.name == "f32" || to.name == "f64")) {
    integer_to_floating(l, to, from, mode);
    return;
  }
  const std::string_view limit = l.take_any({"sat", "relu"});
  const bool stays_finite = l.take("satfinite");
  Registers results;
  for (unsigned index = 0; index < (to.is_pair() ? 2U : 1U); ++index) {
    // Of two single sources, the first goes to the upper half.
    const std::size_t operand = to.is_pair() && !from.is_pair() ? 2 - index : 1;
    Register value = to_double(l, l.source(operand, from), from, index);
    if (!integral.empty()) {
      value = l.apply([](double x, U32 way) { return to_integral(x, static_cast<Direction>(way)); },
                      value, l.constant(static_cast<U32>(direction_of(integral))));
    }
    if (!to.is_floating()) {
      const bool nan_is_zero = !to.is_wide() && !from.is_wide();
      with_any_integer(to, [&]<class T>(T) {
        l.assign(
            l.target(), [](double x, T for_nan) { return saturated(x, for_nan); }, value,
            l.constant(nan_is_zero ? 0 : 1ULL << (to.bits - 1), to.is_wide()));
      });
      return;
    }
    results.push_back(from_double(l, clamp(l, value, limit), to, direction_of(mode), stays_finite));
  }
  l.copy(l.target(), to.is_pair() ? pack(l, results[0], results[1], to.bits / 2) : results[0]);
}

}  // namespace

Register widen(Lowering& l, Register value, Format format, unsigned index) {
  return with_small_format(format, [&]<class Of>(Of) {
    const auto decode_element = [](U32 bits, U32 shift) {
      constexpr Layout element = layout(Of::value);
      return decode(element, bits >> shift & ((1U << element.bits) - 1));
    };
    return l.apply(decode_element, value, l.constant(index * bytes_of(format) * 8));
  });
}

Register narrow(Lowering& l, Register value, Format format) {
  return with_small_format(format, [&]<class Of>(Of) {
    return l.apply([](double x) { return static_cast<U32>(encode(layout(Of::value), x)); }, value);
  });
}

Opcodes conversion_opcodes() {
  return {{"cvt", convert}};
}

}  // namespace ulpgate::ptx
