#include "harness/ptx/sanitize/race_findings.h"

#include <fmt/format.h>

#include "harness/ptx/hopper/state.h"

namespace ulpgate::ptx {
namespace {

using Wait = AsyncTouch::Wait;

std::string_view name_of(const AsyncTouch& touch) {
  return touch.wait == Wait::wgmma ? "wgmma" : "copy";
}

std::string describe_place(const Block& block, std::uint64_t offset) {
  const Block& owner = *block.cluster->blocks[offset / block.cluster->shared_stride];
  return fmt::format("offset {} of {}shared memory", offset - owner.shared_start,
                     &owner == &block ? "" : owner.name() + "'s ");
}

std::string describe(const Block& block, const Touch& touch) {
  return fmt::format("the {} by {}", touch.writes ? "write" : "read",
                     block.name_earlier(touch.thread, touch.origin));
}

std::string describe(const Block& block, const AsyncTouch& touch) {
  return fmt::format("the {} by {}", name_of(touch),
                     block.name_earlier(touch.thread, touch.origin));
}

/// What is missing between an operation and an access.
std::string missing_wait(const Block& block, const AsyncTouch& earlier, std::string_view later) {
  const std::string operation = describe(block, earlier);
  if (earlier.wait == Wait::mbarrier) {
    const std::uint64_t bytes = unannounced_bytes(*block.cluster, earlier.queue);
    return fmt::format("no mbarrier wait lies between {} and this {}{}", operation, later,
                       bytes == 0 ? ""
                                  : fmt::format(", or a wrong count of bytes let it end early: no "
                                                "expect_tx announces {} that are on their way",
                                                bytes));
  }
  const std::string_view family = earlier.wait == Wait::wgmma ? "wgmma" : "cp.async.bulk";
  if (block.ordering->any_knows_complete(earlier.queue, earlier.number)) {
    return fmt::format(
        "{} has had its {}.wait_group, but no barrier or mbarrier wait lies between that and this "
        "{}",
        operation, family, later);
  }
  return fmt::format(
      "no {0}.commit_group and {0}.wait_group, followed by a barrier or an mbarrier wait, lie "
      "between {1} and this {2}",
      family, operation, later);
}

[[noreturn]] void report_too_early(Warp& warp, unsigned lane, std::uint64_t offset, bool writes,
                                   const std::string& missing) {
  warp.fault(lane, Fault::Kind::race,
             fmt::format("{}, at {}: {}",
                         writes ? "a stage is overwritten while it is in use"
                                : "a tile is read before its wait",
                         describe_place(*warp.block, offset), missing));
}

}  // namespace

void report_race(Warp& warp, unsigned lane, const Touch& earlier, std::uint64_t offset,
                 bool writes) {
  const Block& block = *warp.block;
  const Block& owner = *block.cluster->blocks[offset / block.cluster->shared_stride];
  std::string_view missing =
      earlier.thread / warp_size == warp.in_cluster ? "__syncwarp" : "barrier";
  missing = &block.cluster->block_of(earlier.thread) == &block ? missing : "cluster barrier";
  warp.fault(
      lane, Fault::Kind::race,
      fmt::format("a race on shared memory at offset {}{}: no {} lies between {} and this {}",
                  offset - owner.shared_start, &owner == &block ? "" : " of " + owner.name(),
                  missing, describe(block, earlier), writes ? "write" : "read"));
}

void report_race(Warp& warp, unsigned lane, const AsyncTouch& earlier, std::uint64_t offset,
                 bool writes) {
  if (writes && warp.block->async_races->is_unwritten(offset)) {
    report_too_early(warp, lane, offset, /*writes=*/false,
                     "no barrier lies between this write and " + describe(*warp.block, earlier));
  }
  report_too_early(warp, lane, offset, writes,
                   missing_wait(*warp.block, earlier, writes ? "write" : "read"));
}

void report_race(Warp& warp, unsigned lane, const AsyncRace& race, const AsyncTouch& touch) {
  const Block& block = *warp.block;
  if (race.is_first_write) {
    const std::string reader =
        race.operation ? describe(block, *race.operation) : describe(block, race.access);
    report_too_early(warp, lane, race.offset, /*writes=*/false,
                     "no mbarrier wait lies between this copy and " + reader);
  }
  if (race.operation) {
    report_too_early(warp, lane, race.offset, touch.writes,
                     missing_wait(block, *race.operation, name_of(touch)));
  }
  if (race.lacks_only_fence) {
    warp.fault(lane, Fault::Kind::race,
               fmt::format("a missing fence.proxy.async, at {}: none lies between {} and this {}",
                           describe_place(block, race.offset), describe(block, race.access),
                           name_of(touch)));
  }
  report_too_early(warp, lane, race.offset, touch.writes,
                   fmt::format("no barrier or mbarrier wait lies between {} and this {}",
                               describe(block, race.access), name_of(touch)));
}

void report_race(Warp& warp, unsigned lane, const Touch& earlier, const Region& region,
                 Address address, bool writes) {
  warp.fault(
      lane, Fault::Kind::race,
      fmt::format("a race between blocks on global memory, at offset {} of an allocation of {} "
                  "bytes: no cluster barrier lies between {} and this {}",
                  address - region.start, region.size, describe(*warp.block, earlier),
                  writes ? "write" : "read"));
}

void report_early_use(Warp& warp, unsigned lane, const Touch& bulk_store, const Region& region,
                      Address address, bool writes) {
  warp.fault(
      lane, Fault::Kind::race,
      fmt::format("a bulk store's target is used before its wait, at offset {} of an allocation "
                  "of {} bytes: no cp.async.bulk.wait_group without .read lies between the copy by "
                  "{} and this {}",
                  address - region.start, region.size,
                  warp.block->name_earlier(bulk_store.thread, bulk_store.origin),
                  writes ? "write" : "read"));
}

}  // namespace ulpgate::ptx
