#include "harness/ptx/instructions/warp_access.h"

#include <cstring>
#include <utility>

#include "harness/ptx/instructions/spaces.h"
#include "harness/ptx/memory/footprint.h"
#include "harness/ptx/sanitize/taint.h"

namespace ulpgate::ptx {
namespace {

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

bool are_together(Warp& warp, const Step& step, unsigned bytes, bool writes, Together& at) {
  const Address first = to_generic(step.space, address_of(warp, step, warp.first_lane()));
  at.space = step.space == Space::generic ? space_of(first) : step.space;
  at.region = region_of(warp, 0, at.space, first);
  return at.region.size >= bytes && !warp.is_shadow &&
         (at.space != Space::global || !is_watched_in_cluster(warp, at.region, writes)) &&
         find_offsets(warp.lanes<Address>(step.operands[step.outputs]),
                      static_cast<Address>(step.immediate),
                      step.space > Space::global ? 0xffffffffU : ~Address{0}, warp.active, bytes,
                      at.space == Space::local ? warp.local_bytes : 0, at);
}

void watch_async_lanes(Warp& warp, const Together& at, unsigned bytes, bool writes) {
  for_each_lane(at.space == Space::shared && warp.block->async_races != nullptr ? warp.active : 0,
                [&](unsigned lane) {
                  watch_async(warp, lane, warp.block->shared_start + at.offsets[lane], bytes,
                              writes);
                });
}

template <class Item>
void gather(const std::byte* start, const Together& at, Lanes<Item>& items) {
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    std::memcpy(&items[lane], start + at.offsets[lane], sizeof(Item));
  }
}

template <std::size_t Bytes>
void load_together(Warp& warp, const Step& step, const Together& at, WarpAccess<Bytes>& moved) {
  gather(at.region.host, at, moved.values);
  if (at.region.taint != nullptr) {
    gather(at.region.taint, at, moved.taints);
    moved.has_taints = has_taint(&moved.taints, sizeof moved.taints);
  }
  if (at.space == Space::global) {
    count(warp, false, std::popcount(warp.active), Bytes);
    if (FootprintRecorder* recorder = warp.block->recorder) {
      recorder->note_reads(at.region.start, at.offsets, Bytes, step.is_strong);
    }
    if (AccessLog* log = log_for(warp, step); log != nullptr && log->logs_reads_of(at.region)) {
      for_each_lane(warp.active, [&](unsigned lane) {
        log->read(at.region.start + at.offsets[lane], Bytes, step.origin);
      });
    }
  } else if (at.space == Space::shared && warp.block->races != nullptr) {
    watch_async_lanes(warp, at, Bytes, /*writes=*/false);
    const std::uint64_t start = warp.block->shared_start;
    for_each_lane(warp.active, [&](unsigned lane) {
      watch_read(warp, lane, touch_of(warp, step, lane, manner_of(step)), start + at.offsets[lane],
                 Bytes);
    });
  }
}

/// For values that are not tainted.
template <std::size_t Bytes>
void store_together(Warp& warp, const Step& step, const Together& at,
                    const WarpAccess<Bytes>& moved) {
  if (at.space == Space::global) {
    WriteBuffer& writes = *warp.block->writes;
    // NOLINTNEXTLINE(misc-const-correctness): the lambda below changes it.
    AccessLog* log = log_for(warp, step);
    bool is_new = false;
    for_each_lane(warp.active, [&](unsigned lane) {
      const Address address = at.region.start + at.offsets[lane];
      WriteBuffer::Line& line = writes.claim(at.region, address, Bytes);
      std::byte* host = &line.bytes[address % line_bytes];
      const bool changes = std::memcmp(host, &moved.values[lane], Bytes) != 0;
      is_new = is_new || changes;
      if (log != nullptr) {
        log->write(at.region, address, &moved.values[lane], Bytes, changes, step.origin);
      }
      std::memcpy(host, &moved.values[lane], Bytes);
      std::memset(&line.taint[address % line_bytes], 0, Bytes);
    });
    writes.changes += is_new ? 1 : 0;
    if (FootprintRecorder* recorder = warp.block->recorder) {
      recorder->note_writes(at.region.start, at.offsets, Bytes, step.is_strong, is_new);
    }
    count(warp, true, std::popcount(warp.active), Bytes);
    return;
  }
  watch_async_lanes(warp, at, Bytes, /*writes=*/true);
  for_each_lane(warp.active, [&](unsigned lane) {
    std::byte* host = at.region.host + at.offsets[lane];
    if (at.space == Space::shared) {
      watch_write(warp, lane, touch_of(warp, step, lane, manner_of(step)),
                  warp.block->shared_start + at.offsets[lane], Bytes,
                  std::memcmp(host, &moved.values[lane], Bytes) != 0);
    }
    std::memcpy(host, &moved.values[lane], Bytes);
    std::memset(at.region.taint + at.offsets[lane], 0, Bytes);
  });
}

/// After a butterfly, lanes hold copies of a sum that may differ in their last bits, and it is
/// usual for all to store theirs. One of them wins, so the others take its value and are no race.
template <std::size_t Bytes>
void agree_on_copies(const Warp& warp, const Step& step, WarpAccess<Bytes>& moved) {
  const Address* bases = warp.lanes<Address>(step.operands[0]);
  for_each_lane(warp.active, [&](unsigned lane) {
    Mask same = 0;
    for (unsigned other = 0; other < warp_size; ++other) {
      same |=
          static_cast<Mask>(bases[other]) == static_cast<Mask>(bases[lane]) ? lane_bits[other] : 0;
    }
    moved.values[lane] = moved.values[std::bit_width(same & warp.active) - 1];
  });
}

/// Whatever a lane moves because of a tainted branch or address is wholly tainted.
template <std::size_t Bytes>
void add_unsure(const Warp& warp, const Step& step, WarpAccess<Bytes>& moved) {
  const Mask unsure = unsure_lanes(warp, step);
  if (unsure != 0 && !moved.has_taints) {
    moved.taints = {};
    moved.has_taints = true;
  }
  for_each_lane(unsure, [&](unsigned lane) { moved.taints[lane].fill(unset); });
}

}  // namespace

