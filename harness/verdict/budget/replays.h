// One block of rows, run through its op's formula in every arithmetic that the budget needs.
#pragma once

#include <vector>

#include "harness/verdict/problem/slicer.h"
#include "reference/arithmetic/replay.h"

namespace ulpgate {

inline constexpr std::size_t drift_replays = 8;

/// The ways in which one of the drifting replays pushes each step.
std::uint64_t drift_directions(std::size_t replay);

/// All results are before the last rounding.
struct Replays {
  Array reference;
  std::vector<Array> noisy;
  std::vector<Array> drifted;
  std::vector<Array> permitted;  ///< each rounding order that the contract permits
  std::vector<Array> named;      ///< each of the op's recipes, permitted or not
  Array lossy;             ///< with all that a short accumulator may lose; empty if none is allowed
  bool saturates = false;  ///< the result is clamped before its last rounding, and cannot overflow
};

/// `op` is the problem's, or that with a mistake. `allowed` are the points of the contract.
/// Without `is_rounding_noisy`, only the permitted orders round at them, which makes a tighter
/// budget.
Replays replay(const Op& op, const Slicer& slicer, const Rows& block, const Points& allowed,
               bool is_rounding_noisy = true);

/// Is given one replay of a block after another, and says whether it has seen enough.
using ReplayVisitor = std::function<bool(const Array& result, bool is_noisy)>;

/// A few cheap replays of the problem's op, whose noise is not the screening's.
void replay_until(const Slicer& slicer, const Rows& block, const Points& allowed,
                  const ReplayVisitor& is_enough);

/// The points at which noisy replays round: those allowed, less any that is only an alternative.
Roundings noisiest_roundings(const Op& op, Format storage, const Points& allowed);

}  // namespace ulpgate
