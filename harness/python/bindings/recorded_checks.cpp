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
  Judgements judge(const Tensors& outputs) override {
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

class RecordedCheck {
 public:
  RecordedCheck(const std::string& name, const Target& target, const Rule& rule,
                const Names& required, const std::string& failures)
      : target_(target) {
    results.is_from_python = true;
    results.rule = rule;
    results.report.devices = {{std::string(target.device()), target.arch, target.gpu_name}};
    kernel_.info.name = name;
    options_.failures = failures;
    std::ranges::transform(required, std::inserter(options_.required, options_.required.end()),
                           property_named);
  }

  /// Returns false, and adds nothing, for an optional case that the reference cannot decide.
  bool add(const std::string& name, bool is_optional, nb::handle launch,
           const nb::object& recorded) {
    const auto text = [&](const char* attribute) {
      return nb::cast<std::string>(recorded.attr(attribute));
    };
    Problem problem;
    Names inputs;
    for (const auto& [input, view] :
         nb::cast<std::vector<std::tuple<std::string, StoredTensor>>>(recorded.attr("reals")())) {
      problem.inputs[inputs.emplace_back(input)] = copy_of(view);
    }
    problem.op = &op_of(text("name"), inputs);
    problem.dtype = dtype_named(text("dtype"));
    kernel_.info.uses_autograd = nb::cast<bool>(recorded.attr("has_gradients"));
    CallableLauncher launcher(target_, launch);
    RecordedReference reference(recorded);
    Checker checker(options_, kernel_, launcher, results.rule, problem, reference);
    results.report.note(checker.check(name, /*is_plain=*/name == "given"));
    CaseResult& result = checker.result;
    if (is_optional && result.judgement && result.judgement->verdict == Verdict::inconclusive) {
      return false;
    }
    result.inputs = text("description");
    result.contract = results.rule.allow;
    result.contract.emplace("its own casts");
    add_each_output(result, nb::cast<Names>(recorded.attr("output_names")));
    return true;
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
  nb::class_<RecordedCheck>(module, "RecordedCheck")
      .def(nb::init<const std::string&, const Target&, const Rule&, const Names&,
                    const std::string&>())
      .def("add", &RecordedCheck::add)
      .def("note",
           [](RecordedCheck& check, const std::string& note) { check.results.report.note(note); })
      .def("leave_unchecked",
           [](RecordedCheck& check, const std::string& what, const std::string& reason) {
             check.results.report.leave_unchecked({what, reason});
           })
      .def_ro("results", &RecordedCheck::results);
}

}  // namespace ulpgate::python
