// Judges all the outputs of one problem: the op's own, and any gradients.
#pragma once

#include "harness/verdict/judge.h"

namespace ulpgate {

struct Judgements {
  std::string output;  ///< that decides the verdict
  std::map<std::string, Judgement> judgements;

  [[nodiscard]] const Judgement& deciding() const { return judgements.at(output); }
  [[nodiscard]] Verdict verdict() const { return deciding().verdict; }
};

class OutputJudges {
 public:
  /// A recipe in the rule is for the op's own output alone. `cache` is as for a Judge.
  OutputJudges(Problem problem, Rule rule, Path cache = {})
      : problem_(std::move(problem)), rule_(std::move(rule)), cache_(std::move(cache)) {}

  /// Each of `outputs`, of which there is at least one, is held to the precision of its own format.
  Judgements judge(const Tensors& outputs, bool was_filled = false);

  /// The fp64 result of an output that has been judged.
  [[nodiscard]] const Array& reference(const std::string& output, Format format) const {
    return judges_.at({output, format}).reference();
  }

 private:
  Judge& judge_for(const Op& output, Format format);

  Problem problem_;
  Rule rule_;
  Path cache_;
  std::map<std::pair<std::string, Format>, Judge> judges_;
};

}  // namespace ulpgate
