#include "harness/verdict/output_judges.h"

#include "reference/cases/backward.h"

namespace ulpgate {

Judge& OutputJudges::judge_for(const Op& output, Format format) {
  Problem problem = problem_;
  problem.op = &output;
  problem.dtype = format;
  Rule rule = rule_;
  if (&output != problem_.op) {
    rule.recipe.clear();
  }
  return judges_.try_emplace({output.output, format}, problem, rule, cache_).first->second;
}

Judgements OutputJudges::judge(const Tensors& outputs, bool was_filled) {
  Judgements judged;
  std::vector<std::string> names;
  bool has_clear_gradient = false;
  for (const Op* op : problem_.op->outputs()) {
    if (const auto out = outputs.find(op->output); out != outputs.end()) {
      const Judgement& judgement = judged.judgements[op->output] =
          judge_for(*op, out->second.format()).judge(out->second, was_filled);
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
  // A wrong forward pass explains wrong gradients.
  judged.output = std::ranges::max(names, std::less(), [&](const std::string& name) {
    const Judgement& judgement = judged.judgements.at(name);
    const bool has_failed = judgement.verdict == Verdict::fail;
    return std::tuple(judgement.verdict, has_failed && name == problem_.op->output,
                      has_failed && !judgement.causes.empty(), judgement.budget.used());
  });
  return judged;
}

}  // namespace ulpgate
