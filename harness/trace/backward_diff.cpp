// The gradients that a call gives to the calls within it, and to its inputs.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "harness/trace/call_diff.h"

namespace ulpgate::trace {
namespace {

/// Below this, fp16's errors are no longer relative.
constexpr double fp16_min_normal = 0x1p-14;

const Boundary& gradients_in(const Call& call, Time pass) {
  static const Boundary none;
  const auto found = call.gradients.find(pass);
  return found == call.gradients.end() ? none : found->second;
}

using Side = Ports Boundary::*;

/// The gradients of each pair of its inputs or outputs. Null stands for none.
std::vector<Both<Port>> gradients(const Match& match, Side side, const Both<Time>& pass) {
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
    // Nor is it this call's doing if a tensor needs none.
    const auto needs_none = [&](const Call& call, const Port& port) {
      const auto& names = side == &Boundary::inputs ? call.constant_inputs : call.constant_outputs;
      return port.tensor == nullptr && names.contains(port.name);
    };
    return missing == 2 || needs_none(*good, ports.good) || needs_none(*bad, ports.bad) ||
           (missing == 0 && !are_comparable(*ports.good.tensor, *ports.bad.tensor)) ||
           (missing == 1 && (is_handed_on(*good) || is_handed_on(*bad)));
  });
  return pairs;
}

double largest_norm(const std::vector<Both<Port>>& pairs) {
  double largest = 0;
  for (const auto& [good, bad] : pairs) {
    for (const Summary* each : {good.tensor, bad.tensor}) {
      largest = std::max(largest, each == nullptr ? 0 : each->norm());
    }
  }
  return largest;
}

}  // namespace

void CallDiff::take_gradients(const std::vector<Both<Port>>& pairs) {
  for (const auto& [good, bad] : pairs) {
    take(good.tensor, bad.tensor);
  }
  has_fp16_ |= std::ranges::any_of(pairs, [](const Both<Port>& each) {
    return each.bad.tensor != nullptr && each.bad.tensor->dtype == "float16";
  });
  largest_gradient_ = std::max(largest_gradient_, largest_norm(pairs));
}

Deviation& CallDiff::give_gradient(Moment time, const std::string& of, const Summary* good,
                                   const Summary* bad, double min_norm) {
  if (bad != nullptr && has_fp16_) {
    min_norm = std::max(min_norm, fp16_min_normal / loss_scale_ * std::sqrt(bad->elements));
  }
  Deviation& added = add(time, "the gradient of " + of, distance(good, bad, min_norm));
  if (added.origin == Origin::fault && (good == nullptr || bad == nullptr)) {
    added.causes.insert(added.causes.begin(), bad == nullptr ? "it now gives no such gradient"
                                                             : "it gave no such gradient before");
  }
  return added;
}

void CallDiff::backward(const Both<Time>& pass) {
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

void CallDiff::blame_checkpoint(std::size_t start) {
  Deviation worst;
  for (Deviation& each : std::span(context_.step.differences).subspan(start)) {
    if (each.phase == Phase::backward) {
      worst = each.excess.ratio() > 1 && each.distance.whole > worst.distance.whole ? each : worst;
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

}  // namespace ulpgate::trace
