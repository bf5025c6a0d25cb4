// The folders in which probes build and run, and which of them hold a finished build.
#pragma once

#include <memory>

#include "harness/bisect/run/job.h"
#include "harness/bisect/space/members.h"
#include "harness/bisect/space/worktrees.h"

namespace ulpgate::bisect {

struct WorkspaceOptions {
  Path root{};
  std::size_t jobs = 1;
  bool is_incremental = false;
  bool keeps_builds = false;  ///< a build writes only to the folders that it is given
  bool resumes = false;       ///< the builds that an earlier invocation kept still count
};

class Workspace {
 public:
  /// With no members, commands run in the current folder. `patches` has a list for each member.
  Workspace(const Members& members, const std::vector<std::vector<Patch>>& patches,
            WorkspaceOptions options);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();

  [[nodiscard]] bool keeps_builds() const { return options_.keeps_builds; }
  [[nodiscard]] Worktrees& worktrees(std::size_t member) { return *worktrees_.at(member); }
  /// No later invocation will need the builds.
  void finish();

  /// The probes of one round run at once, and so share no folder.
  void start_round() { ++round_; }
  /// Checks out the job's subject, and gives the job its folders. Returns whether they are as the
  /// subject's last build left them. Throws an Error if it cannot be checked out.
  bool prepare(const Path& probe, Job& job);
  /// This probe has built, run and cleaned up.
  void note_built(const Path& probe);
  [[nodiscard]] bool has_build(const Subject& subject) const;

 private:
  /// One worktree of one member. The first member's also has the folder for the build.
  struct Slot {
    std::string key{};  ///< of what it holds; empty if that is not known
    std::string remark{};
    std::string companions{};  ///< the other members' folders, which its build may refer to
    std::size_t last_round = 0;
  };
  struct Use {
    Path probe;
    std::size_t member;
    std::size_t number;
    Slot slot;
  };

  [[nodiscard]] Path marker(std::size_t member, std::size_t number) const;
  /// Checks out one member's part, unless a slot has it already. Returns whether one had.
  bool claim(const Path& probe, std::size_t member, const Checkout& checkout, Job& job);

  const Members& members_;
  WorkspaceOptions options_;
  std::vector<std::unique_ptr<Worktrees>> worktrees_;
  std::vector<std::vector<Slot>> slots_;  ///< by member
  std::vector<Use> uses_;                 ///< of this round
  std::size_t round_ = 0;
  bool is_kept_;
};

}  // namespace ulpgate::bisect
