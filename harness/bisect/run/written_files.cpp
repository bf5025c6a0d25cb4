#include "harness/bisect/run/written_files.h"

namespace ulpgate::bisect {

namespace fs = std::filesystem;

Snapshot::Snapshot(Path top) : top_(std::move(top)) {
  std::error_code ignored;
  if (fs::is_regular_file(top_, ignored)) {
    times_[top_] = fs::last_write_time(top_, ignored);
  }
  for (const auto& entry : fs::recursive_directory_iterator(
           top_, fs::directory_options::skip_permission_denied, ignored)) {
    times_[entry.path()] = entry.last_write_time(ignored);
  }
}

void Snapshot::copy_written(const Path& target) const {
  for (const auto& [path, time] : Snapshot(top_).times_) {
    const auto before = times_.find(path);
    if (fs::is_regular_file(path) && (before == times_.end() || before->second != time)) {
      const Path copy = path == top_ ? target : target / path.lexically_relative(top_);
      fs::create_directories(copy.parent_path());
      fs::copy_file(path, copy);
    }
  }
}

void Snapshot::remove_new() const {
  std::error_code ignored;
  for (const auto& [path, time] : Snapshot(top_).times_) {
    if (!times_.contains(path)) {
      fs::remove_all(path, ignored);
    }
  }
}

void remove_if_inside(const Path& path, const Path& folder) {
  std::error_code missing;
  const Path real = fs::canonical(path, missing);
  const Path inner = real.lexically_relative(fs::canonical(folder));
  if (!missing && inner != "." && *inner.begin() != "..") {
    fs::remove_all(real, missing);
  }
}

}  // namespace ulpgate::bisect
