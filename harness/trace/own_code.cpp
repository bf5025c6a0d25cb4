#include "harness/trace/own_code.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/base/text.h"
#include "harness/trace/step_diff.h"

namespace ulpgate::trace {
namespace {

using Names = std::set<std::string>;

/// The fewest bytes in which it runs one of these nodes, or 0 if it runs none.
int bytes_of(const OwnCode& code, const Names& names) {
  int fewest = 0;
  for (const Call* call : code) {
    for (const auto& [name, bytes] : call->nodes) {
      fewest = names.contains(name) && (fewest == 0 || bytes < fewest) ? bytes : fewest;
    }
  }
  return fewest;
}

double coarsest_unit(const Call& call) {
  double unit = std::max(unit_of(call.precision), unit_of_sums(1));
  for (const Ports* ports : {&call.tensors.inputs, &call.tensors.outputs, &call.tensors.weights}) {
    for (const Port& port : *ports) {
      unit = std::max(unit, unit_of(port.tensor->dtype));
      for (const std::int64_t size : port.tensor->shape) {
        unit = std::max(unit, unit_of_sums(static_cast<double>(size)));
      }
    }
  }
  return unit;
}

/// Its nodes, but for those that only move values.
Names arithmetic_of(const OwnCode& code) {
  static const Names moves = {"View",    "UnsafeView", "Reshape", "ReshapeAlias", "Transpose",
                              "T",       "Permute",    "Clone",   "Expand",       "Unsqueeze",
                              "Squeeze", "Slice",      "Select",  "Split",        "SplitWithSizes",
                              "Cat",     "Stack",      "Alias",   "Unbind",       "AsStrided"};
  Names names;
  for (const Call* call : code) {
    for (const auto& [name, bytes] : call->nodes) {
      if (!moves.contains(name)) {
        names.insert(name);
      }
    }
  }
  return names;
}

std::string only_in(const Names& first, const Names& second) {
  std::vector<std::string> names;
  std::ranges::set_difference(first, second, std::back_inserter(names));
  return join(names);
}

Names modules_of(const std::vector<const Call*>& calls) {
  Names names;
  for (const Call* call : calls) {
    names.insert(call->module);
  }
  return names;
}

}  // namespace

Both<OwnCode> own_code_of(const Match& match) {
  Both<OwnCode> code = match.merged;
  code.good.insert(code.good.begin(), match.calls.good);
  code.bad.insert(code.bad.begin(), match.calls.bad);
  return code;
}

Ports weights_of(const OwnCode& code) {
  Ports weights;
  Names seen;
  for (const Call* call : code) {
    std::ranges::copy_if(call->tensors.weights, std::back_inserter(weights),
                         [&](const Port& port) { return seen.insert(port.name).second; });
  }
  return weights;
}

std::vector<const Summary*> gradients_of(const OwnCode& code, Time pass,
                                         const std::string& weight) {
  std::vector<const Summary*> found;
  for (const Call* call : code) {
    const auto gradients = call->gradients.find(pass);
    if (gradients != call->gradients.end()) {
      found.push_back(find(gradients->second.weights, weight));
    }
  }
  std::erase(found, nullptr);
  return found;
}

Sensitivity sensitivity_of(const Match& match) {
  static const Names kinks = {"Relu",
                              "Threshold",
                              "LeakyRelu",
                              "PreluKernel",
                              "Hardtanh",
                              "Hardswish",
                              "Hardsigmoid",
                              "Clamp",
                              "ClampMin",
                              "ClampMax",
                              "Abs",
                              "Maximum",
                              "Minimum",
                              "Amax",
                              "Amin",
                              "Max",
                              "Min",
                              "MaxPool2DWithIndices",
                              "MaxPool3DWithIndices",
                              "AdaptiveMaxPool2D"};
  static const Names choices = {"Topk", "Sort", "Round", "Floor", "Ceil", "IndexAdd", "IndexPut"};
  const auto [good, bad] = own_code_of(match);
  Sensitivity found;
  for (const OwnCode* code : {&good, &bad}) {
    for (const Call* call : *code) {
      found.unit = std::max(found.unit, coarsest_unit(*call));
    }
    const auto is_matrix = [](const Port& port) { return port.tensor->shape.size() > 1; };
    const auto layers = std::ranges::count_if(weights_of(*code), is_matrix);
    found.layers = std::max(found.layers, static_cast<double>(layers));
    found.has_kinks |= bytes_of(*code, kinks) > 0;
    found.has_choices |= bytes_of(*code, choices) > 0;
    // A compiled module shows no nodes.
    found.has_kinks |= code->front()->is_compiled && found.unit >= unit_of("float16");
  }
  for (const Match& child : match.children) {
    found.unit =
        std::max({found.unit, coarsest_unit(*child.calls.good), coarsest_unit(*child.calls.bad)});
  }
  // The good run's own casts are the contract, whatever the dtypes around them.
  if (found.unit < unit_of("float16") && bytes_of(good, {"ToCopy"}) == 2) {
    found.unit = unit_of("bfloat16");
  }
  const Ports& inputs = match.calls.bad->tensors.inputs;
  if (!inputs.empty() && !inputs[0].tensor->shape.empty() && inputs[0].tensor->elements > 0) {
    const Summary& first = *inputs[0].tensor;
    found.elements = first.elements;
    found.rows = first.elements / (first.is_real() ? static_cast<double>(first.shape.back()) : 1);
  }
  return found;
}

bool has_lost_upcast(const Match& match) {
  static const Names roots = {"Rsqrt", "Sqrt", "Std"};
  static const Names fused = {"NativeLayerNorm", "FusedRmsNorm", "NativeGroupNorm"};
  const auto [good, bad] = own_code_of(match);
  const Ports& inputs = match.calls.good->tensors.inputs;
  const bool was_narrow = !inputs.empty() && unit_of(inputs[0].tensor->dtype) >= unit_of("float16");
  return was_narrow && bytes_of(bad, roots) == 2 &&
         (bytes_of(good, roots) > 2 || (bytes_of(good, roots) == 0 && bytes_of(good, fused) > 0));
}

bool has_other_epsilon(const Match& match) {
  static const Names names = {"eps", "epsilon", "variance_epsilon"};
  const auto epsilon_of = [](const Call* call) {
    const auto found = std::ranges::find_if(
        call->settings, [](const auto& each) { return names.contains(each.first); });
    return found == call->settings.end() ? NAN : found->second;
  };
  const Both<double> epsilons{epsilon_of(match.calls.good), epsilon_of(match.calls.bad)};
  return std::abs(epsilons.bad - epsilons.good) > epsilons.good / 100;
}

std::vector<std::string> changed_settings(const Settings& good, const Settings& bad) {
  std::vector<std::string> changes;
  for (const auto& [name, value] : bad) {
    if (const auto before = good.find(name); before != good.end() && before->second != value) {
      changes.push_back(
          fmt::format("its {} is {:.8g}, and was {:.8g}", name, value, before->second));
    }
  }
  return changes;
}

std::vector<std::string> changes_in(const Match& match) {
  const auto [good, bad] = match.calls;
  std::vector<std::string> changes = changed_settings(good->settings, bad->settings);
  const auto add = [&](const std::string& start, const std::string& names) {
    if (!names.empty()) {
      changes.push_back(start + names);
    }
  };
  add("its class was ", good->class_name == bad->class_name ? "" : good->class_name);
  const Both<Names> modules{modules_of(match.merged.good), modules_of(match.merged.bad)};
  add("it now calls ", only_in(modules.bad, modules.good));
  add("it no longer calls ", only_in(modules.good, modules.bad));
  const Both<OwnCode> code = own_code_of(match);
  const Both<Names> nodes{arithmetic_of(code.good), arithmetic_of(code.bad)};
  add("its graph has gained ", only_in(nodes.bad, nodes.good));
  add("its graph has lost ", only_in(nodes.good, nodes.bad));
  return changes;
}

}  // namespace ulpgate::trace
