// A set of bytes of global memory, which stays small for ranges and for regular strides.
#pragma once

#include <optional>
#include <vector>

#include "harness/ptx/memory/memory.h"

namespace ulpgate::ptx {

class ByteSet {
 public:
  /// The lines from `start` up to `end`, each with the same bytes marked.
  struct Run {
    Address start;
    Address end;
    std::uint64_t marks;
  };

  // Bytes must be added in rising order, though their last line may be added to again.
  void add(const Run& run);
  void add_range(Address start, std::uint64_t bytes);

  [[nodiscard]] const std::vector<Run>& runs() const { return runs_; }
  [[nodiscard]] bool empty() const { return runs_.empty(); }
  [[nodiscard]] bool holds(Address address) const;
  /// The lowest byte that both have.
  [[nodiscard]] std::optional<Address> first_in_common(const ByteSet& other) const;
  [[nodiscard]] ByteSet with(const ByteSet& other) const;
  [[nodiscard]] ByteSet without(const ByteSet& other) const;

 private:
  std::vector<Run> runs_;
};

}  // namespace ulpgate::ptx
