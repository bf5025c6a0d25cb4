#include "harness/bisect/run/written_files.h"

namespace ulpgate::bisect {

namespace fs = std::filesystem;

Snapshot::Snapshot(Path top) : top_(std::move(top)) {
  std::error_code ignored;
  if (fs::is_regular_file(top_, ignored)) {
    stamps_[top_] = {fs::last_write_time(top_, ignored), fs::file_size(top_, ignored)};
  }
  for (const auto& entry : fs::recursive_directory_iterator(
           top_, fs::directory_options::skip_permission_denied, ignored)) {
    stamps_[entry.path()] = {entry.last_write_time(ignored), entry.file_size(ignored)};
  }
}

std::map<Path, std::pair<std::uintmax_t, std::uintmax_t>> Snapshot::written() const {
  std::map<Path, std::pair<std::uintmax_t, std::uintmax_t>> sizes;
  for (const auto& [path, stamp] : Snapshot(top_).stamps_) {
    const auto before = stamps_.find(path);
    if (fs::is_regular_file(path) && (before == stamps_.end() || before->second != stamp)) {
      sizes[path] = {before == stamps_.end() ? 0 : before->second.second, stamp.second};
    }
  }
  return sizes;
}

void Snapshot::copy_written(const Path& target) const {
  for (const auto& [path, sizes] : written()) {
    const Path copy = path == top_ ? target : target / path.lexically_relative(top_);
    fs::create_directories(copy.parent_path());
    fs::copy_file(path, copy);
  }
}

void Snapshot::remove_new() const {
  std::error_code ignored;
  for (const auto& [path, stamp] : Snapshot(top_).stamps_) {
    if (!stamps_.contains(path)) {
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
