// Holds stores to global memory until their turn comes, so that no result depends on which of the
// host's threads was faster.
#pragma once

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "harness/ptx/memory/memory.h"

namespace ulpgate::ptx {

/// Neighbours in an array are filled by different threads, and must not share a cache line.
class alignas(128) WriteBuffer {
 public:
  /// A private copy of a line, as far as that lies in its region.
  struct Line {
    std::array<std::byte, line_bytes> bytes;
    std::array<std::byte, line_bytes> taint;
  };

  /// Whether it may hold lines of the region.
  [[nodiscard]] bool touches(const Region& region) const {
    return std::ranges::find(regions_, region.start) != regions_.end();
  }
  /// Null if it does not hold the line. The pointer lasts until the next `claim`.
  [[nodiscard]] Line* find(const Region& region, Address address);

  /// The line, with these bytes marked as written.
  Line& claim(const Region& region, Address address, unsigned bytes) {
    if (tags_.empty() || !tags_[latest_].is(region, address)) {
      latest_ = open(region, address);
    }
    tags_[latest_].written |= marks_of(address, bytes);
    return lines_[latest_];
  }

  /// `finding` is called only if the line is not blamed on something already.
  template <class Finding>
  void blame(Address address, unsigned bytes, Finding finding) {
    if (blames_.empty() || blames_.back().first / line_bytes != address / line_bytes) {
      blames_.emplace_back(address, Blame{0, finding()});
    }
    blames_.back().second.marks |= marks_of(address, bytes);
  }

  [[nodiscard]] std::size_t line_count() const { return tags_.size(); }

  // To commit, call these in order. Threads may commit different parts of memory at once.
  void commit_blames(GlobalMemory& memory) const;
  void commit_lines(const GlobalMemory& memory, std::size_t part, std::size_t parts) const;
  void clear();

  /// Grows whenever something happens that could end a wait, such as a store of a new value.
  std::uint64_t changes = 0;

 private:
  struct Tag {
    Address line;
    Address region;  ///< two that the host lends may share a line
    std::uint64_t written;

    [[nodiscard]] bool is(const Region& in, Address address) const {
      return address - line < line_bytes && region == in.start;
    }
  };

  std::uint32_t& slot_of(const Region& region, Address address);
  std::size_t open(const Region& region, Address address);

  std::vector<Tag> tags_;
  std::vector<Line> lines_;
  std::vector<std::uint32_t> slots_;  ///< a hash table of the lines' numbers, from 1
  std::vector<Address> regions_;
  std::vector<std::pair<Address, Blame>> blames_;
  std::size_t latest_ = 0;
};

}  // namespace ulpgate::ptx
