// From what was asked for to the list of launches. All bad input is refused here, before any.
#pragma once

#include <functional>
#include <optional>

#include "harness/check/kernels/kernels.h"
#include "harness/check/plan/suite.h"
#include "harness/check/result.h"
#include "harness/verdict/problem/problem.h"

namespace ulpgate {

/// Where one kernel may round, if not where the rule says.
struct Contract {
  std::string kernel;
  Points allow{};
  Points forbid{};
};

/// What is to be checked. An empty list means all.
struct PlanRequest {
  std::vector<const Op*> ops;
  std::vector<Format> dtypes;
  std::optional<Format> usual_dtype;  ///< a model's, which replaces "all" for kernels that take it
  std::vector<std::string> kernels;
  SuiteChoice suite;
  std::vector<Path> inputs;  ///< in place of the suite's cases
  Rule rule;
  std::vector<Contract> contracts;
  bool may_cut_tokens = false;  ///< a model's layers may get fewer on the simulator
};

/// One problem, and the kernels that share it and its budget.
struct Job {
  std::string name;
  const Op* op;
  Format dtype;
  Sizes sizes;
  Path file;
  std::function<Problem()> make;
  std::vector<const Kernel*> kernels;
  Rule rule;
  Spacings spacings{};
  std::string identity{};                    ///< see identity_of
  std::optional<std::size_t> only_target{};  ///< by its place among the devices

  [[nodiscard]] bool is_plain() const { return name == "normal" || name == "normal.backward"; }
};

/// The jobs point into `kernels`. `notes` gets what the user should know of what was left out.
std::vector<Job> plan_jobs(const PlanRequest& request, const std::vector<Kernel>& kernels,
                           std::vector<std::string>& notes);

}  // namespace ulpgate
