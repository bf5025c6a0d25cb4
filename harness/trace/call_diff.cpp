// A module's own code is given some tensors, its sources, and gives others, its results. The
// inputs of a call within it are results, and that call's outputs are sources. Going backward, the
// gradients of each swap roles. So a fault is charged to the innermost module that holds it.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "harness/trace/own_code.h"
#include "harness/trace/step_diff.h"

namespace ulpgate::trace {
namespace {

/// The distance of a source that may explain anything.
constexpr Distance unrelated{true, 1, 1, 1, 1, 1};

/// The most of a router's choices that rounding turns.
constexpr double max_turned = 0.3;
/// Below this, fp16's errors are no longer relative.
constexpr double fp16_min_normal = 0x1p-14;

/// The sum of some gradients of one weight.
class Total {
 public:
  explicit Total(const std::vector<const Summary*>& parts) {
    for (const Summary* part : parts) {
      if (!summary_) {
        summary_ = *part;
        sums_.assign(part->sketch.begin(), part->sketch.end());
      } else if (are_comparable(*summary_, *part)) {
        summary_->hash += part->hash;
        std::ranges::transform(sums_, part->sketch, sums_.begin(), std::plus());
      }
      summary_->sketch = sums_;
    }
  }
  Total(const Total&) = delete;
  Total& operator=(const Total&) = delete;
  ~Total() = default;

  [[nodiscard]] const Summary* get() const { return summary_ ? &*summary_ : nullptr; }
  [[nodiscard]] double squares() const { return summary_ ? std::pow(summary_->norm(), 2) : 0; }

 private:
  std::optional<Summary> summary_;
  std::vector<float> sums_;
};

const Boundary& gradients_in(const Call& call, Time pass) {
  static const Boundary none;
  const auto found = call.gradients.find(pass);
  return found == call.gradients.end() ? none : found->second;
}

bool draws_random(const Call& call) {
  return call.random_before != call.random_after;
}

/// What all the calls of a step share.
struct Context {
  StepDiff& step;
  Carried& carried;
  const Exchanged& others;
  Exchanged& own;
  std::vector<Both<Time>> passes{};
  Both<double> squares{};  ///< of all the weights' gradients
};

class CallDiff {
 public:
  CallDiff(Context& context, const Match& match)
      : context_(context),
        match_(match),
        code_(own_code_of(match)),
        is_script_(match.calls.bad == &context.step.steps.bad->script),
        sensitivity_(sensitivity_of(match)) {}

  void run() {
    context_.step.unit = std::max(context_.step.unit, sensitivity_.unit);
    const std::size_t start = context_.step.differences.size();
    forward();
    const Distance of_forward = sources_;
    phase_ = Phase::backward;
    sensitivity_.is_backward = true;
    for (const Both<Time>& pass : context_.passes) {
      sources_ = of_forward;
      backward(pass);
    }
    if (match_.calls.bad->has_redrawn && !match_.calls.good->has_redrawn &&
        !context_.passes.empty()) {
      blame_checkpoint(start);
    }
  }

 private:
  using Moment = std::pair<Time, Time>;

  void take(const Distance& source) { sources_ |= source; }

  /// Other integers choose other rows, whatever their size.
  void take(const Summary* good, const Summary* bad) {
    const Distance found = distance(good, bad);
    take(found.whole > 0 && !(good == nullptr ? bad : good)->is_real() ? unrelated : found);
  }

