#include "harness/ptx/memory/byte_set.h"

#include <algorithm>
#include <bit>
#include <span>

namespace ulpgate::ptx {
namespace {

using Runs = std::span<const ByteSet::Run>;

Runs ending_after(Runs runs, Address address) {
  return {std::ranges::upper_bound(runs, address, {}, &ByteSet::Run::end), runs.end()};
}

template <class Combine>
ByteSet combined(Runs a, Runs b, Combine combine) {
  ByteSet result;
  for (Address at = 0; !a.empty() || !b.empty();) {
    Address end = ~Address{0};
    const auto marks_in = [&](Runs runs) -> std::uint64_t {
      if (runs.empty()) {
        return 0;
      }
      const bool is_inside = runs.front().start <= at;
      end = std::min(end, is_inside ? runs.front().end : runs.front().start);
      return is_inside ? runs.front().marks : 0;
    };
    const std::uint64_t marks = combine(marks_in(a), marks_in(b));
    result.add({at, end, marks});
    at = end;
    a = a.subspan(!a.empty() && a.front().end == at ? 1 : 0);
    b = b.subspan(!b.empty() && b.front().end == at ? 1 : 0);
  }
  return result;
}

}  // namespace

void ByteSet::add(const Run& run) {
  if (run.marks == 0 || run.start == run.end) {
    return;
  }
  if (!runs_.empty() && runs_.back().end > run.start) {
    const Run shared{run.start, run.start + line_bytes, run.marks | runs_.back().marks};
    runs_.back().end = run.start;
    if (runs_.back().start == run.start) {
      runs_.pop_back();
    }
    add(shared);
    add({shared.end, run.end, run.marks});
  } else if (!runs_.empty() && runs_.back().end == run.start && runs_.back().marks == run.marks) {
    runs_.back().end = run.end;
  } else {
    runs_.push_back(run);
  }
}

void ByteSet::add_range(Address start, std::uint64_t bytes) {
  while (bytes > 0) {
    const Address line = start - start % line_bytes;
    const std::uint64_t within = std::min(bytes, line + line_bytes - start);
    const std::uint64_t lines = within == line_bytes ? bytes / line_bytes : 1;
    add({line, line + lines * line_bytes, marks_of(start, within)});
    start += lines * within;
    bytes -= lines * within;
  }
}

bool ByteSet::holds(Address address) const {
  const Runs rest = ending_after(runs_, address);
  return !rest.empty() && rest.front().start <= address &&
         (rest.front().marks & marks_of(address, 1)) != 0;
}

std::optional<Address> ByteSet::first_in_common(const ByteSet& other) const {
  Runs a = runs_;
  Runs b = other.runs_;
  while (!a.empty() && !b.empty()) {
    const Address start = std::max(a.front().start, b.front().start);
    const Address end = std::min(a.front().end, b.front().end);
    const std::uint64_t marks = a.front().marks & b.front().marks;
    if (start < end && marks != 0) {
      return start + static_cast<Address>(std::countr_zero(marks));
    }
    Runs& behind = a.front().end == end ? a : b;
    behind = start < end ? behind.subspan(1) : ending_after(behind, start);
  }
  return std::nullopt;
}

ByteSet ByteSet::with(const ByteSet& other) const {
  return combined(runs_, other.runs_, [](std::uint64_t a, std::uint64_t b) { return a | b; });
}

ByteSet ByteSet::without(const ByteSet& other) const {
  return combined(runs_, other.runs_, [](std::uint64_t a, std::uint64_t b) { return a & ~b; });
}

}  // namespace ulpgate::ptx
