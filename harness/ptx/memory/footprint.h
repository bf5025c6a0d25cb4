// Which bytes of global memory a launch or a copy used, so that a runtime can find the races
// between it and others.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <span>

#include "harness/ptx/memory/byte_set.h"

namespace ulpgate::ptx {

struct Footprint {
  // By plain loads and stores.
  ByteSet read;
  ByteSet written;
  ByteSet changed;  ///< those of `written` that a store, of a thread or of its warp, made different
  // By atomic and volatile ones.
  ByteSet polled;
  ByteSet updated;  ///< to a different value

  [[nodiscard]] std::size_t run_count() const;
};

/// Gathers the footprint of one launch. Any number of threads may note accesses at once.
class FootprintRecorder {
 public:
  using Offsets = std::span<const std::uint64_t>;

  /// Most accesses are reads of device memory, and leaving those out saves most of the time.
  explicit FootprintRecorder(bool notes_device_reads = true);
  /// For a part of a launch. It passes all that it notes on to `whole`.
  explicit FootprintRecorder(FootprintRecorder* whole) : FootprintRecorder(true) { whole_ = whole; }

  // Each takes the accesses of some lanes, at `start` plus their offsets. None crosses a line.
  void note_reads(Address start, Offsets offsets, unsigned bytes, bool is_strong) {
    if (notes_device_reads_ || !GlobalMemory::is_device_address(start)) {
      mark(is_strong ? Use::polled : Use::read, start, offsets, bytes);
    }
  }
  void note_writes(Address start, Offsets offsets, unsigned bytes, bool is_strong, bool is_new) {
    if (is_new) {
      mark(is_strong ? Use::updated : Use::changed, start, offsets, bytes);
    } else if (!is_strong) {
      mark(Use::rewritten, start, offsets, bytes);
    }
  }

  /// Once the launch has ended.
  [[nodiscard]] Footprint result() const;

 private:
  enum class Use : std::uint8_t { read, changed, rewritten, polled, updated };

  static constexpr std::uint64_t page_bytes = 1U << 15U;
  /// The marks of each line of a page.
  using Page = std::array<std::atomic<std::uint64_t>, page_bytes / line_bytes>;

  void mark(Use use, Address start, Offsets offsets, unsigned bytes);
  Page& page_of(Use use, Address address);
  [[nodiscard]] ByteSet bytes_of(Use use) const;

  bool notes_device_reads_;
  FootprintRecorder* whole_ = nullptr;
  std::uint64_t number_;  ///< no two recorders share one
  std::mutex mutex_;
  std::map<std::pair<Use, Address>, Page> pages_;
};

}  // namespace ulpgate::ptx
