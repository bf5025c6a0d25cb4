// The comparison of one step of one process, in its two parts.
#pragma once

#include "harness/trace/align.h"
#include "harness/trace/diff.h"

namespace ulpgate::trace {

/// What is known of a weight, under the bad run's name for it.
struct WeightHistory {
  std::string good_name;
  bool is_rearranged = false;  ///< it has the same values in another order
  Distance of_updates{};       ///< the most that its gradients have differed at any update
};

/// What one step's comparison leaves for the next.
struct Carried {
  Aligner aligner;
  std::map<std::string, WeightHistory> weights;
  std::set<std::string> fused;  ///< the weights with no partner that have been seen
  Distance of_weights;
  Distance of_outputs;  ///< of the calls that the script made in the last step
};

/// What the ranks of one step may have sent each other.
struct Exchanged {
  /// By the module, the phase and the number of its children that have run, the distance of all
  /// that its code has been given on any rank.
  std::map<std::tuple<std::string, Phase, std::size_t>, Distance> sources;
  /// By the weight, that of the gradients which the modules gave it.
  std::map<std::string, Distance> gradients;
  /// By the weight, the hashes of its gradient at the update.
  std::map<std::string, Both<std::set<std::string>>> hashes;
  Distance of_total;  ///< of the norm of all gradients, by which they may be clipped
};

struct StepDiff {
  Both<const Step*> steps;
  bool is_cut = false;  ///< one of the runs ended within it
  std::vector<Deviation> differences{};
  std::vector<std::string> unchecked{};
  bool has_left_out_evaluation = false;  ///< of which one run has more than the other
  bool lines_up = true;                  ///< else no difference of the script's own code counts
  /// The most that the losses, the model's outputs or any weight's gradient differ.
  double consequence = 0;
  double of_outputs = 0;  ///< the same, without the gradients
  double unit = 0;        ///< of its coarsest rounding
};

/// `others` is what the ranks may have sent it. It adds its own part to `own`.
void diff_calls(StepDiff& step, Carried& carried, const Exchanged& others, Exchanged& own);
void diff_updates(StepDiff& step, Carried& carried, const Exchanged& all);

/// "eps is 1e-06, and was 1e-05", for each setting that differs.
std::vector<std::string> changed_settings(const Settings& good, const Settings& bad);

}  // namespace ulpgate::trace
