// A kernel against a recorded PyTorch function. ulpgate/_reference/check.py gives the cases.
#include <algorithm>

#include "harness/base/error.h"
#include "harness/check/names.h"
#include "harness/check/run/checker.h"
#include "harness/python/bindings/callable_launcher.h"

namespace ulpgate::python {
namespace {

/// The core's side of ulpgate/_reference/recorded.py. It is used with the GIL held.
class RecordedReference final : public Reference {
 public:
  explicit RecordedReference(nb::object recorded) : recorded_(std::move(recorded)) {}

  [[nodiscard]] std::unique_ptr<Reference> on(const Problem& problem) const override {
    return std::make_unique<RecordedReference>(recorded_.attr("on")(bits_by_name(problem.inputs)));
  }
  Judgements judge(const Tensors& outputs, const EarlierCauses& /*earlier*/) override {
    Judgements judged{"", nb::cast<std::map<std::string, Judgement>>(
                              recorded_.attr("judge")(bits_by_name(outputs)))};
    judged.output = std::ranges::max_element(judged.judgements, {}, [](const auto& each) {
                      const Judgement& judgement = each.second;
                      return std::tuple(judgement.verdict, judgement.budget.used(),
                                        judgement.accuracy.elements);
                    })->first;
    return judged;
  }
  bool is_finite() override { return nb::cast<bool>(recorded_.attr("is_finite")()); }
  Path save(const Path& stem, const Tensors& outputs, const Metadata& /*labels*/) override {
    Path file = stem.string() + ".pt";
    if (const auto error =
            nb::cast<std::string>(recorded_.attr("save")(file.string(), bits_by_name(outputs)));
        !error.empty()) {
      throw Error(error);
    }
    return file;
  }

 private:
  nb::object recorded_;
};

/// It has a name and inputs, and no formula. Results point to it for as long as they live.
const Op& op_of(const std::string& name, const Names& inputs) {
  static std::map<std::pair<std::string, Names>, Op> ops;
  const auto [known, is_new] = ops.try_emplace({name, inputs});
  Op& op = known->second;
  op.name = name;
  for (const std::string& input : is_new ? inputs : Names()) {
    op.inputs.push_back({input, {}, Role::per_row});
  }
  return op;
}

Problem problem_of(const nb::object& recorded) {
  Problem problem;
  Names inputs;
  for (const auto& [input, view] :
       nb::cast<std::vector<std::tuple<std::string, StoredTensor>>>(recorded.attr("reals")())) {
    problem.inputs[inputs.emplace_back(input)] = copy_of(view);
  }
  problem.op = &op_of(nb::cast<std::string>(recorded.attr("name")), inputs);
  problem.dtype = dtype_named(nb::cast<std::string>(recorded.attr("dtype")));
  return problem;
}

/// One case that has run. The caller may add to it, and then keeps it or drops it.
struct Trial {
  CaseResult result;
  Tensors outputs;
};

/// Each cause is a text, and the point that would allow it.
void explain(Trial& trial, const std::vector<std::tuple<std::string, std::string>>& causes) {
  const auto own = trial.result.outputs.find(trial.result.output);
  for (const auto& [text, point] : causes) {
    const Cause cause{point.empty() ? "mistake" : point, text, point};
    if (trial.result.judgement) {
      trial.result.judgement->causes.push_back(cause);
    }
    if (own != trial.result.outputs.end()) {
      own->second.causes.push_back(cause);
    }
  }
}

class RecordedCheck {
 public:
  RecordedCheck(const std::string& name, const Target& target, const Rule& rule,
                const Names& required)
      : target_(target) {
    results.is_from_python = true;
    results.rule = rule;
    results.report.devices = {{std::string(target.device()), target.arch, target.gpu_name}};
    kernel_.info.name = name;
    options_.failures.reset();
    std::ranges::transform(required, std::inserter(options_.required, options_.required.end()),
                           property_named);
  }

  Trial run(const std::string& name, nb::handle launch, const nb::object& recorded) {
    const Problem problem = problem_of(recorded);
    kernel_.info.uses_autograd = nb::cast<bool>(recorded.attr("has_gradients"));
    CallableLauncher launcher(target_, launch);
    RecordedReference reference(recorded);
    Checker checker(options_, kernel_, launcher, results.rule, problem, reference);
    checker.check(name, /*is_plain=*/name == "given");
    return {checker.result, checker.outputs};
  }

