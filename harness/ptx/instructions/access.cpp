#include "harness/ptx/instructions/access.h"

#include <fmt/format.h>

namespace ulpgate::ptx {
namespace {

/// Shared and local addresses are 32 bits wide, and wrap there.
Address to_generic(Space space, Address address) {
  return space > Space::global ? window_of(space) + (address & 0xffffffffU) : address;
}

Space space_of(Address generic) {
  for (const Space space : {Space::shared, Space::local, Space::parameter}) {
    if ((generic + (Address{1} << 47U)) >> 48U == window_of(space) >> 48U) {
      return space;
    }
  }
  return Space::global;
}

Region region_of(const Warp& warp, unsigned lane, Space space, Address generic) {
  const Block& block = *warp.block;
  switch (space) {
    case Space::shared:
      return block.shared;
    case Space::parameter:
      return block.parameters;
    case Space::local:
      return {window_of(space), block.program->local_bytes,
              warp.local + lane * block.program->local_bytes};
    default:
      return block.global->region_near(generic);
  }
}

std::string describe_access(Space space, const Region& region, Address generic, unsigned bytes,
                            Access access) {
  const std::string what =
      fmt::format("{} of {} bytes", access == Access::read ? "read" : "write", bytes);
  if (space == Space::global && region.host == nullptr) {
    return fmt::format("{} at {:#x}, where nothing is allocated", what, generic);
  }
  constexpr std::array<std::string_view, 5> names = {"", "an allocation", "shared memory",
                                                     "local memory", "the parameters"};
  const auto offset = static_cast<std::int64_t>(generic - region.start);
  return fmt::format("{} at offset {} of {} of {} bytes", what,
                     space == Space::global ? offset : static_cast<std::int32_t>(offset),
                     names.at(static_cast<std::size_t>(space)), region.size);
}

/// The usual case, in which all lanes stay within one region. Returns false if any does not.
ULPGATE_VECTORISED bool locate_within(const Region& region, const Address* bases, Address offset,
                                      Address wrap, Mask active, unsigned bytes,
                                      Lanes<std::byte*>& hosts) {
  const Address start = region.start & wrap;
  const Address last = region.size - bytes;
  std::byte* host = region.host;
  Address strays = 0;
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    const Address chosen = 0 - (Address{active} >> lane & 1U);
    const Address address = (bases[lane] + offset) & wrap;
    const Address place = (address - start) & chosen;
    // Places are far below 2^63, so the sign of a difference tells the order.
    strays |= ((place | (last - place)) >> 63U) | (address & (bytes - 1) & chosen);
    hosts[lane] = host + (place > last ? 0 : place);
  }
  return strays == 0;
}

void count(const Warp& warp, Space space, Access access, int threads, unsigned bytes) {
  if (space == Space::global) {
    Counts& counts = warp.block->counts;
    const auto accesses = static_cast<std::uint64_t>(threads);
    (access == Access::read ? counts.loads : counts.stores) += accesses;
    (access == Access::read ? counts.bytes_loaded : counts.bytes_stored) += accesses * bytes;
  }
}

}  // namespace

Step& emit_access(Lowering& l, Handler handler, const Registers& outputs, const Location& where,
                  Registers inputs) {
  inputs.insert(inputs.begin(), l.resized(where.base, true));
  Step& step = l.emit(handler, outputs, inputs);
  step.space = where.space;
  step.immediate = where.offset;
  return step;
}

std::byte* locate(Warp& warp, unsigned lane, Space space, Address address, unsigned bytes,
                  unsigned alignment, Access access) {
  const Address generic = to_generic(space, address);
  const Space actual = space == Space::generic ? space_of(generic) : space;
  const Region region = region_of(warp, lane, actual, generic);
  if (!region.holds(generic, bytes) || (actual == Space::parameter && access == Access::write)) {
    warp.fault(lane, Fault::Kind::illegal_address,
               "out-of-bounds " + describe_access(actual, region, generic, bytes, access));
  }
  if (generic % alignment != 0) {
    warp.fault(lane, Fault::Kind::misaligned_address,
               "misaligned " + describe_access(actual, region, generic, bytes, access));
  }
  count(warp, actual, access, 1, bytes);
  return region.host + (generic - region.start);
}

void locate(Warp& warp, const Step& step, unsigned bytes, Access access, Lanes<std::byte*>& hosts) {
  const Address* bases = warp.lanes<Address>(step.operands[step.outputs]);
  const auto offset = static_cast<Address>(step.immediate);
  const Address first = to_generic(step.space, bases[warp.first_lane()] + offset);
  const Space space = step.space == Space::generic ? space_of(first) : step.space;
  if (space != Space::local && (space != Space::parameter || access == Access::read)) {
    const Region region = region_of(warp, 0, space, first);
    const Address wrap = step.space > Space::global ? 0xffffffffU : ~Address{0};
    if (region.size >= bytes &&
        locate_within(region, bases, offset, wrap, warp.active, bytes, hosts)) {
      count(warp, space, access, std::popcount(warp.active), bytes);
      return;
    }
  }
  for_each_lane(warp.active, [&](unsigned lane) {
    hosts[lane] = locate(warp, lane, step.space, bases[lane] + offset, bytes, bytes, access);
  });
}

void ignore_hints(Lowering& l) {
  l.ignore({"L1::", "L2::"});
  while (!l.take_any({"nc", "volatile", "weak", "relaxed", "acquire", "release", "acq_rel", "sc",
                      "cta", "gpu", "gl", "sys", "ca", "cg", "cs", "lu", "cv", "wb", "wt"})
              .empty()) {
  }
}

}  // namespace ulpgate::ptx
