// One probe's folder: what is to be run, its logs, and what came of it. The result is written once,
// by the program that ran the probe, so it survives whatever happens to the search.
#pragma once

#include "harness/bisect/record.h"

namespace ulpgate::bisect {

inline constexpr const char* job_file = "job.json";
inline constexpr const char* result_file = "result.json";
inline constexpr const char* build_log = "build.log";
inline constexpr const char* run_log = "run.log";  ///< what the run printed
inline constexpr const char* kept_log = "log";     ///< the copy of --log's file or folder

struct Job {
  Subject subject{};
  int invocation = 0;
  bool has_company = false;
  std::string remark{};
  Path directory{};
  bool is_private = false;  ///< the directory is a worktree, and not the user's own
  std::string build{};
  std::string run{};
  Path log{};
  double timeout = 0;  ///< seconds for the build, and again for the run; 0 for no limit
  std::map<std::string, std::string> variables{};
  bool cleans_up = false;  ///< what the run makes in its worktree is removed, such as a checkpoint
  std::vector<Path> other_worktrees{};  ///< of the other repositories
  Cutoff cutoff{};
  runs::ReadOptions reading{};  ///< for watching the log
};

struct JobResult {
  Status status = Status::ran;
  Ending ending{};
  double seconds = 0;
  std::string machine{};
  bool hit_timeout = false;    ///< in the build or the run
  bool had_full_disk = false;  ///< when a command failed
  Cut cut = Cut::none;
  double build_seconds = 0;
};

/// By the shell's statuses for a program that is missing, or cannot be run.
inline bool lacks_program(const Ending& ending) {
  return ending.code == 126 || ending.code == 127;
}

/// A short name that differs for any other subject.
std::string key_of(const Subject& subject);

void write_job(const Path& folder, const Job& job);
Job read_job(const Path& folder);
void write_result(const Path& folder, const JobResult& result);
JobResult read_result(const Path& folder);

}  // namespace ulpgate::bisect
