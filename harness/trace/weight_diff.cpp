// A call's weights, and the gradients that it gives them.
#include <algorithm>
#include <array>
#include <cmath>

#include "harness/trace/call_diff.h"

namespace ulpgate::trace {
namespace {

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

/// The distance of a weight that has been updated, in terms of what it does to the call's output.
Distance as_it_acts(const Call& call, const Summary& good, const Port& bad) {
  const auto& [inputs, outputs, weights] = call.tensors;
  // A bias that starts at zero has large relative differences, and adds little.
  const bool is_bias = bad.name.ends_with("bias") && weights.size() <= 2 && !outputs.empty();
  const double min_norm = is_bias ? outputs[0].tensor->rms * std::sqrt(good.elements) / 2 : 0;
  Distance found = distance(&good, bad.tensor, min_norm);
  // All of a table's difference may lie in the rows that are looked up.
  const auto is_whole = [](const Port& port) { return port.tensor->dtype.starts_with("int"); };
  if (good.shape.size() > 1 && std::ranges::any_of(inputs, is_whole)) {
    found.whole *= std::sqrt(static_cast<double>(good.shape[0]));
  }
  return found;
}

/// PyTorch's own kernels may sum these weights' gradients over the rows in 16 bits.
double gain_of_narrow_sum(const Call& call, double unit) {
  const auto is_known = [&](const char* node) { return call.nodes.contains(node); };
  const Ports& outputs = call.tensors.outputs;
  if (unit < unit_of("float16") || outputs.empty() || outputs[0].tensor->shape.empty() ||
      std::ranges::none_of(std::array{"NativeLayerNorm", "Embedding"}, is_known)) {
    return 1;
  }
  const double rows = outputs[0].tensor->elements / static_cast<double>(std::max<std::int64_t>(
                                                        outputs[0].tensor->shape.back(), 1));
  return std::max(std::sqrt(rows) / 2, 1.0);
}

}  // namespace

void CallDiff::compare_weights(Moment time) {
  const Both<Ports> all{weights_of(code_.good), weights_of(code_.bad)};
  weights_ = pair_weights(all.good, all.bad);
  Carried& carried = context_.carried;
  for (const auto& [good, bad] : weights_) {
    const auto [history, is_new] = carried.weights.try_emplace(bad.name, WeightHistory{good.name});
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
    take(is_new ? found : as_it_acts(*match_.calls.bad, *good.tensor, bad));
    carried.of_weights |= found;
  }
  const auto leftover = [&](Ports ports, Port Both<Port>::* side) {
    std::erase_if(ports, [&](const Port& port) {
      return std::ranges::any_of(weights_,
                                 [&](const auto& each) { return (each.*side).name == port.name; });
    });
    return ports;
  };
  fused_ = {leftover(all.good, &Both<Port>::good), leftover(all.bad, &Both<Port>::bad)};
  compare_fused_weights(time);
}

void CallDiff::compare_fused_weights(Moment time) {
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

void CallDiff::add_first_weight(Moment time, const std::string& name, const Distance& found) {
  Deviation& added = add(time, name, found);
  // One that is first used in a later step may have been updated since.
  const double drift = context_.carried.of_outputs.differs ? context_.carried.of_weights.whole : 0;
  added.excess = {found.whole, std::max(sensitivity_.unit, 0x1p-22) + 4 * drift, false};
  added.origin = added.excess.ratio() > 1 ? Origin::weights : Origin::rounding;
  added.causes.clear();
}

void CallDiff::give_weights(Moment time, const Both<Time>& pass) {
  Both<double> of_fused;
  const auto note = [&](const std::string& weight, const Distance& found, const Deviation& added) {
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
      const double unit = sensitivity_.unit;
      sensitivity_.unit *= std::max(gain_of_narrow_sum(*match_.calls.good, unit),
                                    gain_of_narrow_sum(*match_.calls.bad, unit));
      const Deviation& added = give_gradient(time, bad.name, first.get(), second.get(), min_norm);
      sensitivity_.unit = unit;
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

}  // namespace ulpgate::trace
