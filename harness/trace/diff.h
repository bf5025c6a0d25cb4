// Two traces, side by side: where they first differ, and which modules add more error than their
// inputs' difference and rounding explain.
#pragma once

#include "harness/trace/distance.h"

namespace ulpgate::trace {

enum class Verdict : std::uint8_t { identical, rounding, fault, inconclusive };
enum class Phase : std::uint8_t { forward, backward, optimizer };
/// What a difference comes from.
enum class Origin : std::uint8_t { rounding, fault, data, weights, seed };

std::string_view name_of(Verdict verdict);
std::string_view name_of(Phase phase);
std::string_view name_of(Origin origin);

/// Of one tensor that a module's own code gives.
struct Deviation {
  std::string module;      ///< as the bad run names it
  std::string class_name;  ///< empty for the code outside all modules
  Phase phase = Phase::forward;
  std::size_t step = 0;
  int rank = 0;
  std::pair<Time, Time> time{};  ///< for the order within a step
  std::string tensor{};
  Distance distance{};
  double given = 0;  ///< the largest distance among what it was made from
  Excess excess{};
  Origin origin = Origin::rounding;
  std::vector<std::string> causes{};
};

struct Diff {
  Path good;
  Path bad;
  Verdict verdict = Verdict::inconclusive;
  std::optional<Deviation> first{};
  /// Once for each module, phase and rank, in the order in which they ran.
  std::vector<Deviation> faults{};
  /// The first difference of the data, of the weights and of the seed.
  std::vector<Deviation> set_up{};
  /// The worst of each module and phase, in the step and the rank of the first fault, or else of
  /// the first difference.
  std::vector<Deviation> by_depth{};
  std::vector<std::string> unchecked{};
  std::vector<std::string> notes{};
  std::size_t steps = 0;
  std::size_t processes = 0;
  std::int64_t tensors = 0;
};

Diff diff(const Path& good, const Path& bad);

}  // namespace ulpgate::trace
