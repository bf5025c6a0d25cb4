// The rows of a large output, each beside a few noisy replays.
#pragma once

#include "reference/backend/functions/comparison.h"

namespace ulpgate::functions {

/// How far a value lies beyond the last rounding and `weight` times one replay's error, or 0. It is
/// 0 too where a correct kernel may overflow, which makes the row a suspect.
ULPGATE_PORTABLE inline double excess_of(const Layout& format, double weight, double value,
                                         double reference, double noisy) {
  const double error = std::abs(value - reference);
  const double unmatched = is_same(value, round_to(format, reference)) ? 0 : infinity;
  const double beyond = error < infinity ? error - ulp_at(format, reference) / 2 : unmatched;
  return beyond > weight * std::abs(noisy - reference) ? beyond : 0;
}

struct Screen {
  enum Result : std::uint8_t { largest, largest_ulp, excess, squares, bias, variance };
  static constexpr std::size_t maxima = 3;
  Layout format;
  double weight;

  ULPGATE_PORTABLE Results<6> operator()(double value, double reference, double noisy) const {
    const double unmatched = is_same(value, reference) ? 0 : infinity;
    const double error =
        std::abs(value - reference) < infinity ? outward_error(value, reference) : unmatched;
    const double ulp = ulp_at(format, reference);
    const double spread = (noisy - reference) * (noisy - reference) + ulp * ulp * (1.0 / 12);
    const bool is_finite = std::abs(reference) < infinity;
    return {std::abs(error),
            is_finite ? std::abs(error) / ulp : 0,
            excess_of(format, weight, value, reference, noisy),
            error * error,
            error,
            is_finite ? spread : 0};
  }
};

/// A row's RMS error, largest error and bias, each over its noise, and its largest error in ULP.
/// The RMS alone misses single wrong elements; all but the last miss wrong small ones.
struct Scores {
  double cols;

  ULPGATE_PORTABLE Results<4> operator()(double largest, double largest_ulp, double squares,
                                         double bias, double variance) const {
    if (largest == infinity) {
      return {largest, largest, largest, largest};
    }
    if (std::isnan(variance)) {  // something overflows, which only the full budget can place
      return {infinity, 0, 0, largest_ulp};
    }
    const double noise = std::max(std::sqrt(variance / cols), 0x1p-1022);
    return {std::sqrt(squares) / noise, largest / noise, std::abs(bias) / noise, largest_ulp};
  }
};

/// The largest of up to 32 scores, with its place in its low bits. The first of equals wins.
struct Worst {
  static constexpr std::size_t maxima = 1;
  static constexpr std::uint64_t last_place = 31;

  ULPGATE_PORTABLE double operator()(double score, double place) const {
    const auto bits = std::bit_cast<std::uint64_t>(score < 1e300 ? score + 1e-300 : 1e300);
    return std::bit_cast<double>((bits | last_place) - low_bits(place));
  }

  static Index place_in(double worst) {
    return static_cast<Index>(last_place - (std::bit_cast<std::uint64_t>(worst) & last_place));
  }
};

/// A bit for each of up to 32 values that is above the limit, or NaN.
struct Above {
  static constexpr std::size_t maxima = 0;
  double limit;

  ULPGATE_PORTABLE double operator()(double x, double place) const {
    return x <= limit ? 0 : Exp::two_to_the(place);
  }
};

/// The errors that one noisy replay does not explain, and the squares of that replay's.
struct OpenErrors {
  Layout format;
  double weight;

  ULPGATE_PORTABLE Results<2> operator()(double value, double reference, double noisy) const {
    return {excess_of(format, weight, value, reference, noisy),
            (noisy - reference) * (noisy - reference)};
  }
};

/// The same after one more replay, and the largest error of a permitted order.
struct Explain {
  double deviations;
  double replays;
  double is_noisy;

  ULPGATE_PORTABLE Results<3> operator()(double open, double squares, double by_order,
                                         double replayed, double reference) const {
    const double error = std::abs(replayed - reference);
    const double all_squares = squares + (is_noisy != 0 ? error * error : 0);
    const double farthest = std::max(by_order, is_noisy != 0 ? 0 : error);
    const bool is_explained = open <= farthest + deviations * std::sqrt(all_squares / replays);
    return {is_explained ? 0 : open, all_squares, farthest};
  }
};

}  // namespace ulpgate::functions
