// cp.async. A copy lands only at the wait that covers it, and its target is uninitialised until
// then, so a read that comes too early and a copy that starts too early both show.
#include <algorithm>
#include <utility>

#include "harness/ptx/exec/block.h"
#include "harness/ptx/hopper/opcodes.h"
#include "harness/ptx/instructions/access.h"
#include "harness/ptx/instructions/all.h"

namespace ulpgate::ptx {
namespace {

void write_target(Warp& warp, const PendingCopy& copy, const void* bytes, const void* taint) {
  LaneAccess target(warp, *copy.step, copy.lane, Space::shared, copy.target, copy.size, copy.size);
  target.manner = Touch::Manner::copy;
  target.is_landing = bytes == &copy.bytes;
  target.write(bytes, taint);
}

/// Its operands are the target, the source, the size, and how many of those bytes are not zeros.
void start_copies(Warp& warp, const Step& step) {
  const std::uint32_t size = *warp.lanes<std::uint32_t>(step.operands[2]);
  decltype(PendingCopy::bytes) all_unset;
  all_unset.fill(unset);
  for_each_lane(warp.active, [&](unsigned lane) {
    const std::uint32_t present = warp.lanes<std::uint32_t>(step.operands[3])[lane];
    if (present > size) {
      warp.fault(lane, Fault::Kind::illegal_instruction, "a copy's source size exceeds its size");
    }
    PendingCopy copy{{},   {},   address_of(warp, step, lane), &step,
                     size, lane, warp.copy_groups[lane]};
    write_target(warp, copy, &all_unset, &all_unset);
    if (present > 0) {
      const Address source = warp.lanes<Address>(step.operands[1])[lane];
      LaneAccess(warp, step, lane, Space::global, source, present, size)
          .read(&copy.bytes, &copy.taint);
    }
    warp.copies.push_back(copy);
  });
}

void commit_group(Warp& warp, const Step& /*step*/) {
  for_each_lane(warp.active, [&](unsigned lane) { ++warp.copy_groups[lane]; });
}

/// Lands all but the latest `immediate` committed groups of each active lane.
void wait_for_groups(Warp& warp, const Step& step) {
  if (warp.block->async != nullptr) {
    finish_tracked_copies(warp);
  }
  std::size_t kept = 0;
  for (const PendingCopy& copy : warp.copies) {
    if ((warp.active & lane_bits[copy.lane]) != 0 &&
        std::cmp_greater(warp.copy_groups[copy.lane] - copy.group, step.immediate)) {
      write_target(warp, copy, &copy.bytes, &copy.taint);
    } else {
      warp.copies[kept++] = copy;
    }
  }
  warp.copies.resize(kept);
}

void copy_async(Lowering& l) {
  Lowering::require(l.take("async"));
  if (l.take("bulk")) {
    lower_bulk_copy(l);
    return;
  }
  if (l.take("mbarrier")) {
    arrive_for_copies(l);
    return;
  }
  const std::string_view action = l.take_any({"commit_group", "wait_group", "wait_all"});
  if (action == "commit_group" || action == "wait_all") {
    l.emit(commit_group, {}, {});
  }
  if (action.starts_with("wait")) {
    const std::uint64_t left = action == "wait_all" ? 0 : l.operand(0).bits;
    l.emit(wait_for_groups, {}, {}).immediate = static_cast<std::int64_t>(left);
  }
  if (!action.empty()) {
    return;
  }
  const std::size_t policies = l.take("L2::cache_hint") ? 1 : 0;
  Lowering::require(l.take_space() == Space::shared && l.take_space() == Space::global);
  take_ordering(l);
  const std::uint64_t size = l.operand(2).bits;
  Lowering::require(size == 4 || size == 8 || size == 16);
  Register present = l.constant(size);
  if (l.operand_count() > 3 + policies) {
    present = l.source(3);
    if (l.is_predicate(3)) {  // which, if it is true, says to ignore the source
      present = l.apply([](std::uint32_t p, std::uint32_t all) { return (p & 1U) != 0 ? 0 : all; },
                        present, l.constant(size));
    }
  }
  const Register source = whole_address(l, l.location(1, Space::global));
  emit_access(l, start_copies, {}, l.location(0, Space::shared),
              {source, l.constant(size), l.resized(present, false)});
}

}  // namespace

std::vector<PendingCopy> land_copies(Warp& warp, unsigned lane) {
  const auto own = std::ranges::stable_partition(
      warp.copies, [&](const PendingCopy& copy) { return copy.lane != lane; });
  std::vector<PendingCopy> landed(own.begin(), own.end());
  warp.copies.erase(own.begin(), own.end());
  for (const PendingCopy& copy : landed) {
    write_target(warp, copy, &copy.bytes, &copy.taint);
  }
  return landed;
}

Opcodes async_copy_opcodes() {
  return {{"cp", copy_async}};
}

}  // namespace ulpgate::ptx
