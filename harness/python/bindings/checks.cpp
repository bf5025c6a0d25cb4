#include <algorithm>

#include "harness/base/text.h"
#include "harness/check/callable.h"
#include "harness/check/files/problem_file.h"
#include "harness/python/bindings/callable_launcher.h"
#include "harness/verdict/budget/exact_outputs.h"

namespace ulpgate::python {
namespace {

using namespace nb::literals;

Rule make_rule(std::optional<double> ulp, const std::string& recipe, const Names& allow,
               const Names& forbid) {
  return {ulp, recipe, {allow.begin(), allow.end()}, {forbid.begin(), forbid.end()}};
}

Target make_target(const std::string& device, const std::string& arch, const std::string& gpu,
                   int ordinal) {
  return {.simulated = device == "sim",
          .arch = arch,
          .gpu_name = gpu,
          .ordinal = ordinal,
          .other_device = device};
}

using Texts = std::map<std::string, std::string>;

CallableCheck make_plan(const std::string& op, const std::string& name, const Rule& rule,
                        const Texts& attributes, const std::optional<std::string>& failures,
                        const std::string& cache) {
  CallableCheck check;
  check.kernel.op = op_named(op).name;
  check.kernel.name = name;
  check.kernel.dtypes = {suite_dtypes.begin(), suite_dtypes.end()};
  check.request.rule = rule;
  check.request.suite.settings = {attributes.begin(), attributes.end()};
  check.checks.failures = failures;
  check.checks.budget_cache = cache;
  return check;
}

void choose(CallableCheck& check, const Names& dtypes, const Names& cases,
            const std::vector<std::map<std::string, Index>>& shapes, std::uint64_t seed,
            bool backward) {
  check.request.suite.backward = backward;
  check.request.suite.names_ops = true;
  std::ranges::transform(dtypes, std::back_inserter(check.request.dtypes), dtype_named);
  check.request.suite.cases = cases;
  check.request.suite.seed = seed;
  for (const auto& shape : shapes) {
    check.shapes.emplace_back(shape.begin(), shape.end());
  }
}

void declare(CallableCheck& check, const Names& features,
             const std::map<std::string, std::tuple<Index, Index, Index>>& limits,
             const Names& required) {
  check.kernel.features = features;
  check.kernel.uses_autograd = check.kernel.declares(backward_feature);
  for (const auto& [dimension, limit] : limits) {
    const auto [least, most, multiple_of] = limit;
    check.kernel.limits.push_back({dimension, least, most, multiple_of});
  }
  std::ranges::transform(
      required, std::inserter(check.checks.required, check.checks.required.end()), property_named);
}

Results run(const CallableCheck& check, const Target& target, nb::handle launch) {
  CallableLauncher launcher(target, launch);
  return check_callable(check, launcher);
}

Results judge(const CallableCheck& check, const Target& target,
              const std::map<std::string, StoredTensor>& tensors, ReferenceDevice* device) {
  return judge_tensors(check, {"the arguments", {tensors.begin(), tensors.end()}, {}}, target,
                       device);
}

/// Each output of the forward pass.
nb::list reference(const std::string& name, const std::map<std::string, StoredTensor>& tensors,
                   const Texts& attributes) {
  const Op& op = op_named(name);
  const Settings settings(attributes.begin(), attributes.end());
  require_attributes(settings, {&op});
  Problem problem;
  std::map<std::string, Array> exact;
  {
    const nb::gil_scoped_release released;
    problem = read_problem({"the arguments", {tensors.begin(), tensors.end()}, {}}, op, settings);
    Features forward = problem.op->features;
    forward.erase(backward_feature);
    problem.op = find_form(op, forward, problem.attributes);
    exact = exact_outputs(problem);
  }
  nb::list results;
  for (const Op* output : problem.op->outputs()) {
    auto result = std::make_unique<Array>(exact.at(output->output));
    double* values = result->data();
    const nb::capsule owner(result.release(),
                            [](void* held) noexcept { delete static_cast<Array*>(held); });
    const Shape shape = op.is_elementwise ? tensors.at(op.inputs.front().name).shape
                                          : shape_of(output->output_dimensions, problem.sizes);
    const std::vector<std::size_t> sizes(shape.begin(), shape.end());
    results.append(nb::ndarray<nb::numpy, double>(values, sizes.size(), sizes.data(), owner));
  }
  return results;
}

/// Of any form's forward pass, in the order in which a kernel returns them.
Names outputs_of(const std::string& op) {
  return in_any_form(op_named(op), [](const Op& form) {
    Names names = {form.output};
    std::ranges::transform(form.others, std::back_inserter(names), &Op::output);
    return names;
  });
}

Names inputs_of(const std::string& op) {
  Names names;
  std::ranges::transform(op_named(op).inputs, std::back_inserter(names), &Input::name);
  return names;
}

/// All that any form of the op takes or gives.
Names tensors_of(const std::string& op) {
  return in_any_form(op_named(op), [](const Op& form) {
    Names names;
    std::ranges::transform(form.inputs, std::back_inserter(names), &Input::name);
    std::ranges::transform(form.outputs(), std::back_inserter(names), &Op::output);
    return names;
  });
}

}  // namespace

void bind_checks(nb::module_& module) {
  nb::class_<Rule>(module, "Rule")
      .def(nb::new_(&make_rule), "ulp"_a.none(), "recipe"_a, "allow"_a, "forbid"_a);
  nb::class_<Target>(module, "Target")
      .def(nb::new_(&make_target), "device"_a, "arch"_a, "gpu"_a, "ordinal"_a = 0);
  nb::class_<CallableCheck>(module, "Plan")
      .def(nb::new_(&make_plan), "op"_a, "name"_a, "rule"_a, "attributes"_a, "failures"_a.none(),
           "cache"_a)
      .def("choose", &choose, "dtypes"_a, "cases"_a, "shapes"_a, "seed"_a, "backward"_a)
      .def("declare", &declare, "features"_a, "limits"_a, "required"_a)
      .def("cases", &planned_cases)
      .def("run", &run, "target"_a, "launch"_a, WithoutGil())
      .def("judge", &judge, "target"_a, "tensors"_a, "device"_a.none(), WithoutGil());
  module.def("reference", &reference);
  module.def("inputs_of", &inputs_of);
  module.def("outputs_of", [](const std::string& op) { return outputs_of(op); });
  module.def("tensors_of", &tensors_of);
  module.def("dimensions_of", [](const std::string& op) { return dimensions_of(op_named(op)); });
  module.def("file_name_part", [](const std::string& text) { return file_name_part(text); });
}

}  // namespace ulpgate::python
