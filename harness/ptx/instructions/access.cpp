#include "harness/ptx/instructions/access.h"

#include <fmt/format.h>

#include "harness/ptx/block.h"
#include "harness/ptx/twin.h"

namespace ulpgate::ptx {
namespace {

/// Shared and local addresses are 32 bits wide, and wrap there.
Address to_generic(Space space, Address address) {
  return space > Space::global ? window_of(space) + (address & 0xffffffffU) : address;
}

std::string_view name_of(Space space) {
  constexpr std::array<std::string_view, 5> names = {"", "global memory", "shared memory",
                                                     "local memory", "the parameters"};
  return names.at(static_cast<std::size_t>(space));
}

Region region_of(Warp& warp, unsigned lane, Space space, Address generic) {
  const Block& block = *warp.block;
  const std::uint64_t own = lane * warp.local_bytes;
  switch (space) {
    case Space::shared:
      return block.shared;
    case Space::parameter:
      return block.parameters;
    case Space::local:
      return {window_of(space), warp.local_bytes, warp.local.data() + own,
              warp.local_doubt.data() + own};
    default:
      return block.global->region_near(generic);
  }
}

std::string describe_access(Space space, const Region& region, Address generic, unsigned bytes,
                            bool writes) {
  const std::string what = fmt::format("{} of {} bytes", writes ? "write" : "read", bytes);
  if (space == Space::global && region.host == nullptr) {
    return fmt::format("{} at {:#x}, where nothing is allocated", what, generic);
  }
  const auto offset = static_cast<std::int64_t>(generic - region.start);
  return fmt::format("{} at offset {} of {} of {} bytes", what,
                     space == Space::global ? offset : static_cast<std::int32_t>(offset),
                     space == Space::global ? "an allocation" : name_of(space), region.size);
}

void count(const Warp& warp, bool writes, int threads, unsigned bytes) {
  Counts& counts = warp.block->counts;
  const auto accesses = static_cast<std::uint64_t>(threads);
  (writes ? counts.stores : counts.loads) += accesses;
  (writes ? counts.bytes_stored : counts.bytes_loaded) += accesses * bytes;
}

Touch::Manner manner_of(const Step& step) {
  return step.is_strong ? Touch::Manner::strong : Touch::Manner::plain;
}

Touch touch_of(const Warp& warp, const Step& step, unsigned lane, Touch::Manner manner) {
  return {.origin = step.origin,
          .thread = static_cast<std::uint16_t>(warp.thread(lane)),
          .manner = manner};
}

[[noreturn]] void report_race(Warp& warp, unsigned lane, const Touch& earlier, std::uint64_t offset,
                              bool writes) {
  const Block& block = *warp.block;
  warp.fault(
      lane, Fault::Kind::race,
      fmt::format("a race on shared memory at offset {}: no {} lies between the {} by {} at "
                  "{} and this {}",
                  offset, earlier.thread / warp_size == warp.number ? "__syncwarp" : "barrier",
                  earlier.writes ? "write" : "read", block.name_thread(earlier.thread),
                  block.program->origins[earlier.origin].place(), writes ? "write" : "read"));
}

void watch_read(Warp& warp, unsigned lane, const Touch& touch, std::uint64_t offset,
                unsigned bytes) {
  std::optional<RaceFinder>& races = warp.block->races;
  if (const Touch* earlier = races ? races->read(touch, offset, bytes) : nullptr) {
    report_race(warp, lane, *earlier, offset, false);
  }
}

void watch_write(Warp& warp, unsigned lane, const Touch& touch, std::uint64_t offset,
                 unsigned bytes, bool is_new) {
  std::optional<RaceFinder>& races = warp.block->races;
  if (const Touch* earlier = races ? races->write(touch, offset, bytes, is_new) : nullptr) {
    report_race(warp, lane, *earlier, offset, true);
  }
}

bool has_doubt(const void* doubt, std::size_t bytes) {
  std::byte any{};
  for (std::size_t i = 0; i < bytes; ++i) {
    any |= static_cast<const std::byte*>(doubt)[i];
  }
  return any != std::byte{};
}

/// The usual case, in which all lanes stay within one region. Those that are not active take the
/// first active lane's place.
struct Together {
  Space space = Space::generic;
  Region region;
  Lanes<std::uint64_t> offsets;
};

ULPGATE_VECTORISED bool find_offsets(const Address* bases, Address offset, Address wrap,
                                     Mask active, unsigned bytes, std::uint64_t lane_stride,
                                     Together& at) {
  const Address start = at.region.start & wrap;
  const Address last = at.region.size - bytes;
  const Address first = bases[std::countr_zero(active)];
  Address strays = 0;
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    const Address chosen = 0 - (Address{active} >> lane & 1U);
    const Address address = (((bases[lane] & chosen) | (first & ~chosen)) + offset) & wrap;
    const Address place = address - start;
    // Places are far below 2^63, so the sign of a difference tells the order.
    strays |= ((place | (last - place)) >> 63U) | (address & (bytes - 1));
    at.offsets[lane] = place;
  }
  for (unsigned lane = 0; lane_stride != 0 && lane < warp_size; ++lane) {
    at.offsets[lane] += lane * lane_stride;
  }
  return strays == 0;
}

bool are_together(Warp& warp, const Step& step, unsigned bytes, Together& at) {
  const Address first = to_generic(step.space, address_of(warp, step, warp.first_lane()));
  at.space = step.space == Space::generic ? space_of(first) : step.space;
  at.region = region_of(warp, 0, at.space, first);
  return at.region.size >= bytes && !warp.is_twin &&
         find_offsets(warp.lanes<Address>(step.operands[step.outputs]),
                      static_cast<Address>(step.immediate),
                      step.space > Space::global ? 0xffffffffU : ~Address{0}, warp.active, bytes,
                      at.space == Space::local ? warp.local_bytes : 0, at);
}

template <class Item>
void gather(const std::byte* start, const Together& at, Lanes<Item>& items) {
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    std::memcpy(&items[lane], start + at.offsets[lane], sizeof(Item));
  }
}

