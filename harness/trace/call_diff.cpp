#include "harness/trace/call_diff.h"

#include <fmt/format.h>

#include <algorithm>

namespace ulpgate::trace {
namespace {

/// The most of a router's choices that rounding turns.
constexpr double max_turned = 0.3;

/// A run may take more gradients than the other, to log them. Those have no partner.
std::vector<Both<const Backward*>> pair_passes(StepDiff& step) {
  const auto [good, bad] = step.steps;
  const auto passes_of = [is_alike =
                              good->backwards.size() == bad->backwards.size()](const Step* own) {
    std::vector<const Backward*> passes;
    for (const Backward& each : own->backwards) {
      if (is_alike || !each.is_partial) {
        passes.push_back(&each);
      }
    }
    return passes;
  };
  const Both<std::vector<const Backward*>> passes{passes_of(good), passes_of(bad)};
  std::vector<Both<const Backward*>> pairs;
  for (std::size_t k = 0; k < std::min(passes.good.size(), passes.bad.size()); ++k) {
    pairs.push_back({passes.good[k], passes.bad[k]});
  }
  if (passes.good.size() != passes.bad.size() ||
      (pairs.empty() && good->backwards.size() != bad->backwards.size())) {
    step.unchecked.push_back(fmt::format("the good run has {} backward passes, and the bad one {}",
                                         good->backwards.size(), bad->backwards.size()));
  }
  return pairs;
}

}  // namespace

CallDiff::CallDiff(Context& context, const Match& match)
    : context_(context),
      match_(match),
      code_(own_code_of(match)),
      is_script_(match.calls.bad->started == 0),
      sensitivity_(sensitivity_of(match)) {}

void CallDiff::run() {
  context_.step.unit = std::max(context_.step.unit, sensitivity_.unit);
  const std::size_t start = context_.step.differences.size();
  forward();
  const Distance of_forward = sources_;
  phase_ = Phase::backward;
  sensitivity_.is_backward = true;
  for (const auto& [good, bad] : context_.passes) {
    sources_ = of_forward;
    loss_scale_ = std::min(good->scale, bad->scale);
    backward({good->time, bad->time});
  }
  if (match_.calls.bad->has_redrawn && !match_.calls.good->has_redrawn &&
      !context_.passes.empty()) {
    blame_checkpoint(start);
  }
}

void CallDiff::take(const Distance& source) {
  sources_ |= source;
}

void CallDiff::take(const Summary* good, const Summary* bad) {
  const Distance found = distance(good, bad);
  take(found.whole > 0 && !(good == nullptr ? bad : good)->is_real() ? unrelated : found);
}

Deviation& CallDiff::add(Moment time, const std::string& tensor, const Distance& found) {
  const Call& call = *match_.calls.bad;
  Distance given = sources_;
  const auto& exchanged = context_.others.sources;
  const std::tuple stage(call.module, phase_, children_run_);
  context_.own.sources[stage] |= sources_;
  if (const auto other = exchanged.find(stage); other != exchanged.end()) {
    given |= other->second;
  }
  if (phase_ == Phase::forward) {
    const double unit =
        sensitivity_.unit < unit_of("float16") ? unit_of("float32") : sensitivity_.unit;
    sensitivity_.flip_noise = std::max(given.whole, given.typical) + unit;
  }
  Deviation& added = context_.step.differences.emplace_back(
      Deviation{call.module, call.class_name, phase_, 0, 0, time, tensor, found,
                std::max(given.whole, given.typical), excess(found, given, sensitivity_)});
  if (added.excess.ratio() > 1) {
    added.origin = Origin::fault;
    added.causes = changes_in(match_);
  }
  return added;
}

Deviation& CallDiff::add(Moment time, const std::string& tensor, const Both<Port>& ports) {
  Deviation& added = add(time, tensor, distance(ports.good.tensor, ports.bad.tensor));
  if (!ports.bad.tensor->is_real() && added.distance.whole > 0) {
    // Integers come from reals only by a choice, which rounding may turn.
    double share = sensitivity_.has_choices ? max_turned : 0;
    if (has_real_sources_ && sources_.differs && ports.bad.tensor->dtype != "bool") {
      share +=
          std::min(1 / added.distance.count + 8 * (added.given + sensitivity_.unit), max_turned);
    }
    added.excess = {share > 0 ? added.distance.typical : added.distance.whole,
                    added.given >= 1 ? 1 : std::max(share, 1e-9), false};
    added.origin = added.excess.ratio() > 1 ? Origin::fault : Origin::rounding;
    added.causes = changes_in(match_);
  }
  return added;
}

void CallDiff::excuse(Deviation& difference, Origin origin) {
  difference.origin = difference.origin == Origin::fault ? origin : difference.origin;
  difference.causes.clear();
}

bool CallDiff::is_routed(const Match& child) const {
  const Ports& own = match_.calls.bad->tensors.inputs;
  const Ports& given = child.calls.bad->tensors.inputs;
  return !own.empty() && !given.empty() && own[0].tensor->elements != given[0].tensor->elements;
}

void diff_calls(StepDiff& step, Carried& carried, const Exchanged& others, Exchanged& own) {
  const auto [good, bad] = step.steps;
  Both<Call> scripts{good->script, bad->script};
  if (scripts.good.children.size() != scripts.bad.children.size() && !step.is_cut &&
      !good->backwards.empty() && !bad->backwards.empty()) {
    const auto has_no_gradient = [](const Call* call) { return call->gradients.empty(); };
    const auto left_out = std::erase_if(scripts.good.children, has_no_gradient) +
                          std::erase_if(scripts.bad.children, has_no_gradient);
    step.has_left_out_evaluation = left_out > 0;
  }
  const Match match = carried.aligner.align(scripts.good, scripts.bad);
  Context context{step, carried, others, own, pair_passes(step)};
  CallDiff(context, match).run();
  own.of_total |=
      distance_of_norms(std::sqrt(context.squares.good), std::sqrt(context.squares.bad));
  // A module that the script calls may wrap others, or compute a loss. A model must have a match.
  const auto has_weights = [](const Call* call) { return !call->tensors.weights.empty(); };
  if (std::ranges::any_of(match.merged.good, has_weights) ||
      std::ranges::any_of(match.merged.bad, has_weights) ||
      (match.children.empty() && !(match.merged.good.empty() && match.merged.bad.empty()))) {
    step.unchecked.emplace_back(
        "some calls of the model have no match: their number, or the sizes of their data, differ");
    step.lines_up = false;
  }
}

}  // namespace ulpgate::trace
