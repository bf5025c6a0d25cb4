// One slice, run through a formula exactly and then in other arithmetics.
#pragma once

#include "reference/arithmetic/replay.h"
#include "reference/op.h"

namespace ulpgate {

enum class ReplayKind : std::uint8_t { noisy, drifted, permitted, lossy };

/// One of the arithmetics.
struct Replay {
  ReplayKind kind = ReplayKind::permitted;
  std::uint64_t number = 0;  ///< among the noisy or the drifting ones
  Roundings roundings{};

  auto operator<=>(const Replay&) const = default;
};

/// `place` is as for Noise.
std::unique_ptr<Rounded> arithmetic_for(const Replay& replay, const ExactRun& survey, Index place);

class BlockRun {
 public:
  /// Without `care`, it cannot be replayed. Formulas that feed each other have another `first_step`
  /// each, so that their noise differs. `formula` must outlive this.
  BlockRun(const Formula& formula, Slice slice, std::optional<Care> care, Index place,
           int first_step = 0);

  [[nodiscard]] const Array& reference() const { return reference_; }
  /// Those that the formula passes.
  [[nodiscard]] const Points& points() const { return survey_.points(); }
  /// With `value` as the input of that name, unless it is empty. Threads may call it at once.
  [[nodiscard]] Array replay(const Replay& replay, const char* input = "",
                             const Array& value = {}) const;

 private:
  const Formula& formula_;
  Slice slice_;
  Index place_;
  int first_step_;
  ExactRun survey_;
  Array reference_;
};

}  // namespace ulpgate
