// What the runtime knows of a kernel's clusters. ptx::run checks them against the grid.
#pragma once

#include <optional>

#include "harness/sim/state/work.h"

namespace ulpgate::sim {

std::uint64_t blocks_in(const ptx::Extent& cluster);

/// The cluster that the kernel's code or cudaFuncSetAttribute has fixed, if either has.
std::optional<ptx::Extent> required_cluster(Device& gpu, const void* function);

/// 8, or 16 once the kernel has opted in. Fewer if its code says so, or the arch has no clusters.
std::uint64_t max_cluster_blocks(Device& gpu, const void* function);

/// The launch's own cluster, or else the kernel's. Throws a Fault if the kernel cannot have it.
std::optional<ptx::Extent> cluster_of(Device& gpu, const LaunchRequest& request);

/// How many fit on the GPU at once, if `resident_blocks` blocks fit on one multiprocessor.
int resident_clusters(const ptx::Arch& arch, int resident_blocks, std::uint64_t cluster_blocks);

}  // namespace ulpgate::sim
