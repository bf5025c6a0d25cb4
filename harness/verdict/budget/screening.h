// One pass over a large output, a block at a time: the reference and one noisy replay of every row,
// to find the rows that deserve the full budget. No block outlives its turn.
#pragma once

#include "harness/verdict/budget/accuracy.h"
#include "harness/verdict/budget/replay_source.h"

namespace ulpgate {

struct Screened {
  UlpCounts comparison;
  Rows suspects;            ///< the rows that are furthest off, by each of several measures
  Rows open;                ///< those with an element that is beyond a low estimate of its bound
  std::vector<Rows> gross;  ///< the blocks that may have an element with a generous share above 1
};

/// With `clears`, a block most of whose rows are open is replayed further while it is at hand.
Screened screen_output(const ReplaySource& source, const Tensor& out, double allowed_ulp,
                       bool clears);

/// The share that each value uses of a generous estimate of its bound. It is on the host alone.
Array generous_shares(Format dtype, const Screening& screening, const Array& values);

}  // namespace ulpgate
