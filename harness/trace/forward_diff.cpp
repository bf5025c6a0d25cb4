// The values that a call gives to the calls within it, and returns.
#include <fmt/format.h>

#include <algorithm>

#include "harness/trace/call_diff.h"

namespace ulpgate::trace {
namespace {

/// The distance of a router's output from which its turned choices are too many to be sure of.
constexpr double min_doubtful = 1.0 / 3;

/// Such as a running mean, which a module keeps from one call to the next.
bool is_attribute(const Port& port) {
  return port.name.starts_with("self.");
}

bool draws_random(const Call& call) {
  return call.random_before != call.random_after;
}

}  // namespace

void CallDiff::compare_draws(Moment time, const Both<std::string>& from,
                             const Both<std::string>& to) {
  const bool both_draw = from.good != to.good && from.bad != to.bad;
  if (both_draw && !is_script_ && (from.good != from.bad || to.good != to.bad)) {
    add(time, "its random numbers", unrelated).origin = Origin::seed;
    context_.step.differences.back().causes.clear();
    take(unrelated);
  }
}

void CallDiff::give_inputs(const Match& child) {
  const auto [good, bad] = child.calls;
  for (const Both<Port>& ports : pair_ports(good->tensors.inputs, bad->tensors.inputs)) {
    if (is_attribute(ports.bad)) {
      continue;
    }
    Deviation& added = add({bad->started, 0},
                           fmt::format("the argument {} of {}", ports.bad.name,
                                       bad->module.empty() ? "the model" : bad->module),
                           ports);
    const auto has_gradient = [&](const auto& pass) {
      return find(pass.second.inputs, ports.bad.name) != nullptr;
    };
    if (bad->lacks_caller || good->lacks_caller ||
        (sensitivity_.has_choices && ports.bad.tensor->is_real() && is_routed(child))) {
      excuse(added, Origin::rounding);
    } else if (is_script_ && (&child == &match_.children.front() ||
                              std::ranges::none_of(bad->gradients, has_gradient))) {
      // What no module has touched differs by the rounding of its own dtype at most.
      const double unit = std::max(
          {unit_of(ports.good.tensor->dtype), unit_of(ports.bad.tensor->dtype), unit_of_sums(1)});
      if (added.distance.whole > (ports.bad.tensor->is_real() ? 2 * unit : 0) &&
          (added.given == 0 || !ports.bad.tensor->is_real())) {
        added.origin = Origin::fault;
      }
      excuse(added, Origin::data);
      added.module = bad->module;
      added.class_name = bad->class_name;
      added.tensor = ports.bad.name;
      take(added.origin == Origin::data ? unrelated : added.distance);
    }
    blame_added_module(added, *ports.bad.tensor);
  }
}

void CallDiff::blame_added_module(Deviation& difference, const Summary& result) const {
  for (const Call* call : match_.merged.bad) {
    const Ports& outputs = call->tensors.outputs;
    const bool is_known = std::ranges::count(match_.merged.good, call->module, &Call::module) > 0;
    if (difference.origin == Origin::fault && !is_known && !outputs.empty() &&
        outputs[0].tensor == &result && !call->tensors.inputs.empty() &&
        given_.contains(call->tensors.inputs[0].tensor) &&
        call->tensors.inputs[0].tensor != &result) {
      difference.module = call->module;
      difference.class_name = call->class_name;
    }
  }
}

void CallDiff::take_ports(const Ports& good, const Ports& bad) {
  for (const Both<Port>& ports : pair_ports(good, bad)) {
    take(ports.good.tensor, ports.bad.tensor);
    given_.insert(ports.bad.tensor);
    has_real_sources_ |= ports.bad.tensor->is_real();
  }
}

void CallDiff::forward() {
  const auto [good, bad] = match_.calls;
  if (is_script_) {
    take(context_.carried.of_outputs);
  }
  take_ports(good->tensors.inputs, bad->tensors.inputs);
  compare_weights({bad->started, 1});
  Both<std::string> random{good->random_before, bad->random_before};
  Distance of_outputs;
  double of_reals = 0;
  for (const Match& child : match_.children) {
    const auto [first, second] = child.calls;
    compare_draws({second->started, -1}, random, {first->random_before, second->random_before});
    give_inputs(child);
    CallDiff(context_, child).run();
    take_ports(first->tensors.outputs, second->tensors.outputs);
    ++children_run_;
    random = {first->random_after, second->random_after};
    for (const Both<Port>& ports : pair_ports(first->tensors.outputs, second->tensors.outputs)) {
      const Distance found = distance(ports.good.tensor, ports.bad.tensor);
      of_outputs |= found;
      of_reals = std::max(of_reals, ports.bad.tensor->is_real() ? found.whole : 0);
    }
  }
  if (is_script_) {
    context_.carried.of_outputs = of_outputs;
    context_.step.of_outputs = of_outputs.makes_nan ? 1 : of_reals;
    context_.step.consequence = std::max(context_.step.consequence, context_.step.of_outputs);
    give_losses();
    return;
  }
  compare_draws({bad->ended, -1}, random, {good->random_after, bad->random_after});
  give_outputs();
}

void CallDiff::give_outputs() {
  const auto [good, bad] = match_.calls;
  const bool lacks_upcast = has_lost_upcast(match_);
  for (const Both<Port>& ports : pair_ports(good->tensors.outputs, bad->tensors.outputs)) {
    Deviation& added = add({bad->ended, 0}, ports.bad.name, ports);
    if (lacks_upcast && added.distance.differs) {
      added.origin = Origin::fault;
      added.causes = {"it has lost its upcast: the norm's statistics are now in 16 bits"};
    } else if (has_other_epsilon(match_) && added.distance.differs) {
      added.origin = Origin::fault;
      added.causes = changes_in(match_);
    } else if (added.origin == Origin::fault && draws_random(*good) != draws_random(*bad)) {
      added.causes.emplace_back(draws_random(*bad) ? "it now draws random numbers"
                                                   : "it no longer draws random numbers");
    }
    blame_added_module(added, *ports.bad.tensor);
    if (sensitivity_.has_choices && added.origin == Origin::rounding &&
        ports.bad.tensor->is_real() && added.distance.whole > min_doubtful &&
        added.given < min_doubtful / 16) {
      context_.step.unchecked.push_back(
          fmt::format("rounding may have turned enough choices in {} to change it so much, or a "
                      "fault has. Run in fp32 to tell",
                      bad->module));
    }
    if (is_attribute(ports.bad)) {
      context_.step.consequence = std::max(context_.step.consequence, added.distance.whole);
    }
    // Its backward pass may use what it returned, and shows the same choices.
    later_ |= ports.bad.tensor->is_real() || added.distance.whole == 0 ? added.distance : unrelated;
  }
  take(later_);
}

void CallDiff::give_losses() {
  for (const auto& [good, bad] : context_.passes) {
    const Backward& first = *good;
    const Backward& second = *bad;
    for (const Both<Port>& ports : pair_ports(first.labels, second.labels)) {
      Deviation& added = add({second.time, -2}, "the tensor of labels", ports);
      added.origin =
          !ports.bad.tensor->is_real() && added.distance.whole > 0 ? Origin::fault : added.origin;
      excuse(added, Origin::data);
      take(ports.good.tensor, ports.bad.tensor);
    }
    for (const Both<Port>& ports : pair_ports(first.losses, second.losses)) {
      const Distance found = add({second.time, -1}, "the loss", ports).distance;
      context_.step.consequence = std::max(context_.step.consequence, found.whole);
      take(found);
    }
  }
}

}  // namespace ulpgate::trace
