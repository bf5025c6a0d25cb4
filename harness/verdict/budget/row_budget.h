// What one row of the output may be off by, and what several rows may be off by together.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "harness/verdict/budget/replays.h"
#include "harness/verdict/budget/statistics.h"

namespace ulpgate {

/// Two summaries of the errors of some elements, each error divided by its standard deviation.
struct Sample {
  double squares = 0;  ///< their sum of squares, less the drift that is allowed outright
  double bias = 0;     ///< their sum, weighted so as to show a wrong scale best

  Sample& operator+=(const Sample& other);
};

/// What correct kernels' errors look like over some elements. It adds up over rows.
struct Spread {
  double count = 0;
  /// The products of each pair of noisy replays, which show how errors move together.
  Array gram = Array(noise_replays, noise_replays, 0);
  std::array<double, noise_replays> noisy_bias{};
  std::vector<Sample> permitted;
  std::vector<Sample> drifted;
  double drift_bias = 0;  ///< the most bias that drift can cause
  double loss = 0;        ///< the bias toward zero that a short accumulator can add to that
  double signal = 0;      ///< the bias of an output that is twice too large

  Spread& operator+=(const Spread& other);
};

struct Limits {
  double count = 0;
  double rms = 0;
  double bias = 0;
  double loss = 0;  ///< more bias, toward zero alone

  [[nodiscard]] double rms_share(const Sample& sample) const;
  [[nodiscard]] double bias_share(const Sample& sample) const;
};

/// The limits for one of `comparisons` such groups of elements.
Limits limits_of(const Spread& spread, double comparisons);

class RowBudget {
 public:
  enum class Kind : std::uint8_t {
    judged,
    non_finite,  ///< the reference is, and the output must match it
    overflows,   ///< the reference is finite but certainly too large for the dtype
    undecidable  ///< a correct kernel may overflow on the way
  };
  struct Element {
    Kind kind = Kind::judged;
    double reference = 0;
    double bound = 0;
    double drift = 0;
    double precision = 0;  ///< 1 / standard deviation, or 0 if it is not judged
  };

  RowBudget() = default;
  /// For row `row` of the replays, in an output of `all_rows` rows. Adds its spread to `pool`.
  RowBudget(const Replays& replays, Index row, Format dtype, Index all_rows, Spread& pool);
  /// From the parts of one that was derived before.
  RowBudget(Format dtype, std::vector<Element> elements, Limits limits)
      : dtype_(dtype), elements_(std::move(elements)), limits_(limits) {}

  [[nodiscard]] Format dtype() const { return dtype_; }
  [[nodiscard]] const std::vector<Element>& elements() const { return elements_; }
  [[nodiscard]] const Limits& limits() const { return limits_; }
  [[nodiscard]] Sample sample(std::span<const double> values) const;
  /// The share of its own bound that an element's value uses.
  [[nodiscard]] double share(std::size_t col, double value) const;
  /// Positive away from zero.
  [[nodiscard]] double mean_error_in_ulp(std::span<const double> values) const;
  [[nodiscard]] bool is_within_bounds(std::span<const double> values) const;

 private:
  void bound_elements(const Replays& replays, Index row, Index all_rows,
                      std::vector<double>& last_rounding);
  [[nodiscard]] Spread measure_spread(const Replays& replays, Index row,
                                      const std::vector<double>& last_rounding) const;

  Format dtype_ = Format::fp32;
  std::vector<Element> elements_;
  Limits limits_;
};

}  // namespace ulpgate
