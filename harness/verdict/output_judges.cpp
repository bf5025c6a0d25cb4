#include "harness/verdict/output_judges.h"

#include "harness/verdict/judge.h"
#include "reference/cases/backward.h"

namespace ulpgate {

OutputJudges::OutputJudges(Problem problem, Rule rule, Path cache, ReferenceDevice* device)
    : problem_(std::move(problem)),
      rule_(std::move(rule)),
      cache_(std::move(cache)),
      device_(device),
      shared_(std::make_shared<SharedWork>()) {}

Judge& OutputJudges::judge_for(const Op& output, Format format) {
  Problem problem = problem_;
  problem.op = &output;
  problem.dtype = format;
  Rule rule = rule_;
  if (&output != problem_.op) {
    rule.recipe.clear();
  }
  std::shared_ptr<Judge>& judge = judges_[{output.output, format}];
  if (!judge) {
    judge = std::make_shared<Judge>(problem, rule, cache_, shared_);
  }
  return *judge;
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
  Judgements judged;
  std::vector<std::string> names;
  bool has_clear_gradient = false;
  for (const Op* op : problem_.op->outputs()) {
    if (const auto out = outputs.find(op->output); out != outputs.end()) {
      // A wrong forward pass explains wrong gradients.
      const auto forward = judged.judgements.find(problem_.op->output);
      const bool is_explained =
          forward != judged.judgements.end() && forward->second.verdict == Verdict::fail;
      const Judgement& judgement = judged.judgements[op->output] =
          judge_for(*op, out->second.format())
              .judge(out->second, was_filled, is_explained ? EarlierCauses() : earlier);
      has_clear_gradient =
          has_clear_gradient || (op != problem_.op && judgement.doubt == Doubt::none);
      names.push_back(op->output);
    }
  }
  // One gradient often cancels to nothing where the others do not, and that of a sum of
  // probabilities always does. It is still held to its budget.
  const auto spacing = problem_.spacings.find(grad_out);
  const bool may_vanish =
      has_clear_gradient || (spacing != problem_.spacings.end() && is_broadcast(spacing->second));
  for (auto& [name, judgement] : judged.judgements) {
    if (may_vanish && name != problem_.op->output && judgement.doubt == Doubt::below_noise) {
      judgement.verdict = Verdict::pass;
    }
  }
  judged.output = std::ranges::max(names, std::less(), [&](const std::string& name) {
    const Judgement& judgement = judged.judgements.at(name);
    const bool has_failed = judgement.verdict == Verdict::fail;
    return std::tuple(judgement.verdict, has_failed && name == problem_.op->output,
                      has_failed && !judgement.causes.empty(), judgement.budget.used());
  });
  return judged;
}

}  // namespace ulpgate
