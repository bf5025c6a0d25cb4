// The roundings and errors that replays put in. A value that overflows becomes NaN.
#pragma once

#include "reference/backend/functions/elementary.h"

namespace ulpgate::functions {

inline constexpr double largest_fp32 = layout(Format::fp32).largest;
inline constexpr double root_half = std::numbers::sqrt2 / 2;

/// A uniform number in (-1, 1) from 32-bit arithmetic alone, which every vector unit has.
ULPGATE_PORTABLE inline double hash_to_uniform(std::uint32_t value, std::uint64_t key) {
  std::uint32_t h = (value ^ static_cast<std::uint32_t>(key)) * 0x9e3779b1U;
  h = ((h ^ (h >> 16U)) + static_cast<std::uint32_t>(key >> 32U)) * 0x85ebca6bU;
  h = (h ^ (h >> 13U)) * 0xc2b2ae35U;
  return static_cast<std::int32_t>(h | 1U) * 0x1p-31;
}

/// The same for all values of a magnitude that are within 1/32 ULP of fp32.
ULPGATE_PORTABLE inline double fp32_noise_for(double z, std::uint64_t key) {
  return hash_to_uniform(static_cast<std::uint32_t>(std::bit_cast<std::uint64_t>(z) >> 24U), key);
}

/// Noise in (-1, 1) that stands for rounding z to `format`. Values that are equal, or within 1/32
/// ULP, get the same noise, and opposite values the opposite.
ULPGATE_PORTABLE inline double noise_for(double z, const Layout& format, std::uint64_t key,
                                         std::uint32_t salt = 0) {
  constexpr int cell_bits = 5;
  const double magnitude = std::abs(z);
  const double smallest_normal = power_of_two(format.min_exponent);
  // Subnormals are evenly spaced: lift them into a binade, so that their cells are too.
  const double lifted = magnitude + (magnitude < smallest_normal ? smallest_normal : 0.0);
  const auto dropped = static_cast<unsigned>(std::max(52 - format.fraction_bits - cell_bits, 0));
  const auto cell = static_cast<std::uint32_t>(std::bit_cast<std::uint64_t>(lifted) >> dropped);
  return hash_to_uniform(cell + salt * 0x2545f491U, key) * std::copysign(1.0, z);
}

ULPGATE_PORTABLE inline double mark_overflow(double z, double largest) {
  const double unless_infinite = std::abs(z) < infinity ? not_a_number : z;
  return std::abs(z) > largest ? unless_infinite : z;
}

/// z moved by `share` of its allowed error, or flushed if it is too small for a normal fp32.
ULPGATE_PORTABLE inline double disturb(double z, double relative_error, double share) {
  const double size = std::abs(z) < 0x1p-126 ? 1.0 : relative_error;
  return mark_overflow(z * (1 + size * share), largest_fp32);
}

/// x moved by `share` of half an ULP, which is taken to be at least `min_relative` of x.
ULPGATE_PORTABLE inline double perturb(double x, const Layout& format, double min_relative,
                                       double share) {
  const double magnitude = std::min(std::abs(x), format.largest);
  const double half_ulp = std::max(ulp_at(format, magnitude) / 2, magnitude * min_relative);
  return mark_overflow(x + std::min(half_ulp, magnitude) * share, format.largest);
}

struct Round {
  Layout format;

  ULPGATE_PORTABLE double operator()(double x) const {
    const double rounded = round_to(format, x);
    return std::abs(rounded) == infinity && rounded != x ? not_a_number : rounded;
  }
};

struct Fp32Noise {
  double relative_error;
  std::uint64_t key;

  ULPGATE_PORTABLE double operator()(double x) const {
    return disturb(x, relative_error, fp32_noise_for(x, key));
  }
};

struct Push {
  double relative_error;
  double direction;

  ULPGATE_PORTABLE double operator()(double x) const {
    return disturb(x, relative_error, direction);
  }
};

struct StoreNoise {
  Layout format;
  std::uint64_t key;

  ULPGATE_PORTABLE double operator()(double x) const {
    return perturb(x, format, 0, noise_for(x, format, key));
  }
};

/// The scale may put a value at the worst place in a binade, and may change anywhere along a row,
/// after which equal values no longer round alike. So half of the variance is each column's own,
/// and half is shared on either side of a random cut.
struct ScaledStoreNoise {
  Layout format;
  std::uint64_t key;
  std::uint32_t cut;

  ULPGATE_PORTABLE double operator()(double x, double col) const {
    const std::uint32_t place = low_bits(col);
    const double share =
        noise_for(x, format, key, place < cut ? 0 : 1) + noise_for(x, format, key, place + 2);
    return perturb(x, format, power_of_two(-format.fraction_bits - 1), share * root_half);
  }
};

/// Equal sums may err alike, or differently if a kernel orders them differently (as in the last
/// tile), so half of the variance goes by value and half by place.
struct SumNoise {
  double widths;
  std::uint64_t value_key;
  std::uint64_t place_key;

  ULPGATE_PORTABLE double operator()(double total, double exact, double width, double place) const {
    const double share = fp32_noise_for(exact, value_key) * std::copysign(1.0, exact) +
                         hash_to_uniform(low_bits(place), place_key);
    return mark_overflow(total + widths * width * share * root_half, largest_fp32);
  }
};

struct PushSum {
  double direction;
  double noise_widths;

  ULPGATE_PORTABLE double operator()(double total, double drift, double noise) const {
    const double push = drift + std::copysign(noise_widths * noise, drift);
    return mark_overflow(total + direction * push, largest_fp32);
  }
};

/// A replay's errors, kept or reversed at random. Those with an equal `label` go the same way.
struct Reverse {
  Layout format;
  std::uint64_t key;

  ULPGATE_PORTABLE double operator()(double replayed, double exact, double label) const {
    const double reversed = std::abs(exact) < infinity ? exact - (replayed - exact) : replayed;
    return noise_for(label, format, key) < 0 ? reversed : replayed;
  }
};

}  // namespace ulpgate::functions
