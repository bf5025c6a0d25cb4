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
  /// All of them go in `root`. Whatever an earlier search left there is removed, unless it
  /// `resumes`.
  Worktrees(const Repository& repository, const Path& root, std::vector<Patch> patches,
            bool is_incremental, bool resumes);
  Worktrees(const Worktrees&) = delete;
  Worktrees& operator=(const Worktrees&) = delete;
  ~Worktrees();

  /// Whether to leave them all for a later search, when this goes.
  void set_kept(bool is_kept) { is_kept_ = is_kept; }
  [[nodiscard]] Path folder(std::size_t slot) const;

  /// Returns a remark, if a patch did not apply.
  std::string check_out(std::size_t slot, const Checkout& state);

  /// A git directory that holds the submodule at `path`, as `state` has it.
  Path source_of(const std::string& path, const Checkout& state);
  /// A git directory with the history at `url`, which has `commit`.
  Path fetch(const std::string& url, const std::string& commit);

 private:
  /// The repository itself, or a submodule at any depth.
  struct Module {
    Path git_dir;
    std::string path{};  ///< from the top, with a '/' at its end
    std::string url{};
  };

  void check_out(const Path& top, const Module& module, const std::string& commit,
                 const Checkout& state);
  Module submodule(const Path& folder, const Module& parent, const std::string& path,
                   const std::string& commit);
  std::string apply_patches(const Path& top);
  void add(const Path& folder, const Path& git_dir, const std::string& commit);
  void forget(const Path& folder);
  void remove_all();

  Path git_dir_;
  Path checkout_;
  Path root_;
  std::vector<Patch> patches_;
  bool is_incremental_;
  bool is_kept_ = false;
  Command lfs_settings_;
  std::map<Path, Path> added_;  ///< each worktree's git directory
  std::set<Path> owners_;       ///< the git directories that have been told of any
  std::map<std::pair<std::string, Checkout>, Path> sources_;
};

}  // namespace ulpgate::bisect
