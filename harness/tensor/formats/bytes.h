// Checked access to bytes that nobody vouches for. The errors leave the file's name to the caller.
#pragma once

#include <cstdint>
#include <string_view>

#include "harness/base/error.h"
#include "harness/base/file.h"
#include "harness/base/strings.h"

namespace ulpgate {

/// `part`, which lies within `whole`, with a share in its life.
MappedFile share(const MappedFile& whole, std::string_view part);

/// Of at most 8 bytes.
std::uint64_t little_endian(std::string_view bytes);

/// Reads from the front of `rest`.
struct Cursor {
  std::string_view rest;
  std::string_view subject;  ///< what is being read, such as "its pickle"

  std::string_view take(std::uint64_t count);
  std::uint64_t number(std::size_t bytes) { return little_endian(take(bytes)); }
  /// Without its end.
  std::string_view line();
};

/// Counts what a file unpacks to, so that it is refused before the memory is taken.
class Allowance {
 public:
  explicit Allowance(std::size_t packed_bytes);
  /// The Error is a predicate that lacks only its subject.
  void claim(std::uint64_t bytes);

 private:
  std::size_t packed_bytes_;
  std::uint64_t claimed_ = 0;
};

/// No deflate stream grows by more: two bits stand for at most 258 bytes.
inline constexpr std::uint64_t deflate_ratio = 1032;

MappedFile allocate_zeros(std::size_t bytes);

/// Runs `body`, and puts `subject` before the text of its Error.
template <class Body>
auto about(const std::string& subject, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    throw Error(subject + " " + error.what());
  }
}

}  // namespace ulpgate
