#include "harness/ptx/hopper/state.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/ptx/hopper/opcodes.h"
#include "harness/ptx/hopper/transfers.h"

namespace ulpgate::ptx {
namespace {

[[noreturn]] void report_exit(const Block& block, std::string_view missing, unsigned thread,
                              std::uint32_t origin) {
  throw Fault(Fault::Kind::race,
              fmt::format("a block exits while a copy uses its shared memory: no {} lies between "
                          "this copy and the end of {}; {}",
                          missing, block.name(), block.locate(thread, origin)));
}

void check_copies_over(const Block& block) {
  for (const auto& [offset, barrier] : block.async->mbarriers) {
    if (!barrier.in_flight.empty()) {
      const Delivery& first = *barrier.in_flight.front();
      report_exit(block, "mbarrier wait", first.thread, first.origin);
    }
  }
  for (const auto& [queue, touch] : block.async->lent) {
    const AsyncTouch& copy = touch;
    if (std::ranges::none_of(block.warps, [&](const Warp* warp) {
          return block.ordering->knows_complete(warp->in_cluster, copy.queue, copy.number);
        })) {
      report_exit(block, "mbarrier wait of its target, followed by a cluster barrier,", copy.thread,
                  copy.origin);
    }
  }
  for (const Warp* warp : block.warps) {
    const AsyncWarp& own = async_of(*warp);
    for (const PendingStore& store : own.stores) {
      const BulkGroups& groups = own.bulk_groups[store.lane];
      // A persistent kernel that waits before each store often leaves its last one, as DeepGEMM
      // does.
      if (store.group > (groups.has_waited ? groups.committed : 0)) {
        report_exit(block,
                    store.group > groups.committed
                        ? "cp.async.bulk.commit_group and cp.async.bulk.wait_group"
                        : "cp.async.bulk.wait_group",
                    warp->cluster_thread(store.lane), store.step->origin);
      }
    }
  }
}

}  // namespace

void AsyncBlock::start(const Block& block) {
  *this = {};
  warps.resize(block.warps.size());
  warpgroups.resize((warps.size() + warpgroup_warps - 1) / warpgroup_warps);
  for (AsyncWarp& warp : warps) {
    warp.products.tags.resize(block.program->tracked_registers);
  }
}

void AsyncBlock::append_state(std::string& state) const {
  for (const auto& [offset, barrier] : mbarriers) {
    state += fmt::format("{} {} {} {} {};", barrier.pending, barrier.expected, barrier.parity,
                         barrier.expected_bytes - barrier.landed_bytes, barrier.in_flight.size());
  }
  for (const AsyncWarp& warp : warps) {
    state += std::to_string(warp.at_cluster_barrier) + ';';
  }
}

void finish_async(Block& block) {
  if (block.options->finds_races) {
    check_copies_over(block);
  }
  for (Warp* warp : block.warps) {
    for (const PendingStore& store : async_of(*warp).stores) {
      try {
        land_store(*warp, store);
      } catch (const Fault& fault) {
        throw Fault(fault.kind(),
                    fmt::format("{}; {}", fault.what(),
                                block.whereabouts(*store.step, warp->thread(store.lane))));
      }
    }
  }
}

void require_hopper(const Lowering& l) {
  if (l.options().arch.number < 90) {
    throw unsupported("it needs sm_90, and this is " + l.options().arch.name());
  }
}

Step& emit_async(Lowering& l, Handler handler, const Registers& outputs, const Registers& inputs) {
  l.program().has_async_state = true;
  Step& step = l.emit(handler, outputs, inputs);
  step.is_once = true;
  return step;
}

Register whole_address(Lowering& l, const Location& where) {
  return l.apply([](Address a, Address b) { return a + b; }, where.base,
                 l.constant(static_cast<Address>(where.offset), true));
}

}  // namespace ulpgate::ptx
