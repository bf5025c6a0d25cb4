// The user's files that a bisection's commands read. Runs from before an edit to one are of other
// commands, though the command line is the same.
#pragma once

#include <map>
#include <set>

#include "harness/base/file.h"

namespace ulpgate::bisect {

class Scripts {
 public:
  /// The files that `commands` name, and those that these name or import in turn. Relative names
  /// count from `folder`, unless that is empty. `record` is where it remembers them.
  Scripts(const std::string& commands, const Path& folder, Path record);

  /// Those that differ from when they were last remembered.
  [[nodiscard]] const std::vector<Path>& edited() const { return edited_; }
  /// A file that has changed while a probe ran is its output, and is watched no more.
  void forget_outputs();
  void remember() const;

 private:
  void follow(std::string_view text, const std::vector<Path>& folders);

  Path record_;
  std::map<Path, std::string> stamps_;
  std::set<std::string> outputs_;  ///< by the hash of the path
  std::vector<Path> edited_;
};

}  // namespace ulpgate::bisect
