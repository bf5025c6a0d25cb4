// Judges all the outputs of one problem: the op's own, and any gradients.
#pragma once

#include "harness/base/file.h"
#include "harness/verdict/judgement.h"
#include "harness/verdict/reference_device.h"

namespace ulpgate {

class Judge;
struct SharedWork;

struct Judgements {
  std::string output;  ///< that decides the verdict
  std::map<std::string, Judgement> judgements;

  [[nodiscard]] const Judgement& deciding() const { return judgements.at(output); }
  [[nodiscard]] Verdict verdict() const { return deciding().verdict; }
};

class OutputJudges {
 public:
  /// A recipe in the rule is for the op's own output alone. `cache` is as for a Judge. `device` may
  /// be null, and must outlive this.
  OutputJudges(Problem problem, Rule rule, Path cache = {}, ReferenceDevice* device = nullptr);

  /// Each of `outputs`, of which there is at least one, is held to the precision of its own format.
  /// The device can only pass them: whatever else it finds, the CPU judges again and diagnoses.
  Judgements judge(const Tensors& outputs, bool was_filled = false,
                   const EarlierCauses& earlier = no_earlier_causes);
  /// Where the problem and the outputs lie.
  Judgements judge_in_place(const Tensors& outputs, bool was_filled = false,
                            const EarlierCauses& earlier = no_earlier_causes);

  /// Copies of those that lie on the device.
  [[nodiscard]] Tensors on_host(Tensors tensors) const;
  /// It lies on the host once the CPU has judged it.
  [[nodiscard]] const Problem& problem() const { return problem_; }

 private:
  /// `own` has one output as its op, and that one's format as its dtype.
  Judge& judge_for(const Problem& own);
  Judgement judge_one(Problem own, const Op& output, const Tensor& out, bool was_filled,
                      const EarlierCauses& earlier);

  Problem problem_;
  Rule rule_;
  Path cache_;
  ReferenceDevice* device_;
  std::shared_ptr<SharedWork> shared_;
  std::map<std::string, std::shared_ptr<Judge>> judges_;
};

}  // namespace ulpgate
