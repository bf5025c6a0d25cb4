// Checks one kernel on one problem. Every guard is here, so it holds for a .cu file, for `op=` and
// for `reference=` alike.
#pragma once

#include "harness/check/kernels/kernels.h"
#include "harness/check/run/failure_history.h"
#include "harness/check/run/reference.h"

namespace ulpgate {

/// What a kernel is held to beside the rule, and where files go.
struct CheckOptions {
  std::set<Property> required;
  std::optional<double> max_budget;                   ///< a share of it
  std::optional<Seconds> time_limit;                  ///< for one launch
  std::optional<Path> failures = "ulpgate-failures";  ///< without it, none is shrunk or saved
  Path budget_cache;
};

/// The sizes of the least part of a batch that the kernel can run alone. Nothing if that is all
/// of it.
std::optional<Sizes> sizes_alone(const Op& op, const Sizes& sizes, const KernelInfo& kernel);

/// How much differs in all the tensors of `a`, which `b` has too.
Difference difference(const Tensors& a, const Tensors& b);

Tensors outputs_of(const Reply& reply);

/// To a reply that has no output, from the run that `which` names.
Objection objection_to(const Reply& reply, const std::string& which);

class Checker {
 public:
  /// All must outlive this.
  Checker(const CheckOptions& options, const Kernel& kernel, Launcher& launcher, const Rule& rule,
          const Problem& problem, Reference& reference);

  /// Judges the kernel, and if it passes, runs each guard. Those that are costly run only on the
  /// op's plain case, unless their property is required. A failure is saved; it returns a note
  /// if that could not be done. `history` is asked for only on a failure, which is then shrunk
  /// unless it has one like it.
  std::string check(const std::string& name, bool is_plain,
                    std::function<FailureHistory&()> history = {});

  [[nodiscard]] RunKernel request_for(const Problem& problem) const;
  Reply launch(const RunKernel& run);

  CaseResult result;
  Tensors outputs;  ///< those that the result is of. None if the kernel gave none

 private:
  void judge_and_guard(bool is_plain);
  [[nodiscard]] Judgements judge(Reference& reference, const Tensors& given) const;
  [[nodiscard]] bool passes(const RunKernel& run);
  /// Runs the kernel again on the same inputs. If that fails, so does the case, because of `why`.
  /// Returns how many elements differ from the first run's.
  Index run_again(const RunKernel& run, const std::string& why);
  void record(Property property, const std::string& breach);

  // guards.cpp
  void run_twice();
  void run_after_other_values();
  void run_end_of_batch_alone();
  void run_on_non_finite_inputs();
  void run_backward_twice();
  void hold_to_max_budget();

  // failures.cpp
  void blame_strides();
  std::string save(bool shrinks);
  [[nodiscard]] Command rerun_flags() const;

  const CheckOptions& options_;
  const Kernel& kernel_;
  Launcher& launcher_;
  const Rule& rule_;
  const Problem& problem_;
  Reference& reference_;
  std::function<FailureHistory&()> history_;
  bool is_plain_ = false;
  bool has_hung_ = false;
};

}  // namespace ulpgate
