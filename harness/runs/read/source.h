// A file's bytes, and its lines, whatever it was saved as.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "harness/base/file.h"

struct gzFile_s;  // NOLINT(readability-identifier-naming): zlib names it.

namespace ulpgate::runs {

inline constexpr std::size_t longest_line = std::size_t{1} << 20U;

/// Reads once from front to back, so a pipe will do. It unpacks gzip, turns UTF-16 into UTF-8, and
/// drops a byte-order mark.
class Source {
 public:
  explicit Source(const Path& path);

  /// The bytes that come next: at least `count`, unless the file ends first.
  std::string_view peek(std::size_t count);
  void consume(std::size_t count) { start_ += count; }
  /// Whether the file ended in the middle of its compressed data.
  [[nodiscard]] bool is_cut() const { return is_cut_; }

  /// Calls `visit` with each line that is not empty, its number, and whether anything ends it.
  /// A carriage return ends a line too, and terminal escapes are taken out.
  void for_each_line(const std::function<void(std::string_view, std::int64_t, bool)>& visit);

 private:
  bool read_more();
  void convert_from_utf16();

  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  std::string buffer_;
  std::size_t start_ = 0;
  bool is_cut_ = false;
};

}  // namespace ulpgate::runs
