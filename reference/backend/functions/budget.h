// From replays to the bounds of elements, and an output against those. docs/budget.md has the
// formulas.
#pragma once

#include "reference/backend/functions/comparison.h"
#include "reference/backend/functions/noise.h"

namespace ulpgate::functions {

/// What can be said of an element.
namespace kind {
inline constexpr double judged = 0;
inline constexpr double non_finite = 1;   ///< the reference is, and the output must match it
inline constexpr double overflows = 2;    ///< the reference is certainly too large for the dtype
inline constexpr double undecidable = 3;  ///< a correct kernel may overflow on the way
}  // namespace kind

/// It is NaN once any replay is.
struct Farthest {
  ULPGATE_PORTABLE double operator()(double so_far, double replayed, double reference) const {
    return larger(so_far, std::abs(replayed - reference));
  }
};

/// Four replays at a time, to spare passes.
struct AddSquares {
  ULPGATE_PORTABLE double operator()(double so_far, double reference, double a, double b, double c,
                                     double d) const {
    const auto square = [reference](double x) { return (x - reference) * (x - reference); };
    return so_far + ((square(a) + square(b)) + (square(c) + square(d)));
  }
};

/// An element's kind, bound, drift, precision (1 / standard deviation) and half an ULP of its last
/// rounding. All but the first are 0 unless it is judged.
struct Bound {
  Layout format;
  Layout last_format;
  double deviations;
  double held_to;  ///< the largest value of an output that saturates, or else infinity

  ULPGATE_PORTABLE Results<5> operator()(double reference, double drift, double by_order,
                                         double variance, double lossy) const {
    const double size = std::abs(reference);
    const double deviation = std::sqrt(variance);
    const double loss = std::abs(lossy - reference);
    const double reach = drift + loss + by_order + deviations * deviation;
    const double held = size <= held_to ? std::min(size + reach, held_to) : size + reach;
    const double top = reach < infinity ? held : size + reach;
    const double if_above =
        round_to(format, size - reach) < infinity ? kind::undecidable : kind::overflows;
    const double if_too_large = size > reach ? if_above : kind::undecidable;
    const double if_finite = round_to(format, top) < infinity ? kind::judged : if_too_large;
    const double own_kind = size < infinity ? if_finite : kind::non_finite;
    const double half_ulp = ulp_at(last_format, size + deviation) / 2;
    const auto if_judged = [own_kind](double x) { return own_kind == kind::judged ? x : 0; };
    return {own_kind, if_judged(reach + ulp_at(last_format, top) / 2), if_judged(drift + loss),
            if_judged(1 / std::sqrt(variance + half_ulp * half_ulp / 3)), if_judged(half_ulp)};
  }
};

/// The reference in standard deviations, which weighs an error in the bias tests.
ULPGATE_PORTABLE inline double gain_of(double reference, double precision) {
  return precision != 0 ? reference * precision : 0;
}

struct Gain {
  ULPGATE_PORTABLE double operator()(double reference, double precision) const {
    return gain_of(reference, precision);
  }
};

struct Survey {
  enum Result : std::uint8_t { judged, undecidable, substantial, drift_bias, loss, signal };
  static constexpr std::size_t maxima = 0;
  Layout format;

  ULPGATE_PORTABLE Results<6> operator()(double own_kind, double reference, double drift,
                                         double precision, double lossy) const {
    const bool is_judged = own_kind == kind::judged;
    const double gain = gain_of(reference, precision);
    const double lost = is_judged ? lossy - reference : 0;
    return {flag(is_judged),
            flag(own_kind >= kind::overflows),
            is_judged ? flag(round_to(format, reference) != 0) : 0,
            std::abs(gain) * (drift - std::abs(lost)) * precision,
            -gain * lost * precision,
            gain * gain};
  }
};

/// A noisy replay's error after its last rounding, in standard deviations.
struct Normalise {
  Layout format;
  std::uint64_t key;

  ULPGATE_PORTABLE double operator()(double replayed, double reference, double precision,
                                     double half_ulp) const {
    const double error = replayed - reference + half_ulp * noise_for(replayed, format, key);
    return precision != 0 ? error * precision : 0;
  }
};

struct WeightedSquares {
  static constexpr std::size_t maxima = 0;
  ULPGATE_PORTABLE Results<2> operator()(double x, double first_weight,
                                         double second_weight) const {
    return {first_weight != 0 ? x * x * first_weight : 0,
            second_weight != 0 ? x * x * second_weight : 0};
  }
};

/// The terms of the RMS and bias tests, for a value that is first rounded to the output's dtype.
struct SampleTerms {
  static constexpr std::size_t maxima = 0;
  Layout format;

  ULPGATE_PORTABLE Results<2> operator()(double value, double reference, double drift,
                                         double precision) const {
    const double difference = round_to(format, value) - reference;
    const double error = std::abs(difference) < infinity ? difference : 0;
    const double beyond_drift = std::max(std::abs(error) - drift, 0.0) * precision;
    return {beyond_drift * beyond_drift, gain_of(reference, precision) * error * precision};
  }
};

/// The share of its own bound that a value uses.
struct Share {
  Layout format;

  ULPGATE_PORTABLE double operator()(double value, double own_kind, double reference,
                                     double bound) const {
    const double if_judged =
        std::abs(value) < infinity ? std::abs(value - reference) / bound : infinity;
    const double unmatched = is_same(value, round_to(format, reference)) ? 0 : infinity;
    const double otherwise = own_kind == kind::undecidable ? 0 : unmatched;
    return own_kind == kind::judged ? if_judged : otherwise;
  }
};

/// The sums of the errors, positive away from zero, and of the ULPs.
struct MeanError {
  static constexpr std::size_t maxima = 0;
  Layout format;

  ULPGATE_PORTABLE Results<2> operator()(double value, double reference, double precision) const {
    const double ulp = std::abs(value - reference) < infinity ? ulp_at(format, reference) : 0;
    return {precision != 0 ? outward_error(value, reference) : 0, precision != 0 ? ulp : 0};
  }
};

}  // namespace ulpgate::functions