template <std::size_t Bytes>
void load_together(Warp& warp, const Step& step, const Together& at, Cargo<Bytes>& cargo) {
  gather(at.region.host, at, cargo.values);
  if (at.region.doubt != nullptr) {
    gather(at.region.doubt, at, cargo.doubts);
    cargo.has_doubts = has_doubt(&cargo.doubts, sizeof cargo.doubts);
  }
  if (at.space == Space::global) {
    count(warp, false, std::popcount(warp.active), Bytes);
  } else if (at.space == Space::shared) {
    for_each_lane(warp.active, [&](unsigned lane) {
      watch_read(warp, lane, touch_of(warp, step, lane, manner_of(step)), at.offsets[lane], Bytes);
    });
  }
}

/// For values that are not in doubt.
template <std::size_t Bytes>
void store_together(Warp& warp, const Step& step, const Together& at, const Cargo<Bytes>& cargo) {
  if (at.space == Space::global) {
    WriteBuffer& writes = *warp.block->writes;
    bool is_new = false;
    for_each_lane(warp.active, [&](unsigned lane) {
      const Address address = at.region.start + at.offsets[lane];
      WriteBuffer::Line& line = writes.claim(at.region, address, Bytes);
      std::byte* host = &line.bytes[address % line_bytes];
      is_new = is_new || std::memcmp(host, &cargo.values[lane], Bytes) != 0;
      std::memcpy(host, &cargo.values[lane], Bytes);
      std::memset(&line.doubt[address % line_bytes], 0, Bytes);
    });
    writes.changes += is_new ? 1 : 0;
    count(warp, true, std::popcount(warp.active), Bytes);
    return;
  }
  for_each_lane(warp.active, [&](unsigned lane) {
    std::byte* host = at.region.host + at.offsets[lane];
    if (at.space == Space::shared) {
      watch_write(warp, lane, touch_of(warp, step, lane, manner_of(step)), at.offsets[lane], Bytes,
                  std::memcmp(host, &cargo.values[lane], Bytes) != 0);
    }
    std::memcpy(host, &cargo.values[lane], Bytes);
    std::memset(at.region.doubt + at.offsets[lane], 0, Bytes);
  });
}

/// After a butterfly, lanes hold copies of a sum that may differ in their last bits, and it is
/// usual for all to store theirs. One of them wins, so the others take its value and are no race.
template <std::size_t Bytes>
void agree_on_copies(const Warp& warp, const Step& step, Cargo<Bytes>& cargo) {
  const Address* bases = warp.lanes<Address>(step.operands[0]);
  for_each_lane(warp.active, [&](unsigned lane) {
    Mask same = 0;
    for (unsigned other = 0; other < warp_size; ++other) {
      same |=
          static_cast<Mask>(bases[other]) == static_cast<Mask>(bases[lane]) ? lane_bits[other] : 0;
    }
    cargo.values[lane] = cargo.values[std::bit_width(same & warp.active) - 1];
  });
}

