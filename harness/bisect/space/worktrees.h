// Private checkouts of a repository, with their submodules, LFS content and patches.
#pragma once

#include <map>

#include "harness/bisect/record.h"
#include "harness/bisect/space/repository.h"

namespace ulpgate::bisect {

struct Patch {
  std::string name;
  std::string text;
};

/// From a file, or else from the commit of that name.
Patch read_patch(const Repository& repository, const std::string& name);

class Worktrees {
 public:
  /// All of them go in `root`. Whatever an earlier search left there is removed.
  Worktrees(const Repository& repository, const Path& root, std::vector<Patch> patches,
            bool is_incremental);
  Worktrees(const Worktrees&) = delete;
  Worktrees& operator=(const Worktrees&) = delete;
  ~Worktrees();

  [[nodiscard]] bool is_incremental() const { return is_incremental_; }
  [[nodiscard]] Path folder(std::size_t slot) const;

  /// Returns a remark, if a patch did not apply.
  std::string check_out(std::size_t slot, const Subject& subject);

  /// A git directory that holds the submodule at `path`, as `subject` has it.
  Path source_of(const std::string& path, const Subject& subject);

 private:
  /// The repository itself, or a submodule at any depth.
  struct Module {
    Path git_dir;
    std::string path{};  ///< from the top, with a '/' at its end
    std::string url{};
  };

  void check_out(const Path& top, const Module& module, const std::string& commit,
                 const Subject& subject);
  Module submodule(const Path& folder, const Module& parent, const std::string& path,
                   const std::string& commit);
  Path fetch(const std::string& url, const std::string& commit);
  void add(const Path& folder, const Path& git_dir, const std::string& commit);
  void forget(const Path& folder);
  void remove_all();

  Path git_dir_;
  Path checkout_;
  Path root_;
  std::vector<Patch> patches_;
  bool is_incremental_;
  Command lfs_settings_;
  std::map<Path, Path> added_;  ///< each worktree's git directory
  std::set<Path> owners_;       ///< the git directories that have been told of any
  std::map<std::pair<std::string, Subject>, Path> sources_;
};

}  // namespace ulpgate::bisect