  /// For outputs that were saved: no kernel runs.
  Trial judge(const std::string& name, const nb::object& recorded,
              const std::map<std::string, StoredTensor>& saved) {
    const Problem problem = problem_of(recorded);
    RecordedReference reference(recorded);
    Trial trial{start_result(problem, results.rule), {}};
    trial.result.kernel = kernel_.info.name;
    trial.result.device = target_.device();
    trial.result.arch = target_.arch;
    trial.result.name = name;
    for (const auto& [output, view] : saved) {
      trial.outputs[output] = copy_of(view);
    }
    trial.result.take(reference.judge(trial.outputs, {}));
    return trial;
  }

  /// Saves `smaller`, which fails as `trial` does, as its failure. `command` takes the file.
  void save(Trial& trial, const Trial& smaller, const nb::object& recorded,
            const std::string& folder, const Command& command) {
    RecordedReference reference(recorded);
    results.report.note(save_failure(folder, reference, smaller.outputs, {}, {}, trial.result));
    if (SavedFailure& saved = trial.result.saved; !saved.file.empty() && !command.empty()) {
      saved.replay = command;
      saved.replay.push_back(saved.file.string().starts_with('-') ? "." / saved.file : saved.file);
    }
  }

  void keep(Trial& trial, const std::string& inputs, const Names& contract, const Names& outputs) {
    trial.result.inputs = inputs;
    trial.result.contract = {contract.begin(), contract.end()};
    add_each_output(trial.result, outputs);
  }

  void leave_untested(const std::string& kind, const std::string& detail) {
    const Untested untested{kernel_.info.name, kind, detail};
    if (std::ranges::count(results.report.untested, untested) == 0) {
      results.report.untested.push_back(untested);
    }
  }

  Results results;

 private:
  /// Reports have a case for each output that has figures or a fault.
  void add_each_output(const CaseResult& whole, const Names& names) {
    if (whole.outputs.empty()) {
      results.cases.push_back(whole);
    }
    for (const std::string& name : names) {
      const auto own = whole.outputs.find(name);
      if (own == whole.outputs.end() || (own->second.accuracy.elements == 0 &&
                                         own->second.reason.empty() && name != whole.output)) {
        continue;
      }
      CaseResult& result = results.cases.emplace_back(whole);
      result.name += "." + name;
      result.output = name;
      result.judgement = own->second;
      result.outputs.clear();
      if (name != whole.output) {
        result.objections.clear();
        result.annotation = {};
      }
      if (result.verdict() != Verdict::fail) {
        result.saved = {};
      }
    }
  }

  Target target_;
  Kernel kernel_;
  CheckOptions options_;
};

}  // namespace

void bind_recorded_checks(nb::module_& module) {
  nb::class_<Trial>(module, "Trial")
      .def_prop_ro("verdict", [](const Trial& trial) { return trial.result.verdict(); })
      .def_prop_ro("judgement", [](const Trial& trial) { return trial.result.judgement; })
      .def_prop_ro("failure", [](const Trial& trial) { return trial.result.failure; })
      .def_prop_ro("output", [](const Trial& trial) { return trial.result.output; })
      .def_prop_ro("outputs", [](const Trial& trial) { return bits_by_name(trial.outputs); })
      .def_prop_ro("has_objection",
                   [](const Trial& trial) { return !trial.result.objections.empty(); })
      .def("drop_outputs", [](Trial& trial) { trial.outputs.clear(); })
      .def("explain", &explain)
      .def("remark",
           [](Trial& trial, const std::string& label, const std::string& text) {
             trial.result.annotation.lines.emplace_back(label, text);
           })
      .def("record", [](Trial& trial, const std::string& property,
                        bool holds) { trial.result.properties[property_named(property)] = holds; })
      .def("fail", [](Trial& trial, const std::string& why) {
        trial.result.objections.push_back({Verdict::fail, why});
      });
  nb::class_<RecordedCheck>(module, "RecordedCheck")
      .def(nb::init<const std::string&, const Target&, const Rule&, const Names&>())
      .def("run", &RecordedCheck::run)
      .def("judge", &RecordedCheck::judge)
      .def("save", &RecordedCheck::save)
      .def("keep", &RecordedCheck::keep)
      .def("note",
           [](RecordedCheck& check, const std::string& note) { check.results.report.note(note); })
      .def("leave_untested", &RecordedCheck::leave_untested)
      .def("leave_unchecked",
           [](RecordedCheck& check, const std::string& what, const std::string& reason) {
             const Omission omission{what, reason};
             if (std::ranges::count(check.results.report.coverage.unchecked, omission) == 0) {
               check.results.report.leave_unchecked(omission);
             }
           })
      .def_ro("results", &RecordedCheck::results);
}

}  // namespace ulpgate::python