/// Whatever the lanes move for an unsure reason is wholly in doubt.
template <std::size_t Bytes>
void add_unsure(const Warp& warp, const Step& step, Cargo<Bytes>& cargo) {
  const Mask unsure = unsure_lanes(warp, step);
  if (unsure != 0 && !cargo.has_doubts) {
    cargo.doubts = {};
    cargo.has_doubts = true;
  }
  for_each_lane(unsure, [&](unsigned lane) { cargo.doubts[lane].fill(unset); });
}

}  // namespace

Space space_of(Address generic) {
  for (const Space space : {Space::shared, Space::local, Space::parameter}) {
    if ((generic + (Address{1} << 47U)) >> 48U == window_of(space) >> 48U) {
      return space;
    }
  }
  return Space::global;
}

Mask unsure_lanes(const Warp& warp, const Step& step) {
  if (warp.twin == nullptr) {
    return 0;
  }
  const std::uint32_t base = step.operands[step.outputs];
  Mask lanes = warp.unsure;
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    const bool differs = warp.lanes<Address>(base)[lane] != warp.twin_lanes<Address>(base)[lane];
    lanes |= differs ? lane_bits[lane] : 0;
  }
  return lanes & warp.active;
}

void note_poll(Warp& warp, Space space) {
  ++warp.polls;
  warp.block->global_polls += space == Space::global ? 1 : 0;
}

LaneAccess::LaneAccess(Warp& warp, const Step& step, unsigned lane, unsigned bytes)
    : LaneAccess(warp, step, lane, step.space, address_of(warp, step, lane), bytes, bytes) {}

LaneAccess::LaneAccess(Warp& warp, const Step& step, unsigned lane, Space space, Address address,
                       unsigned bytes, unsigned alignment)
    : manner(manner_of(step)),
      warp_(warp),
      step_(step),
      lane_(lane),
      bytes_(bytes),
      alignment_(alignment),
      generic_(to_generic(space, address)),
      space_(space == Space::generic ? space_of(generic_) : space),
      region_(region_of(warp, lane, space_, generic_)) {}

std::string_view LaneAccess::space_name() const {
  return name_of(space_);
}

bool LaneAccess::check(bool writes) const {
  const bool is_inside = region_.holds(generic_, bytes_) && (space_ != Space::parameter || !writes);
  const bool is_aligned = (generic_ & (alignment_ - 1)) == 0;
  if (warp_.is_twin) {
    return is_inside && is_aligned;
  }
  if (!is_inside) {
    warp_.fault(lane_, Fault::Kind::illegal_address,
                "out-of-bounds " + describe_access(space_, region_, generic_, bytes_, writes));
  }
  if (!is_aligned) {
    warp_.fault(lane_, Fault::Kind::misaligned_address,
                "misaligned " + describe_access(space_, region_, generic_, bytes_, writes));
  }
  if (space_ == Space::global && is_counted) {
    count(warp_, writes, 1, bytes_);
  }
  return true;
}

bool LaneAccess::read(void* value, void* doubt) const {
  if (!check(false)) {
    return false;
  }
  const std::uint64_t offset = generic_ - region_.start;
  const std::byte* host = region_.host + offset;
  const std::byte* host_doubt = region_.doubt == nullptr ? nullptr : region_.doubt + offset;
  if (space_ == Space::shared && !warp_.is_twin) {
    watch_read(warp_, lane_, touch_of(warp_, step_, lane_, manner), offset, bytes_);
  } else if (const WriteBuffer::Line* line = warp_.block->writes->find(region_, generic_)) {
    host = &line->bytes[generic_ % line_bytes];
    host_doubt = &line->doubt[generic_ % line_bytes];
  }
  std::memcpy(value, host, bytes_);
  if (host_doubt == nullptr) {
    std::memset(doubt, 0, bytes_);
    return false;
  }
  if (warp_.is_twin) {
    toggle(value, host_doubt, bytes_);
    return false;
  }
  std::memcpy(doubt, host_doubt, bytes_);
  return has_doubt(doubt, bytes_);
}

bool LaneAccess::write(const void* value, const void* doubt) const {
  if (!check(true)) {
    return false;
  }
  WriteBuffer& writes = *warp_.block->writes;
  const std::uint64_t offset = generic_ - region_.start;
  WriteBuffer::Line* line =
      space_ == Space::global ? &writes.claim(region_, generic_, bytes_) : nullptr;
  std::byte* host = line != nullptr ? &line->bytes[generic_ % line_bytes] : region_.host + offset;
  std::byte* host_doubt =
      line != nullptr ? &line->doubt[generic_ % line_bytes] : region_.doubt + offset;
  const bool is_new = std::memcmp(host, value, bytes_) != 0;
  if (warp_.is_twin) {
    std::memcpy(host_doubt, value, bytes_);
    toggle(host_doubt, host, bytes_);
    if (line != nullptr && is_new) {
      writes.blame(generic_, bytes_, [&] { return doubt_finding(warp_, step_, lane_); });
    }
    return false;
  }
  const bool is_doubtful = doubt != nullptr && has_doubt(doubt, bytes_);
  if (space_ == Space::shared) {
    watch_write(warp_, lane_, touch_of(warp_, step_, lane_, manner), offset, bytes_, is_new);
  } else if (line != nullptr) {
    writes.changes += is_new ? 1 : 0;
    if (is_doubtful) {
      writes.blame(generic_, bytes_, [&] { return doubt_finding(warp_, step_, lane_); });
    }
  }
  std::memcpy(host, value, bytes_);
  is_doubtful ? std::memcpy(host_doubt, doubt, bytes_) : std::memset(host_doubt, 0, bytes_);
  return is_new;
}