  Deviation& add(Moment time, const std::string& tensor, const Distance& found) {
    const Call& call = *match_.calls.bad;
    Distance given = sources_;
    const auto& exchanged = context_.others.sources;
    const std::tuple stage(call.module, phase_, children_run_);
    context_.own.sources[stage] |= sources_;
    if (const auto other = exchanged.find(stage); other != exchanged.end()) {
      given |= other->second;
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

  Deviation& add(Moment time, const std::string& tensor, const Both<Port>& ports) {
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

  static void excuse(Deviation& difference, Origin origin) {
    difference.origin = difference.origin == Origin::fault ? origin : difference.origin;
    difference.causes.clear();
  }

  void compare_weights(Moment time) {
    const Both<Ports> all{weights_of(code_.good), weights_of(code_.bad)};
    weights_ = pair_weights(all.good, all.bad);
    Carried& carried = context_.carried;
    for (const auto& [good, bad] : weights_) {
      const auto [history, is_new] =
          carried.weights.try_emplace(bad.name, WeightHistory{good.name});
      const Distance found = distance(good.tensor, bad.tensor);
      if (is_new && found.whole > 0.5) {
        history->second.is_rearranged =
            good.tensor->low == bad.tensor->low && good.tensor->high == bad.tensor->high &&
            std::abs(distance_of_norms(good.tensor->rms, bad.tensor->rms).scale) < 1e-5;
      }
      if (history->second.is_rearranged) {
        take(carried.of_weights);
        continue;
      }
      if (is_new) {
        add_first_weight(time, bad.name, found);
      }
      take(found);
      carried.of_weights |= found;
    }
    const auto leftover = [&](Ports ports, Port Both<Port>::* side) {
      std::erase_if(ports, [&](const Port& port) {
        return std::ranges::any_of(
            weights_, [&](const auto& each) { return (each.*side).name == port.name; });
      });
      return ports;
    };
    fused_ = {leftover(all.good, &Both<Port>::good), leftover(all.bad, &Both<Port>::bad)};
    compare_fused_weights(time);
  }

  /// Weights that are fused or split have the same sum of squares.
  void compare_fused_weights(Moment time) {
    const auto total = [](const Ports& ports, const auto& of) {
      double sum = 0;
      for (const Port& port : ports) {
        sum += of(*port.tensor);
      }
      return sum;
    };
    const auto elements = [](const Summary& each) { return each.elements; };
    const auto squares = [](const Summary& each) { return each.norm() * each.norm(); };
    if (fused_.bad.empty() || total(fused_.good, elements) != total(fused_.bad, elements)) {
      fused_ = {};
      return;
    }
    take(context_.carried.of_weights);
    const Distance found = distance_of_norms(std::sqrt(total(fused_.good, squares)),
                                             std::sqrt(total(fused_.bad, squares)));
    if (context_.carried.fused.insert(fused_.bad.front().name).second && found.whole > 1e-4) {
      add_first_weight(time, fused_.bad.front().name, found);
      take(context_.step.differences.back().origin == Origin::weights ? unrelated : found);
    }
  }

  void add_first_weight(Moment time, const std::string& name, const Distance& found) {
    Deviation& added = add(time, name, found);
    // One that is first used in a later step may have been updated since.
    const double drift =
        context_.carried.of_outputs.differs ? context_.carried.of_weights.whole : 0;
    added.excess = {found.whole, std::max(sensitivity_.unit, 0x1p-22) + 4 * drift, false};
    added.origin = added.excess.ratio() > 1 ? Origin::weights : Origin::rounding;
    added.causes.clear();
  }

  /// Its own code runs between the calls within it. Notes it if that draws other random numbers.
  void compare_draws(Moment time, const Both<std::string>& from, const Both<std::string>& to) {
    const bool both_draw = from.good != to.good && from.bad != to.bad;
    if (both_draw && !is_script_ && (from.good != from.bad || to.good != to.bad)) {
      add(time, "its random numbers", unrelated).origin = Origin::seed;
      context_.step.differences.back().causes.clear();
      take(unrelated);
    }
  }

  void give_inputs(const Match& child) {
    const auto [good, bad] = child.calls;
    for (const Both<Port>& ports : pair_ports(good->tensors.inputs, bad->tensors.inputs)) {
      Deviation& added = add({bad->started, 0},
                             fmt::format("the input {} of {}", ports.bad.name,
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
        if (!ports.bad.tensor->is_real() && added.distance.whole > 0) {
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

  /// Whether the child gets some of the rows, as an expert does.
  [[nodiscard]] bool is_routed(const Match& child) const {
    const Ports& own = match_.calls.bad->tensors.inputs;
    const Ports& given = child.calls.bad->tensors.inputs;
    return !own.empty() && !given.empty() && own[0].tensor->elements != given[0].tensor->elements;
  }

  /// If the result is what a module with no match returned, the fault is that one's.
  void blame_added_module(Deviation& difference, const Summary& result) const {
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

  void take_ports(const Ports& good, const Ports& bad) {
    for (const Both<Port>& ports : pair_ports(good, bad)) {
      take(ports.good.tensor, ports.bad.tensor);
      given_.insert(ports.bad.tensor);
      has_real_sources_ |= ports.bad.tensor->is_real();
    }
  }

  void forward() {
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

  void give_outputs() {
    const auto [good, bad] = match_.calls;
    const bool lacks_upcast = has_lost_upcast(match_);
    for (const Both<Port>& ports : pair_ports(good->tensors.outputs, bad->tensors.outputs)) {
      Deviation& added = add({bad->ended, 0}, ports.bad.name, ports);
      if (lacks_upcast && added.distance.differs) {
        added.origin = Origin::fault;
        added.causes = {"it has lost its upcast: the norm's statistics are now in 16 bits"};
      } else if (added.origin == Origin::fault && draws_random(*good) != draws_random(*bad)) {
        added.causes.emplace_back(draws_random(*bad) ? "it now draws random numbers"
                                                     : "it no longer draws random numbers");
      }
      blame_added_module(added, *ports.bad.tensor);
      // Its backward pass may use what it returned, and shows the same choices.
      later_ |=
          ports.bad.tensor->is_real() || added.distance.whole == 0 ? added.distance : unrelated;
    }
    take(later_);
  }

  void give_losses() {
    const auto [good, bad] = context_.step.steps;
    for (std::size_t pass = 0; pass < context_.passes.size(); ++pass) {
      const Backward& first = good->backwards[pass];
      const Backward& second = bad->backwards[pass];
      for (const Both<Port>& ports : pair_ports(first.labels, second.labels)) {
        Deviation& added = add({second.time, -2}, "the labels", ports);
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

  using Side = Ports Boundary::*;
  /// The gradients of each pair of its inputs or outputs. Null stands for none.
  static std::vector<Both<Port>> gradients(const Match& match, Side side, const Both<Time>& pass) {
    const auto [good, bad] = match.calls;
    std::vector<Both<Port>> pairs = pair_ports(good->tensors.*side, bad->tensors.*side);
    std::erase_if(pairs, [&](Both<Port>& ports) {
      // What a call hands on unchanged has no gradient of its own.
      const auto is_handed_on = [](const Call& call) {
        const auto& [inputs, outputs, weights] = call.tensors;
        return !inputs.empty() && !outputs.empty() && inputs[0].tensor == outputs[0].tensor;
      };
      ports.good.tensor = find(gradients_in(*good, pass.good).*side, ports.good.name);
      ports.bad.tensor = find(gradients_in(*bad, pass.bad).*side, ports.bad.name);
      const int missing =
          (ports.good.tensor == nullptr ? 1 : 0) + (ports.bad.tensor == nullptr ? 1 : 0);
      return missing == 2 ||
             (missing == 0 && !are_comparable(*ports.good.tensor, *ports.bad.tensor)) ||
             (missing == 1 && (is_handed_on(*good) || is_handed_on(*bad)));
    });
    return pairs;
  }

  static double largest_norm(const std::vector<Both<Port>>& pairs) {
    double largest = 0;
    for (const auto& [good, bad] : pairs) {
      for (const Summary* each : {good.tensor, bad.tensor}) {
        largest = std::max(largest, each == nullptr ? 0 : each->norm());
      }
    }
    return largest;
  }

  void take_gradients(const std::vector<Both<Port>>& pairs) {
    for (const auto& [good, bad] : pairs) {
      take(good.tensor, bad.tensor);
    }
    has_fp16_ |= std::ranges::any_of(pairs, [](const Both<Port>& each) {
      return each.bad.tensor != nullptr && each.bad.tensor->dtype == "float16";
    });
    largest_gradient_ = std::max(largest_gradient_, largest_norm(pairs));
  }

  Deviation& give_gradient(Moment time, const std::string& of, const Summary* good,
                           const Summary* bad, double min_norm) {
    if (bad != nullptr && has_fp16_) {
      min_norm = std::max(min_norm, fp16_min_normal * std::sqrt(bad->elements));
    }
    Deviation& added = add(time, "the gradient of " + of, distance(good, bad, min_norm));
    if (added.origin == Origin::fault && (good == nullptr || bad == nullptr)) {
      added.causes.insert(added.causes.begin(), bad == nullptr ? "it now gives no such gradient"
                                                               : "it gave no such gradient before");
    }
    return added;
  }

  void backward(const Both<Time>& pass) {
    largest_gradient_ = 0;
    take_gradients(gradients(match_, &Boundary::outputs, pass));
    // What cancels to less than the rounding of what it was made from is noise.
    const double share_of_noise = sensitivity_.unit;
    for (const Match& child : std::views::reverse(match_.children)) {
      const Call& call = *child.calls.bad;
      for (const auto& [good, bad] : gradients(child, &Boundary::outputs, pass)) {
        Deviation& added = give_gradient(
            {pass.bad, max_time - call.ended},
            fmt::format("{} of {}", bad.name, call.module.empty() ? "the model" : call.module),
            good.tensor, bad.tensor, share_of_noise * largest_gradient_);
        if (sensitivity_.has_choices && is_routed(child)) {
          excuse(added, Origin::rounding);
        }
      }
      take_gradients(gradients(child, &Boundary::inputs, pass));
      ++children_run_;
    }
    const Moment end{pass.bad, max_time - match_.calls.bad->started};
    for (const auto& [good, bad] : gradients(match_, &Boundary::inputs, pass)) {
      give_gradient(end, bad.name, good.tensor, bad.tensor, share_of_noise * largest_gradient_);
    }
    give_weights(end, pass);
  }

  void give_weights(Moment time, const Both<Time>& pass) {
    Both<double> of_fused;
    const auto note = [&](const std::string& weight, const Distance& found,
                          const Deviation& added) {
      context_.own.gradients[weight] |= found;
      context_.step.consequence = std::max(context_.step.consequence, added.distance.whole);
    };
    for (const auto& [good, bad] : weights_) {
      const Total first(gradients_of(code_.good, pass.good, good.name));
      const Total second(gradients_of(code_.bad, pass.bad, bad.name));
      context_.squares.good += first.squares();
      context_.squares.bad += second.squares();
      if (context_.carried.weights.at(bad.name).is_rearranged) {
        of_fused = {of_fused.good + first.squares(), of_fused.bad + second.squares()};
      } else if (first.get() != nullptr || second.get() != nullptr) {
        // A bias's gradient sums over rows, and may cancel altogether.
        const double min_norm = bad.tensor->shape.size() < 2 ? largest_gradient_ / 4 : 0;
        const Deviation& added = give_gradient(time, bad.name, first.get(), second.get(), min_norm);
        note(bad.name, distance(first.get(), second.get()), added);
      }
    }
    for (const Port& port : fused_.good) {
      of_fused.good += Total(gradients_of(code_.good, pass.good, port.name)).squares();
    }
    for (const Port& port : fused_.bad) {
      of_fused.bad += Total(gradients_of(code_.bad, pass.bad, port.name)).squares();
    }
    const Distance found = distance_of_norms(std::sqrt(of_fused.good), std::sqrt(of_fused.bad));
    if (found.whole > 1e-4) {
      note("", found, add(time, "the gradients of its rearranged weights", found));
    }
  }

  /// It is the cause of all that differs in the backward passes within it, from `start` on.
  void blame_checkpoint(std::size_t start) {
    Deviation worst;
    for (Deviation& each : std::span(context_.step.differences).subspan(start)) {
      if (each.phase == Phase::backward) {
        worst =
            each.excess.ratio() > 1 && each.distance.whole > worst.distance.whole ? each : worst;
        excuse(each, Origin::rounding);
      }
    }
    if (worst.distance.differs) {
      worst.module = match_.calls.bad->module;
      worst.class_name = match_.calls.bad->class_name;
      worst.causes = {"its checkpoint draws other random numbers when it runs again"};
      context_.step.differences.push_back(worst);
    }
  }

  static constexpr Time max_time = Time{1} << 62;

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
  std::vector<Both<Port>> weights_;
  Both<Ports> fused_;  ///< the weights that have no partner, if they are of the same size in all
};

}  // namespace

void diff_calls(StepDiff& step, Carried& carried, const Exchanged& others, Exchanged& own) {
  const auto [good, bad] = step.steps;
  const Match match = carried.aligner.align(*good, *bad);
  Context context{step, carried, others, own};
  for (std::size_t k = 0; k < std::min(good->backwards.size(), bad->backwards.size()); ++k) {
    context.passes.push_back({good->backwards[k].time, bad->backwards[k].time});
  }
  CallDiff(context, match).run();
  own.of_total |=
      distance_of_norms(std::sqrt(context.squares.good), std::sqrt(context.squares.bad));
  if (good->backwards.size() != bad->backwards.size()) {
    step.unchecked.push_back(fmt::format("the good run has {} backward passes, and the bad one {}",
                                         good->backwards.size(), bad->backwards.size()));
  }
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
