// Holds every element of a large output to a bound of its own, with as few replays as that takes.
//
// An element's bound is half an ULP, and some number of its standard deviations. A few noisy
// replays give a low estimate of that, and most elements of a correct output are within even this.
// Only the rows of the others are replayed again.
#pragma once

#include "harness/verdict/budget/replay_source.h"

namespace ulpgate {

class BoundEstimates {
 public:
  explicit BoundEstimates(const OutputForm& form);

  /// By which the error of a screening's noisy replay is multiplied, for the first estimate.
  [[nodiscard]] double first_weight() const;

  /// Replays a block until at most `tolerated` of its rows have an element beyond its estimate, or
  /// there are no more replays, and returns those rows. `values` are the output's.
  [[nodiscard]] Rows rows_left_open(const Rows& block, const Screening& screening,
                                    const Array& values, std::size_t tolerated) const;

 private:
  Layout format_;
  double deviations_;
};

}  // namespace ulpgate
