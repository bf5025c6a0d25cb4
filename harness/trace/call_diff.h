// A module's own code is given some tensors, its sources, and gives others, its results. The
// inputs of a call within it are results, and that call's outputs are sources. Going backward, the
// gradients of each swap roles. So a fault is charged to the innermost module that holds it.
#pragma once

#include "harness/trace/own_code.h"
#include "harness/trace/step_diff.h"

namespace ulpgate::trace {

/// The distance of a source that may explain anything.
inline constexpr Distance unrelated{true, 1, 1, 1, 1, 1};

/// What all the calls of a step share.
struct Context {
  StepDiff& step;
  Carried& carried;
  const Exchanged& others;
  Exchanged& own;
  std::vector<Both<const Backward*>> passes{};
  Both<double> squares{};  ///< of all the weights' gradients
};

class CallDiff {
 public:
  CallDiff(Context& context, const Match& match);
  /// It and the calls within it, forward and backward.
  void run();

 private:
  using Moment = std::pair<Time, Time>;

  void take(const Distance& source);
  /// Other integers choose other rows, whatever their size.
  void take(const Summary* good, const Summary* bad);
  Deviation& add(Moment time, const std::string& tensor, const Distance& found);
  Deviation& add(Moment time, const std::string& tensor, const Both<Port>& ports);
  static void excuse(Deviation& difference, Origin origin);
  /// Whether the child gets some of the rows, as an expert does.
  [[nodiscard]] bool is_routed(const Match& child) const;

  // In forward_diff.cpp.
  /// Its own code runs between the calls within it. Notes it if that draws other random numbers.
  void compare_draws(Moment time, const Both<std::string>& from, const Both<std::string>& to);
  void give_inputs(const Match& child);
  /// If the result is what a module with no match returned, the fault is that one's.
  void blame_added_module(Deviation& difference, const Summary& result) const;
  void take_ports(const Ports& good, const Ports& bad);
  void forward();
  void give_outputs();
  void give_losses();

  // In weight_diff.cpp.
  void compare_weights(Moment time);
  /// Weights that are fused or split have the same sum of squares.
  void compare_fused_weights(Moment time);
  void add_first_weight(Moment time, const std::string& name, const Distance& found);
  void give_weights(Moment time, const Both<Time>& pass);

  // In backward_diff.cpp.
  void take_gradients(const std::vector<Both<Port>>& pairs);
  Deviation& give_gradient(Moment time, const std::string& of, const Summary* good,
                           const Summary* bad, double min_norm);
  void backward(const Both<Time>& pass);
  /// It is the cause of all that differs in the backward passes within it, from `start` on.
  void blame_checkpoint(std::size_t start);

  Context& context_;
  const Match& match_;
  Both<OwnCode> code_;
  bool is_script_;
  Sensitivity sensitivity_;
  Phase phase_ = Phase::forward;
  Distance sources_;
  Distance later_;
  std::size_t children_run_ = 0;
  std::set<const Summary*> given_;  ///< the sources, on the bad side
  bool has_real_sources_ = false;
  double largest_gradient_ = 0;
  bool has_fp16_ = false;  ///< among the gradients that it is given
  double loss_scale_ = 1;
  std::vector<Both<Port>> weights_;
  Both<Ports> fused_;  ///< the weights that have no partner, if they are of the same size in all
};

}  // namespace ulpgate::trace
