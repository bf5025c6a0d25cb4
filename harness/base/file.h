// Descriptors, mapped reads and atomic writes.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace ulpgate {

using Path = std::filesystem::path;
using ByteSpan = std::span<const std::byte>;

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  [[nodiscard]] int get() const { return number_; }

 private:
  int number_;
};

/// A whole file, mapped for as long as any copy of `data` lives. Writes to it stay private.
struct MappedFile {
  std::shared_ptr<std::byte> data;
  std::size_t size = 0;
};

MappedFile map_file(const Path& path);
/// Without a UTF-8 byte-order mark.
std::string read_text(const Path& path);

/// Makes an empty file of `path`, and opens it for appending.
Descriptor create_file(const Path& path);

/// Holds `path`, which it makes if need be, against other processes until the descriptor is closed
/// or this process ends. Nothing if another holds it.
std::optional<Descriptor> try_lock(const Path& path);

/// Waits to hold a folder in the same way, which it makes if need be. It leaves no file there.
Descriptor lock_folder(const Path& folder);

/// Makes the folders that are missing, then gives `path` all of `parts` or leaves it as it was.
void write_atomically(const Path& path, const std::vector<ByteSpan>& parts);
void write_atomically(const Path& path, std::string_view text);

/// A new folder that is removed, with all that it holds, when this goes.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  [[nodiscard]] const Path& path() const { return path_; }

 private:
  Path path_;
};

/// The folder above the running program's: it holds bin/, include/ and lib/.
Path installation_root();

}  // namespace ulpgate
