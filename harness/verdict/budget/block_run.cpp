#include "harness/verdict/budget/block_run.h"

#include "harness/verdict/budget/statistics.h"

namespace ulpgate {
namespace {

/// The ways in which one of the drifting replays pushes each step.
std::uint64_t drift_directions(std::size_t replay) {
  // Rows of a Hadamard matrix, repeated every 8 steps and then with the second 8 reversed: any two
  // nearby steps are pushed together in some replay and apart in another.
  constexpr std::array<std::uint64_t, drift_replays> rows = {0x0000, 0x55aa, 0xcccc, 0x9966,
                                                             0x0ff0, 0x5a5a, 0xc33c, 0x9696};
  return rows.at(replay) * 0x0001000100010001;
}

}  // namespace

std::unique_ptr<Rounded> arithmetic_for(const Replay& replay, const ExactRun& survey, Index place) {
  switch (replay.kind) {
    case ReplayKind::noisy:
      return std::make_unique<Noise>(survey, replay.roundings, replay.number,
                                     static_cast<std::uint64_t>(place));
    case ReplayKind::drifted:
      return std::make_unique<Drift>(survey, replay.roundings, drift_directions(replay.number));
    case ReplayKind::lossy:
      return std::make_unique<ShortAccumulator>(survey);
    default:
      return std::make_unique<Rounded>(survey, replay.roundings);
  }
}

BlockRun::BlockRun(const Formula& formula, Slice slice, std::optional<Care> care, Index place,
                   int first_step)
    : formula_(formula),
      slice_(std::move(slice)),
      place_(place),
      first_step_(first_step),
      survey_(care.value_or(Care::rough)) {
  Arithmetic exact;
  reference_ = formula_(care ? survey_ : exact, slice_);
}

Array BlockRun::replay(const Replay& replay, const char* input, const Array& value) const {
  const std::unique_ptr<Rounded> arithmetic = arithmetic_for(replay, survey_, place_);
  arithmetic->resume(first_step_);
  if (value.size() == 0) {
    return formula_(*arithmetic, slice_);
  }
  Slice changed = slice_;
  changed.inputs[input] = value;
  return formula_(*arithmetic, changed);
}

}  // namespace ulpgate
