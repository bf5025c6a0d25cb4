#include "harness/verdict/output_judges.h"

#include "harness/base/hash.h"
#include "harness/verdict/budget/exact_outputs.h"
#include "harness/verdict/judge.h"
#include "harness/verdict/problem/crop.h"
#include "harness/verdict/rules/choice.h"
#include "reference/cases/backward.h"

namespace ulpgate {

OutputJudges::OutputJudges(Problem problem, Rule rule, Path cache, ReferenceDevice* device)
    : problem_(std::move(problem)),
      rule_(std::move(rule)),
      cache_(std::move(cache)),
      device_(device),
      shared_(std::make_shared<SharedWork>()) {}

Judge& OutputJudges::judge_for(const Problem& own) {
  Rule rule = rule_;
  if (own.op != problem_.op) {
    rule.recipe.clear();
  }
  std::string key = own.op->output + " " + std::string(name_of(own.dtype));
  for (const Input& choice : own.op->choices) {
    key += " " + hash_of(own.inputs.at(choice.name).bytes());
  }
  std::shared_ptr<Judge>& judge = judges_[key];
  if (!judge) {
    judge = std::make_shared<Judge>(own, rule, cache_, shared_);
  }
  return *judge;
}

Judgement OutputJudges::judge_one(Problem own, const Op& output, const Tensor& out, bool was_filled,
                                  const EarlierCauses& earlier) {
  own.op = &output;
  if (output.misfit) {
    return judge_choice(own, contract_of(rule_, output), was_filled, earlier != nullptr);
  }
  own.dtype = out.format();
  const Shape whole = shape_of(output.output_dimensions, problem_.sizes);
  const Shape used = shape_of(output.output_dimensions, own.sizes);
  return judge_for(own).judge(
      used == whole ? out : cropped(out.reshaped(whole), used, /*keeps_last=*/false), was_filled,
      earlier);
}

Tensors OutputJudges::on_host(Tensors tensors) const {
  if (std::ranges::any_of(tensors,
                          [](const auto& each) { return each.second.backend() != nullptr; })) {
    device_->use([&](Backend& /*backend*/) { tensors = tensors_on(nullptr, tensors); });
  }
  return tensors;
}

Judgements OutputJudges::judge(const Tensors& outputs, bool was_filled,
                               const EarlierCauses& earlier) {
  std::optional<Judgements> judged;
  std::string note;
  if (device_ != nullptr && judges_.empty() && device_->suits(problem_)) {
    try {
      device_->use([&](Backend& backend) {
        Problem there = problem_;
        there.inputs = tensors_on(&backend, problem_.inputs);
        judged = OutputJudges(there, rule_).judge_in_place(tensors_on(&backend, outputs));
      });
    } catch (const BackendError& error) {
      note = "The reference ran on the CPU, since " + device_->name() +
             " could not be used: " + error.what() + ".";
    }
  }
  const bool has_passed = judged && judged->verdict() == Verdict::pass;
  if (!has_passed) {
    problem_.inputs = on_host(problem_.inputs);
    judged = judge_in_place(on_host(outputs), was_filled, earlier);
  }
  for (auto& [name, judgement] : judged->judgements) {
    judgement.reference_device = has_passed ? device_->name() : "cpu";
    judgement.reference_note = note;
  }
  return *judged;
}

Judgements OutputJudges::judge_in_place(const Tensors& outputs, bool was_filled,
                                        const EarlierCauses& earlier) {
  const Sizes used = used_sizes(problem_);
  const Problem problem = with_choices(
      used == problem_.sizes ? problem_ : cropped(problem_, used).value_or(problem_), outputs);
  const auto is_gradient = [&](const std::string& name) {
    return std::ranges::count(problem.op->gradients, name, &Op::output) > 0;
  };
  Judgements judged;
  std::vector<std::string> names;
  std::string first_failure;  // of the forward pass, which explains all later ones
  bool has_clear_gradient = false;
  for (const Op* op : in_order_of_need(*problem.op)) {
    if (const auto out = outputs.find(op->output); out != outputs.end()) {
      const Judgement& judgement = judged.judgements[op->output] = judge_one(
          problem, *op, out->second, was_filled, first_failure.empty() ? earlier : EarlierCauses());
      if (is_gradient(op->output)) {
        has_clear_gradient = has_clear_gradient || judgement.doubt == Doubt::none;
      } else if (first_failure.empty() && judgement.verdict == Verdict::fail) {
        first_failure = op->output;
      }
      names.push_back(op->output);
    }
  }
  // One gradient often cancels to nothing where the others do not, and that of a sum of
  // probabilities always does. It is still held to its budget.
  const auto spacing = problem_.spacings.find(grad_out);
  const bool may_vanish =
      has_clear_gradient || (spacing != problem_.spacings.end() && is_broadcast(spacing->second));
  for (auto& [name, judgement] : judged.judgements) {
    if (may_vanish && is_gradient(name) && judgement.doubt == Doubt::below_noise) {
      judgement.verdict = Verdict::pass;
    }
  }
  judged.output = std::ranges::max(names, std::less(), [&](const std::string& name) {
    const Judgement& judgement = judged.judgements.at(name);
    const bool has_failed = judgement.verdict == Verdict::fail;
    return std::tuple(judgement.verdict, name == first_failure,
                      has_failed && !judgement.causes.empty(), judgement.budget.used());
  });
  return judged;
}

}  // namespace ulpgate