template <std::size_t Bytes>
void load_warp(Warp& warp, const Step& step, WarpAccess<Bytes>& moved) {
  Together at;
  if (are_together(warp, step, Bytes, /*writes=*/false, at) &&
      !warp.block->writes->touches(at.region)) {
    load_together(warp, step, at, moved);
  } else {
    moved = {};
    for_each_lane(warp.active, [&](unsigned lane) {
      const LaneAccess access(warp, step, lane, Bytes);
      moved.has_taints = access.read(&moved.values[lane], &moved.taints[lane]) || moved.has_taints;
    });
  }
  if (step.is_strong && !warp.is_shadow) {
    note_poll(warp, step);
    synchronise_blocks(warp, step);
  }
  for_each_lane(moved.has_taints && warp.shadow == nullptr ? warp.active : 0, [&](unsigned lane) {
    if (has_taint(&moved.taints[lane], Bytes)) {
      start_shadow(warp, step, lane, LaneAccess(warp, step, lane, Bytes).space_name());
    }
  });
  // A lane that is only on a detour reads what its shadow would.
  const Mask on_detour = std::exchange(warp.unsure, 0);
  add_unsure(warp, step, moved);
  warp.unsure = on_detour;
}

template <std::size_t Bytes>
void store_warp(Warp& warp, const Step& step, WarpAccess<Bytes>& moved) {
  add_unsure(warp, step, moved);
  if (step.is_strong) {
    synchronise_blocks(warp, step);
  }
  if (warp.has_run_butterfly && (step.space == Space::shared || step.space == Space::generic) &&
      space_of(to_generic(step.space, address_of(warp, step, warp.first_lane()))) ==
          Space::shared) {
    agree_on_copies(warp, step, moved);
  }
  Together at;
  if (!moved.has_taints && are_together(warp, step, Bytes, /*writes=*/true, at) &&
      at.space != Space::parameter) {
    store_together(warp, step, at, moved);
    return;
  }
  for_each_lane(warp.active, [&](unsigned lane) {
    LaneAccess(warp, step, lane, Bytes)
        .write(&moved.values[lane], moved.has_taints ? &moved.taints[lane] : nullptr);
  });
}

template void load_warp(Warp&, const Step&, WarpAccess<1>&);
template void load_warp(Warp&, const Step&, WarpAccess<2>&);
template void load_warp(Warp&, const Step&, WarpAccess<4>&);
template void load_warp(Warp&, const Step&, WarpAccess<8>&);
template void load_warp(Warp&, const Step&, WarpAccess<16>&);
template void load_warp(Warp&, const Step&, WarpAccess<32>&);
template void store_warp(Warp&, const Step&, WarpAccess<1>&);
template void store_warp(Warp&, const Step&, WarpAccess<2>&);
template void store_warp(Warp&, const Step&, WarpAccess<4>&);
template void store_warp(Warp&, const Step&, WarpAccess<8>&);
template void store_warp(Warp&, const Step&, WarpAccess<16>&);
template void store_warp(Warp&, const Step&, WarpAccess<32>&);

}  // namespace ulpgate::ptx
