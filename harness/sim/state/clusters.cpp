#include "harness/sim/state/clusters.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace ulpgate::sim {
namespace {

constexpr std::uint64_t max_portable_blocks = 8;

}  // namespace

std::uint64_t blocks_in(const ptx::Extent& cluster) {
  return std::uint64_t{cluster[0]} * cluster[1] * cluster[2];
}

std::optional<ptx::Extent> required_cluster(Device& gpu, const void* function) {
  if (const std::optional<ptx::Extent> fixed = ptx::cluster_of(gpu.modules.program(function), {})) {
    return fixed;
  }
  const ptx::Extent& set = gpu.modules.kernel(function).required_cluster;
  return set == ptx::Extent{} ? std::nullopt : std::optional(set);
}

std::uint64_t max_cluster_blocks(Device& gpu, const void* function) {
  if (gpu.options.arch.number < 90) {
    return 1;
  }
  const std::uint64_t most = gpu.modules.kernel(function).allows_large_clusters
                                 ? ptx::largest_cluster
                                 : max_portable_blocks;
  const std::uint64_t own = gpu.modules.program(function).max_cluster_blocks;
  return own == 0 ? most : std::min(own, most);
}

std::optional<ptx::Extent> cluster_of(Device& gpu, const LaunchRequest& request) {
  const std::optional<ptx::Extent> required = required_cluster(gpu, request.function);
  const std::optional<ptx::Extent> cluster = request.cluster ? request.cluster : required;
  if (!cluster) {
    return std::nullopt;
  }
  const auto refusal = [&](const std::string& reason) {
    return ptx::Fault(ptx::Fault::Kind::cluster_size,
                      fmt::format("{}: a cluster of {} blocks is {}",
                                  ptx::readable_name(gpu.modules.kernel(request.function).name),
                                  fmt::join(*cluster, " x "), reason));
  };
  if (required && cluster != required) {
    throw refusal(fmt::format("not the {} that it requires", fmt::join(*required, " x ")));
  }
  const std::uint64_t most = max_cluster_blocks(gpu, request.function);
  if (blocks_in(*cluster) > most) {
    const char* remedy = most == max_portable_blocks
                             ? " (16 with cudaFuncAttributeNonPortableClusterSizeAllowed)"
                             : "";
    throw refusal(
        fmt::format("beyond its limit of {} on {}{}", most, gpu.options.arch.name(), remedy));
  }
  return cluster;
}

// A cluster lies within one group of multiprocessors, so larger ones leave some idle. The groups
// differ from card to card; these figures give the answers of one H100 for 1, 2, 4, 8 and 16
// blocks.
int resident_clusters(const ptx::Arch& arch, int resident_blocks, std::uint64_t cluster_blocks) {
  constexpr int max_resident_blocks = 8;
  int idle = 0;
  if (cluster_blocks > 2) {
    idle = cluster_blocks > max_portable_blocks ? 16 : 8;
  }
  return (arch.multiprocessors - idle) * std::min(resident_blocks, max_resident_blocks) /
         static_cast<int>(cluster_blocks);
}

}  // namespace ulpgate::sim
