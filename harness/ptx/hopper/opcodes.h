// The lowerings of asynchronous operations, of what waits for them, and of clusters.
#pragma once

#include "harness/ptx/lower/lowering.h"

namespace ulpgate::ptx {

Opcodes mbarrier_opcodes();
Opcodes cluster_opcodes();
Opcodes fence_opcodes();
Opcodes tensor_map_opcodes();
Opcodes warpgroup_opcodes();

// For opcodes that are shared, once the modifier that names the form has been taken.
/// cp.async.bulk, cp.reduce.async.bulk and their waits.
void lower_bulk_copy(Lowering& l);
/// st.async and red.async.
void lower_async_store(Lowering& l);
void lower_cluster_barrier(Lowering& l);
/// cp.async.mbarrier.arrive. The thread's copies land at once, but count as done only for those who
/// wait on the mbarrier, or after a wait of the warp's own.
void arrive_for_copies(Lowering& l);
void finish_tracked_copies(Warp& warp);
/// Lands one lane's cp.async copies, and returns them.
std::vector<PendingCopy> land_copies(Warp& warp, unsigned lane);
/// Lowers isspacep if it asks about shared memory, and returns whether it did.
bool lower_shared_test(Lowering& l);

/// Refuses an instruction that the simulated arch does not have.
void require_hopper(const Lowering& l);
/// Adds a step that uses the block's AsyncBlock, and that the shadow does not run.
Step& emit_async(Lowering& l, Handler handler, const Registers& outputs, const Registers& inputs);
/// The base and the offset together, in a wide register.
Register whole_address(Lowering& l, const Location& where);

/// An operand of a step in one lane.
template <class T>
T operand_of(const Warp& warp, const Step& step, std::size_t index, unsigned lane) {
  return warp.lanes<T>(step.operands[index])[lane];
}

}  // namespace ulpgate::ptx
