// From what was asked for to the list of launches. All bad input is refused here, before any.
#pragma once

#include <functional>
#include <optional>

#include "harness/check/kernels/kernels.h"
#include "harness/check/result.h"
#include "harness/check/plan/suite.h"
#include "harness/check/kernels/targets.h"
#include "harness/verdict/problem/problem.h"

namespace ulpgate {

/// Where one kernel may round, if not where the rule says.
struct Contract {
  std::string kernel;
  Points allow{};
  Points forbid{};
};

struct Job;

/// An empty list means all.
struct CheckRequest {
  std::vector<const Op*> ops;
  std::vector<Format> dtypes;
  std::optional<Format> usual_dtype;  ///< a model's, which replaces "all" for kernels that take it
  std::vector<std::string> kernels;
  Command nvcc_flags;
  DeviceChoice devices;
  SuiteChoice suite;
  std::vector<Path> inputs;  ///< in place of the suite's cases
  Rule rule;
  std::set<Property> required;
  /// A model's layers may get fewer tokens on the simulator.
  bool may_cut_tokens = false;
  Path failures = "ulpgate-failures";
  std::optional<Seconds> time_limit;  ///< for one launch
  std::vector<Contract> contracts;
  std::optional<double> max_budget;  ///< a share of it
  Shard shard;

  /// Run the faulty kernels, each until it fails, and save nothing.
  bool is_selftest = false;
  bool keeps_outputs = false;  ///< for goldens
  bool measures_cost = false;  ///< for `bench`
  /// Kernels that are not to run, each with its dtype and arch.
  std::set<std::tuple<std::string, Format, std::string>> barred;
  /// Adds jobs to the whole plan, or says in the results what it cannot add.
  std::function<void(std::vector<Job>&, Results&)> extend_plan;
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
  std::optional<std::size_t> only_target{};  ///< by its place in the results

  [[nodiscard]] bool is_plain() const { return name == "normal" || name == "normal.backward"; }
};

/// The jobs point into `kernels`. `notes` gets what the user should know of what was left out.
std::vector<Job> plan_jobs(const CheckRequest& request, const std::vector<Kernel>& kernels,
                           std::vector<std::string>& notes);

}  // namespace ulpgate
