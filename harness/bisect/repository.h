// A repository's history, read through libgit2. Nothing here writes to it.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "harness/base/file.h"

struct git_repository;  // NOLINT(readability-identifier-naming): libgit2 names it.

namespace ulpgate::bisect {

struct Commit {
  std::string id;
  std::vector<std::string> parents{};
  std::string subject{};
  std::string author{};
};

struct MovedSubmodule {
  std::string path;
  std::string from;
  std::string to;
};

/// What a commit changed against its first parent.
struct Changes {
  std::vector<std::string> files;  ///< submodules among them
  std::vector<MovedSubmodule> submodules;
};

class Repository {
 public:
  /// `folder` is anywhere inside a checkout, or is a git directory.
  explicit Repository(const Path& folder);

  /// The git directory that all its worktrees share.
  [[nodiscard]] Path git_dir() const;
  /// Empty if it is bare.
  [[nodiscard]] Path checkout() const;

  /// The full id. Throws an Error with the remedy if there is no such commit.
  [[nodiscard]] std::string resolve(const std::string& revision) const;
  [[nodiscard]] Commit commit(const std::string& id) const;
  /// Whether a shallow clone lacks this commit's parents.
  [[nodiscard]] bool is_cut_at(const std::string& id) const { return cuts_.contains(id); }
  [[nodiscard]] bool is_shallow() const { return !cuts_.empty(); }

  [[nodiscard]] Changes changes(const Commit& commit) const;
  /// Whether it differs from each of its parents in something that `paths` matches.
  [[nodiscard]] bool touches(const Commit& commit, const std::vector<std::string>& paths) const;

 private:
  Path folder_;
  std::shared_ptr<git_repository> handle_;
  std::set<std::string> cuts_;
};

}  // namespace ulpgate::bisect
