// A whole bisection, of commits, values or settings.
#pragma once

#include "harness/bisect/result.h"
#include "harness/bisect/run/probe_runner.h"
#include "harness/bisect/space/range.h"

namespace ulpgate::bisect {

struct Request {
  Kind kind = Kind::commits;
  std::string good;  ///< a revision, one of the values, or a config file
  std::string bad;
  std::vector<std::string> values;

  Path repository = ".";
  RangeOptions range;
  std::vector<std::string> patches;
  bool is_incremental = false;
  Path worktrees;

  Commands commands;
  Plan plan;
  bool uses_slurm = false;
  std::vector<std::string> sbatch_options;
  Path journal;
  bool start_afresh = false;
  bool explains = false;
};

Result bisect(Request request);

// Its parts.

/// Throws an Error if an end is unusable. Runs that showed a broken set-up are not kept.
Result conclude(const Space& space, const Outcome& outcome, const Criteria& criteria);

Result bisect_commits(const Repository& repository, const Range& range, const Plan& plan,
                      Worktrees& worktrees, Prober& prober);
Result bisect_settings(const ConfigPair& configs, const Plan& plan, Prober& prober);

}  // namespace ulpgate::bisect
