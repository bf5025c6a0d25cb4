// A repository's history, read by the user's own git, which knows all its formats and settings.
// Nothing here writes to it.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "harness/base/file.h"

namespace ulpgate::bisect {

struct Commit {
  std::string id;
  std::vector<std::string> parents{};
  std::string subject{};
  std::string author{};
  std::int64_t time = 0;  ///< when it was committed, in seconds since 1970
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
  [[nodiscard]] const Path& git_dir() const { return git_dir_; }
  /// Empty if it is bare.
  [[nodiscard]] const Path& checkout() const { return checkout_; }

  /// The full id. Throws an Error with the remedy if there is no such commit.
  [[nodiscard]] std::string resolve(const std::string& revision) const;
  /// The same, or empty.
  [[nodiscard]] std::string find(const std::string& revision) const;
  [[nodiscard]] Commit commit(const std::string& id) const;
  /// `tip`, its first parent, and so on. No commit's time is later than its child's.
  [[nodiscard]] std::vector<Commit> first_parents(const std::string& tip) const;
  /// Empty if the commit has no such file.
  [[nodiscard]] std::string text_of(const std::string& commit, const std::string& file) const;
  /// The text files of a commit that match an extended regular expression.
  [[nodiscard]] std::vector<std::string> files_with(const std::string& commit,
                                                    const std::string& pattern) const;
  /// Whether a shallow clone lacks this commit's parents.
  [[nodiscard]] bool is_cut_at(const std::string& id) const { return cuts_.contains(id); }
  [[nodiscard]] bool is_shallow() const { return !cuts_.empty(); }

  [[nodiscard]] Changes changes(const Commit& commit) const;
  /// The commits after `older`, up to `newer`, that differ from each of their parents in something
  /// that `paths` matches.
  [[nodiscard]] std::set<std::string> touching(const std::string& older, const std::string& newer,
                                               const std::vector<std::string>& paths,
                                               bool first_parent) const;

 private:
  [[nodiscard]] std::string log(std::vector<std::string> arguments) const;

  Path folder_;
  Path git_dir_;
  Path checkout_;
  /// A commit is read together with all its ancestors.
  mutable std::unordered_map<std::string, Commit> commits_;
  std::set<std::string> cuts_;
};

}  // namespace ulpgate::bisect
