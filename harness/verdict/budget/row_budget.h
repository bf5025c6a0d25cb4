// What the rows of one block may each be off by, and what several rows may be off by together.
#pragma once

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
  /// One row: the products of each pair of noisy replays, which show how errors move together, and
  /// of each with the reference, which are their biases.
  Array gram = 0;
  std::vector<Sample> permitted{};
  std::vector<Sample> drifted{};
  double drift_bias = 0;  ///< the most bias that drift can cause
  double loss = 0;        ///< the bias toward zero that a short accumulator can add to that
  double signal = 0;      ///< the bias of an output that is twice too large

  Spread& operator+=(const Spread& other);
};

/// Those of each row of a block.
struct RowSpreads {
  std::vector<Spread> rows;  ///< without their grams
  Array grams;

  /// Of the rows that have a 1 in `chosen`, which is one row.
  [[nodiscard]] Spread pooled(const Array& chosen) const;
};

struct Limits {
  double count = 0;
  double rms = 0;
  double bias = 0;
  double loss = 0;  ///< more bias, toward zero alone

  [[nodiscard]] double rms_share(const Sample& sample) const;
  [[nodiscard]] double bias_share(const Sample& sample) const;
};

/// For all rows together.
Limits limits_of(const Spread& spread);

/// What one row of an output uses.
struct RowUse {
  double element = 0;  ///< the largest share of an element's own bound
  Sample sample;
};

/// Its arrays have the block's shape, and lie where the replays do.
struct RowBudgets {
  struct Row {
    Limits limits;
    Index undecidable = 0;    ///< elements that may rightly overflow
    bool has_result = false;  ///< some judged element does not round to zero
  };

  RowBudgets() = default;
  /// In an output of `all_rows` rows.
  RowBudgets(const Replays& replays, Format output_dtype, Index all_rows, RowSpreads& spreads);

  /// Shares its values with this.
  [[nodiscard]] RowBudgets row(Index place) const;
  /// The share of its own bound that each value uses.
  [[nodiscard]] Array shares(const Array& values) const;
  /// The tests take each value rounded to the dtype.
  [[nodiscard]] std::vector<RowUse> use(const Array& values) const;
  /// Over all its rows, and positive away from zero.
  [[nodiscard]] double mean_error_in_ulp(const Array& values) const;

  Format dtype = Format::fp32;
  Array reference;
  Array kinds;  ///< see functions::kind
  // These are 0 for an element that is not judged.
  Array bounds;
  Array drifts;
  Array precisions;  ///< 1 / standard deviation
  std::vector<Row> rows;

  static constexpr std::array arrays = {&RowBudgets::reference, &RowBudgets::kinds,
                                        &RowBudgets::bounds, &RowBudgets::drifts,
                                        &RowBudgets::precisions};
};

}  // namespace ulpgate
