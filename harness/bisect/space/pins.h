// The revisions of other projects that a file names: in requirements, or in a file of hashes.
#pragma once

#include "harness/bisect/record.h"
#include "harness/bisect/space/repository.h"

namespace ulpgate::bisect {

struct Pin {
  std::string file;
  std::string line;        ///< without the blanks around it
  std::string revision{};  ///< a commit, a tag or a version
  std::size_t place = 0;   ///< of the revision, in the line
  std::string package{};
  std::string url{};  ///< of its git repository, if the file gives one
  bool is_version = false;

  /// The package's name, or the address's last part, or else the file's name.
  [[nodiscard]] std::string name() const;
  /// Whether its package, its address or its file has that repository's name.
  [[nodiscard]] bool is_named(const std::string& repository_name) const;
  /// The commit that it stands for in a repository of that name. Empty if it is not that one's.
  [[nodiscard]] std::string commit_in(const Repository& repository,
                                      const std::string& repository_name) const;
  /// Moves it to a commit of the repository in `git_dir`.
  [[nodiscard]] Edit moved_to(const std::string& commit, const Path& git_dir) const;
};

/// By its name: no source file is searched.
bool may_hold_pins(const std::string& file);
std::vector<Pin> pins_in(const std::string& file, const std::string& text);

/// A dependency that a commit moves. It may be pinned in several files.
struct MovedPin {
  std::vector<Pin> from;
  std::vector<Pin> to;
};

std::vector<MovedPin> moved_pins(const Repository& repository, const Commit& commit,
                                 const std::vector<std::string>& changed_files);

}  // namespace ulpgate::bisect
