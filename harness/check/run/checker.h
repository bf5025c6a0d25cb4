// One kernel on one device, tried on a problem with every guard.
#pragma once

#include "harness/check/plan/plan.h"

namespace ulpgate {

/// The sizes of the least part of a batch that the kernel can run alone. Nothing if that is all
/// of it.
std::optional<Sizes> sizes_alone(const Op& op, const Sizes& sizes, const KernelInfo& kernel);

/// How much differs in all the tensors of `a`, which `b` has too.
Difference difference(const Tensors& a, const Tensors& b);

/// Why batch invariance cannot be required of a kernel.
inline constexpr const char* no_batch = "no case has a batch of which a part could run alone";

class Trial {
 public:
  /// All but the rule must outlive this.
  Trial(const CheckRequest& request, const Kernel& kernel, Launcher& device, Rule rule)
      : request_(request), kernel_(kernel), device_(device), rule_(std::move(rule)) {}

  struct Outcome {
    CaseResult result;
    Tensors outputs;  ///< none if the kernel gave none
    bool has_hung = false;
  };

  /// A kernel that passes runs again, then after a call with other values, and then on a part of
  /// its batch.
  [[nodiscard]] Outcome run(const Problem& problem, OutputJudges& judges) const;

  /// Records whether a NaN or an infinity in each input reaches an output: on the op's plain case,
  /// or on any if that is required.
  void try_non_finite_inputs(const Problem& problem, bool is_plain, Outcome& outcome) const;

  /// Records whether a second backward pass over one graph is right, on the same cases.
  void try_backward_twice(const Problem& problem, bool is_plain, OutputJudges& judges,
                          Outcome& outcome) const;

  /// Shrinks a failure and saves it, and puts the file and the command that replays it in the
  /// result. Returns a note if it could not: the verdict stands without its file.
  std::string save(const Problem& problem, Outcome& failed) const;

 private:
  /// The smallest corner of the problem that is found to fail in the same way, and its outcome.
  [[nodiscard]] std::pair<Problem, Outcome> shrink(Problem problem, Outcome failed) const;
  [[nodiscard]] Command rerun_flags() const;
  [[nodiscard]] RunKernel request_for(const Problem& problem) const;
  [[nodiscard]] Reply launch(const RunKernel& run, const Problem& problem) const;
  [[nodiscard]] bool passes(const RunKernel& run, const Problem& problem, OutputJudges& judges) const;
  void measure(const Problem& problem, CaseResult& result) const;
  void repeat(const Problem& problem, OutputJudges& judges, Outcome& outcome) const;
  void run_after_other_call(const Problem& problem, OutputJudges& judges, Outcome& outcome) const;
  void run_alone(const Problem& problem, Outcome& outcome) const;
  void blame_strides(const Problem& problem, OutputJudges& judges, CaseResult& result) const;
  void record(Property property, const std::string& breach, CaseResult& result) const;

  const CheckRequest& request_;
  const Kernel& kernel_;
  Launcher& device_;
  Rule rule_;
};

}  // namespace ulpgate
