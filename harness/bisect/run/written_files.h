// What a run has written, so that its log can be kept and its leavings removed.
#pragma once

#include <map>

#include "harness/base/file.h"

namespace ulpgate::bisect {

/// Of a file, or of all under a folder. It follows no link within.
class Snapshot {
 public:
  explicit Snapshot(Path top);

  /// Copies the files that have been written since to `target`, which takes the place of the top.
  void copy_written(const Path& target) const;
  /// The files that have been written since, each with its size then and now.
  [[nodiscard]] std::map<Path, std::pair<std::uintmax_t, std::uintmax_t>> written() const;
  /// Removes all that has been made since.
  void remove_new() const;

 private:
  Path top_;
  std::map<Path, std::pair<std::filesystem::file_time_type, std::uintmax_t>>
      stamps_;  ///< the time and the size
};

/// Removes `path` only if it really lies inside `folder`, once every link is followed.
void remove_if_inside(const Path& path, const Path& folder);

}  // namespace ulpgate::bisect
