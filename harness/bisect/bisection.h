// A whole bisection, of commits, values or settings.
#pragma once

#include "harness/bisect/rerun.h"
#include "harness/bisect/result.h"
#include "harness/bisect/run/probe_runner.h"
#include "harness/bisect/space/range.h"

namespace ulpgate::bisect {

struct Request {
  Kind kind = Kind::commits;
  std::vector<std::string> good;  ///< revisions or dates; or one of the values, or a config file
  std::vector<std::string> bad;
  std::vector<std::string> values;

  // For going on from two values to their commits.
  std::string commit_of;
  std::optional<std::string> commit_build;

  std::vector<std::string> repositories;  ///< each DIR or NAME=DIR
  RangeOptions range;
  std::vector<std::string> patches;
  bool is_incremental = false;
  bool keeps_builds = false;
  Path worktrees;

  Commands commands;
  Plan plan;
  bool uses_slurm = false;
  std::vector<std::string> sbatch_options;
  Path journal;
  bool start_afresh = false;
  bool explains = false;
  bool confirms = false;
  CommandWords words;
};

Result bisect(Request request);

Result bisect_settings(const ConfigPair& configs, const Plan& plan, Prober& prober);

}  // namespace ulpgate::bisect
