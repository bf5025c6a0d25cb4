#include "harness/ptx/memory/footprint.h"

namespace ulpgate::ptx {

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
  const std::uint64_t of_one = marks_of(0, bytes);
  for (const std::uint64_t offset : offsets) {
    const Address address = start + offset;
    if (const Address next = address / line_bytes; next != line) {
      flush();
      page = next / page->size() == line / page->size() ? page : &page_of(use, address);
      line = next;
      marks = 0;
    }
    marks |= of_one << address % line_bytes;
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