template <std::size_t Bytes>
void load_cargo(Warp& warp, const Step& step, Cargo<Bytes>& cargo) {
  Together at;
  if (are_together(warp, step, Bytes, at) && !warp.block->writes->touches(at.region)) {
    load_together(warp, step, at, cargo);
  } else {
    cargo = {};
    for_each_lane(warp.active, [&](unsigned lane) {
      const LaneAccess access(warp, step, lane, Bytes);
      cargo.has_doubts = access.read(&cargo.values[lane], &cargo.doubts[lane]) || cargo.has_doubts;
    });
  }
  if (step.is_strong && !warp.is_twin) {
    note_poll(warp, at.space);
  }
  for_each_lane(cargo.has_doubts && warp.twin == nullptr ? warp.active : 0, [&](unsigned lane) {
    if (has_doubt(&cargo.doubts[lane], Bytes)) {
      meet_doubt(warp, step, lane, LaneAccess(warp, step, lane, Bytes).space_name());
    }
  });
  // A lane that is only on a detour reads what its twin would.
  const Mask on_detour = std::exchange(warp.unsure, 0);
  add_unsure(warp, step, cargo);
  warp.unsure = on_detour;
}

template <std::size_t Bytes>
void store_cargo(Warp& warp, const Step& step, Cargo<Bytes>& cargo) {
  add_unsure(warp, step, cargo);
  if (warp.has_run_butterfly && (step.space == Space::shared || step.space == Space::generic) &&
      space_of(to_generic(step.space, address_of(warp, step, warp.first_lane()))) ==
          Space::shared) {
    agree_on_copies(warp, step, cargo);
  }
  Together at;
  if (!cargo.has_doubts && are_together(warp, step, Bytes, at) && at.space != Space::parameter) {
    store_together(warp, step, at, cargo);
    return;
  }
  for_each_lane(warp.active, [&](unsigned lane) {
    LaneAccess(warp, step, lane, Bytes)
        .write(&cargo.values[lane], cargo.has_doubts ? &cargo.doubts[lane] : nullptr);
  });
}

template void load_cargo(Warp&, const Step&, Cargo<1>&);
template void load_cargo(Warp&, const Step&, Cargo<2>&);
template void load_cargo(Warp&, const Step&, Cargo<4>&);
template void load_cargo(Warp&, const Step&, Cargo<8>&);
template void load_cargo(Warp&, const Step&, Cargo<16>&);
template void load_cargo(Warp&, const Step&, Cargo<32>&);
template void store_cargo(Warp&, const Step&, Cargo<1>&);
template void store_cargo(Warp&, const Step&, Cargo<2>&);
template void store_cargo(Warp&, const Step&, Cargo<4>&);
template void store_cargo(Warp&, const Step&, Cargo<8>&);
template void store_cargo(Warp&, const Step&, Cargo<16>&);
template void store_cargo(Warp&, const Step&, Cargo<32>&);

Step& emit_access(Lowering& l, Handler handler, const Registers& outputs, const Location& where,
                  Registers inputs) {
  inputs.insert(inputs.begin(), l.resized(where.base, true));
  Step& step = l.emit(handler, outputs, inputs);
  step.space = where.space;
  step.immediate = where.offset;
  step.is_once = true;
  l.program().communicates |= step.is_strong && where.space <= Space::global;
  return step;
}

void take_ordering(Lowering& l) {
  l.ignore({"L1::", "L2::"});
  while (!l.take_any({"volatile", "relaxed", "acquire", "release", "acq_rel", "cv"}).empty()) {
    l.make_strong();
  }
  while (!l.take_any({"nc", "weak", "mmio", "cta", "cluster", "gpu", "sys", "ca", "cg", "cs", "lu",
                      "wb", "wt"})
              .empty()) {
  }
}

}  // namespace ulpgate::ptx
