#include "harness/ptx/memory/footprint.h"

#include <algorithm>

#include "reference/numbers/vectorise.h"

namespace ulpgate::ptx {
namespace {

/// The bytes from the first offset on, if all the accesses are to one place or lie side by side.
/// Otherwise 0.
ULPGATE_VECTORISED std::uint64_t stretch_of(FootprintRecorder::Offsets offsets, unsigned bytes) {
  const std::uint64_t first = offsets.front();
  std::uint64_t from_same = 0;
  std::uint64_t from_adjacent = 0;
  std::uint64_t adjacent = first;
  for (const std::uint64_t offset : offsets) {
    from_same |= offset ^ first;
    from_adjacent |= offset ^ adjacent;
    adjacent += bytes;
  }
  if (from_same == 0) {
    return bytes;
  }
  return from_adjacent == 0 ? adjacent - first : 0;
}

}  // namespace

std::size_t Footprint::run_count() const {
  return read.runs().size() + written.runs().size() + changed.runs().size() + polled.runs().size() +
         updated.runs().size();
}

FootprintRecorder::FootprintRecorder(bool notes_device_reads)
    : notes_device_reads_(notes_device_reads) {
  static std::atomic<std::uint64_t> last = 0;
  number_ = ++last;
}

FootprintRecorder::Page& FootprintRecorder::page_of(Use use, Address address) {
  // Each thread remembers the pages that it has used lately, and so seldom takes the lock.
  struct Recent {
    std::uint64_t recorder = 0;
    Address key = 0;
    Page* page = nullptr;
  };
  constexpr unsigned slot_bits = 10;
  constinit thread_local std::array<Recent, 1U << slot_bits> recent{};
  const Address start = address - address % page_bytes;
  const Address key = start + static_cast<Address>(use);
  // The neighbouring pages of one allocation never share a slot.
  const Address first_slot =
      ((start >> window_bits) * 8 + static_cast<Address>(use)) * 0x9e3779b97f4a7c15U >>
      (64 - slot_bits);
  Recent& slot = recent[(first_slot + start / page_bytes) % recent.size()];
  if (slot.key != key || slot.recorder != number_) [[unlikely]] {
    const std::scoped_lock lock(mutex_);
    slot = {number_, key, &pages_[{use, start}]};
  }
  return *slot.page;
}

void FootprintRecorder::mark(Use use, Address start, Offsets offsets, unsigned bytes) {
  if (whole_ != nullptr) {
    whole_->mark(use, start, offsets, bytes);
  }
  Address line = (start + offsets.front()) / line_bytes;
  Page* page = &page_of(use, line * line_bytes);
  std::uint64_t marks = 0;
  const auto flush = [&] {
    std::atomic<std::uint64_t>& word = (*page)[line % page->size()];
    const std::uint64_t known = word.load(std::memory_order_relaxed);
    // Marks are only ever added, so a full line needs no slow read-modify-write.
    if ((known | marks) == ~std::uint64_t{0} && known != ~std::uint64_t{0}) {
      word.store(~std::uint64_t{0}, std::memory_order_relaxed);
    } else if ((known & marks) != marks) {
      word.fetch_or(marks, std::memory_order_relaxed);
    }
  };
  const auto add = [&](Address address, std::uint64_t within_line) {
    if (const Address next = address / line_bytes; next != line) {
      flush();
      page = next / page->size() == line / page->size() ? page : &page_of(use, address);
      line = next;
      marks = 0;
    }
    marks |= marks_of(address, within_line);
  };
  if (const std::uint64_t stretch = stretch_of(offsets, bytes)) {
    const Address end = start + offsets.front() + stretch;
    for (Address at = end - stretch; at < end; at += line_bytes - at % line_bytes) {
      add(at, std::min(end - at, line_bytes - at % line_bytes));
    }
  } else {
    for (const std::uint64_t offset : offsets) {
      add(start + offset, bytes);
    }
  }
  flush();
}

ByteSet FootprintRecorder::bytes_of(Use use) const {
  ByteSet found;
  for (auto each = pages_.lower_bound({use, 0}); each != pages_.end() && each->first.first == use;
       ++each) {
    Address line = each->first.second;
    for (const std::atomic<std::uint64_t>& word : each->second) {
      if (const std::uint64_t marks = word.load(std::memory_order_relaxed)) {
        found.add({line, line + line_bytes, marks});
      }
      line += line_bytes;
    }
  }
  return found;
}

Footprint FootprintRecorder::result() const {
  Footprint footprint{.read = bytes_of(Use::read),
                      .written = {},
                      .changed = bytes_of(Use::changed),
                      .polled = bytes_of(Use::polled),
                      .updated = bytes_of(Use::updated)};
  footprint.written = footprint.changed.with(bytes_of(Use::rewritten));
  return footprint;
}

}  // namespace ulpgate::ptx
