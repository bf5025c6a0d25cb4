#include "harness/ptx/sanitize/global_races.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>

#include "harness/ptx/exec/block.h"

namespace ulpgate::ptx {
namespace {

/// The bytes among `marks` in which the two differ.
std::uint64_t differing(const LineUse& a, const LineUse& b, std::uint64_t marks) {
  std::uint64_t found = 0;
  for (; marks != 0; marks &= marks - 1) {
    const auto byte = static_cast<unsigned>(std::countr_zero(marks));
    found |= a.bytes.at(byte) != b.bytes.at(byte) ? std::uint64_t{1} << byte : 0;
  }
  return found;
}

void add(const LineUse& use, LineUse& total) {
  if (total.written == 0) {
    total.bytes = use.bytes;
  } else {
    for (std::uint64_t marks = use.written; marks != 0; marks &= marks - 1) {
      const auto byte = static_cast<unsigned>(std::countr_zero(marks));
      total.bytes.at(byte) = use.bytes.at(byte);
    }
  }
  total.read |= use.read;
  total.written |= use.written;
  total.changed |= use.changed;
  total.rewritten |= use.rewritten;
  total.summed |= use.summed;
  total.read_origin = use.read != 0 ? use.read_origin : total.read_origin;
  total.write_origin = (use.written | use.summed) != 0 ? use.write_origin : total.write_origin;
}

}  // namespace

void AccessLog::start(GlobalRaceFinder& finder, std::uint64_t block) {
  *this = {};
  finder_ = &finder;
  block_ = block;
}

LineUse& AccessLog::use_of(Address address) {
  const Address line = address - address % line_bytes;
  if (latest_ == nullptr || latest_->first != line) {
    latest_ = &*lines_.try_emplace(line).first;
  }
  return latest_->second;
}

bool AccessLog::logs_reads_of(const Region& region) {
  if (finder_->written_regions_.contains(region.start)) {
    return true;
  }
  unlogged_regions_.insert(region.start);
  return false;
}

void AccessLog::read(Address address, unsigned bytes, std::uint32_t origin) {
  LineUse& use = use_of(address);
  use.read |= marks_of(address, bytes) & ~use.written;
  use.read_origin = origin;
}

void AccessLog::write(const Region& region, Address address, const void* value, unsigned bytes,
                      bool is_new, std::uint32_t origin) {
  LineUse& use = use_of(address);
  if (use.written == 0) {
    written_regions_.insert(region.start);
  }
  const std::uint64_t marks = marks_of(address, bytes);
  use.rewritten |= is_new ? marks & use.written : 0;
  use.changed |= is_new ? marks : 0;
  use.written |= marks;
  use.write_origin = origin;
  std::memcpy(&use.bytes[address % line_bytes], value, bytes);
}

void AccessLog::sum(const Region& region, Address address, unsigned bytes, std::uint32_t origin) {
  written_regions_.insert(region.start);
  LineUse& use = use_of(address);
  use.summed |= marks_of(address, bytes);
  use.write_origin = use.written == 0 ? origin : use.write_origin;
}

void AccessLog::synchronise() {
  finder_->take(*this, /*publishes=*/true);
}

bool GlobalRaceFinder::learn_written_regions(std::span<const AccessLog> logs) {
  for (const AccessLog& log : logs) {
    written_regions_.insert(log.written_regions_.begin(), log.written_regions_.end());
  }
  return std::ranges::any_of(logs, [&](const AccessLog& log) {
    return std::ranges::any_of(log.unlogged_regions_,
                               [&](Address region) { return written_regions_.contains(region); });
  });
}

void GlobalRaceFinder::finish(AccessLog& log) {
  take(log, /*publishes=*/false);
  if (!finding_.empty()) {
    throw Fault(Fault::Kind::race, finding_);
  }
}

void GlobalRaceFinder::take(AccessLog& log, bool publishes) {
  ++now_;
  written_regions_.merge(log.written_regions_);
  for (const auto& [address, use] : log.lines_) {
    Line& line = lines_[address];
    look_for_race(log, address, use, line.unpublished);
    if (line.published_at > log.synchronised_at_) {
      look_for_race(log, address, use, line.published);
    }
    if (publishes) {
      line.published = use;
      line.published_at = now_;
    } else {
      add(use, line.unpublished);
    }
  }
  log.lines_ = {};
  log.latest_ = nullptr;
  log.synchronised_at_ = now_;
}

void GlobalRaceFinder::look_for_race(const AccessLog& log, Address line, const LineUse& own,
                                     const LineUse& other) {
  struct Clash {
    std::uint64_t marks;
    std::string_view own;
    std::string_view other;
  };
  const std::uint64_t by_both = own.written & other.written;
  const std::array<Clash, 7> clashes = {{
      {differing(own, other, by_both) | (by_both & (own.rewritten | other.rewritten)), "write",
       "write"},
      {own.read & other.changed, "read", "write"},
      {own.changed & other.read, "write", "read"},
      {own.summed & other.written, "atomic sum", "write"},
      {own.written & other.summed, "write", "atomic sum"},
      {own.summed & other.read, "atomic sum", "read"},
      {own.read & other.summed, "read", "atomic sum"},
  }};
  const auto* clash =
      std::ranges::find_if(clashes, [](const Clash& each) { return each.marks != 0; });
  if (clash == clashes.end() || !finding_.empty()) {
    return;
  }
  const auto place = [&](const LineUse& use, std::string_view access) {
    return program_.origins[access == "read" ? use.read_origin : use.write_origin].place();
  };
  const Address address = line + static_cast<Address>(std::countr_zero(clash->marks));
  const Region region = memory_.region_near(address);
  finding_ = fmt::format(
      "a race between blocks on global memory, at offset {} of an allocation of {} bytes: nothing "
      "orders the {} by block ({}) at {}, and the {} by another block at {}",
      address - region.start, region.size, clash->own,
      fmt::join(coordinates(log.block_, launch_.grid), ", "), place(own, clash->own), clash->other,
      place(other, clash->other));
}

}  // namespace ulpgate::ptx
