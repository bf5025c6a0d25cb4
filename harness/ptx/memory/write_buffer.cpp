#include "harness/ptx/memory/write_buffer.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace ulpgate::ptx {
namespace {

void copy_marked(std::byte* region, std::uint64_t offset, const std::byte* line,
                 std::uint64_t marks) {
  if (marks == ~std::uint64_t{0}) {
    std::memcpy(region + offset, line, line_bytes);
    return;
  }
  for (; marks != 0; marks &= marks - 1) {
    // The offset wraps if the line starts before its region.
    const auto byte = static_cast<std::uint64_t>(std::countr_zero(marks));
    region[offset + byte] = line[byte];
  }
}

}  // namespace

std::uint32_t& WriteBuffer::slot_of(const Region& region, Address address) {
  std::size_t at = address / line_bytes * 0x9e3779b97f4a7c15U >> 32U;
  while (true) {
    std::uint32_t& slot = slots_[at++ & (slots_.size() - 1)];
    if (slot == 0 || tags_[slot - 1].is(region, address)) {
      return slot;
    }
  }
}

WriteBuffer::Line* WriteBuffer::find(const Region& region, Address address) {
  const std::uint32_t slot = touches(region) ? slot_of(region, address) : 0;
  return slot == 0 ? nullptr : &lines_[slot - 1];
}

std::size_t WriteBuffer::open(const Region& region, Address address) {
  if (2 * tags_.size() >= slots_.size()) {
    slots_.assign(std::max<std::size_t>(64, 4 * slots_.size()), 0);
    for (std::uint32_t number = 0; number < tags_.size(); ++number) {
      slot_of({.start = tags_[number].region}, tags_[number].line) = number + 1;
    }
  }
  std::uint32_t& slot = slot_of(region, address);
  if (slot != 0) {
    return slot - 1;
  }
  if (!touches(region)) {
    regions_.push_back(region.start);
  }
  const Address start = address - address % line_bytes;
  tags_.push_back({start, region.start, 0});
  Line& line = lines_.emplace_back();
  const Address first = std::max(start, region.start);
  const std::uint64_t bytes = std::min(start + line_bytes, region.start + region.size) - first;
  std::memcpy(&line.bytes[first - start], region.host + (first - region.start), bytes);
  if (region.taint != nullptr) {
    std::memcpy(&line.taint[first - start], region.taint + (first - region.start), bytes);
  }
  slot = static_cast<std::uint32_t>(tags_.size());
  return slot - 1;
}

void WriteBuffer::commit_blames(GlobalMemory& memory) const {
  for (const auto& [address, blame] : blames_) {
    memory.blame(address, blame);
  }
}

void WriteBuffer::commit_lines(const GlobalMemory& memory, std::size_t part,
                               std::size_t parts) const {
  constexpr unsigned part_bits = 14;
  Region region;
  for (std::size_t number = 0; number < tags_.size(); ++number) {
    const Tag& tag = tags_[number];
    if (parts > 1 && (tag.line >> part_bits) % parts != part) {
      continue;
    }
    region = region.start == tag.region ? region : memory.region_near(tag.region);
    // A kernel may have freed it since.
    if (region.host != nullptr) {
      copy_marked(region.host, tag.line - region.start, lines_[number].bytes.data(), tag.written);
    }
    if (region.taint != nullptr) {
      copy_marked(region.taint, tag.line - region.start, lines_[number].taint.data(), tag.written);
    }
  }
}

void WriteBuffer::clear() {
  tags_.clear();
  lines_.clear();
  regions_.clear();
  blames_.clear();
  std::ranges::fill(slots_, 0);
  latest_ = 0;
}

}  // namespace ulpgate::ptx
