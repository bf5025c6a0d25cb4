// The runtime's functions for a kernel's attributes and occupancy.
#include <fmt/format.h>

#include "harness/ptx/launch.h"
#include "harness/sim/state/clusters.h"

namespace ulpgate::sim {
namespace {

/// Only ptxas knows. At this number registers never limit a launch or its occupancy.
constexpr int assumed_registers = 32;

int max_threads(const ptx::Program& program) {
  return static_cast<int>(
      program.max_threads == 0
          ? ptx::max_block_threads
          : std::min<std::uint64_t>(program.max_threads, ptx::max_block_threads));
}

std::size_t max_dynamic_shared_bytes(const Kernel& kernel, const ptx::Program& program) {
  if (kernel.opted_shared_bytes >= 0) {
    return static_cast<std::size_t>(kernel.opted_shared_bytes);
  }
  constexpr std::uint64_t limit = ptx::default_shared_bytes;
  return limit - std::min(program.static_shared_bytes, limit);
}

int resident_blocks(Device& gpu, const void* function, int threads, std::size_t shared_bytes) {
  const ptx::Program& program = gpu.modules.program(function);
  require(threads > 0);
  if (threads > max_threads(program) ||
      shared_bytes > max_dynamic_shared_bytes(gpu.modules.kernel(function), program)) {
    return 0;
  }
  return static_cast<int>(ptx::resident_blocks(program, static_cast<unsigned>(threads),
                                               shared_bytes, gpu.options.arch));
}

int resident_blocks(Device& gpu, const LaunchRequest& request) {
  const dim3& block = request.block;
  return resident_blocks(gpu, request.function, static_cast<int>(block.x * block.y * block.z),
                         request.shared_bytes);
}

void opt_in_to_shared_memory(Device& gpu, const void* function, int bytes) {
  Kernel& kernel = gpu.modules.kernel(function);
  const ptx::Arch& arch = gpu.options.arch;
  const auto total =
      static_cast<std::int64_t>(gpu.modules.program(function).static_shared_bytes) + bytes;
  require(bytes >= 0);
  if (total > arch.max_shared_bytes) {
    gpu.finding =
        fmt::format("{}: {} bytes of shared memory are beyond the {} that {} allows",
                    ptx::readable_name(kernel.name), total, arch.max_shared_bytes, arch.name());
    throw Failure(cudaErrorInvalidValue, gpu.finding);
  }
  kernel.opted_shared_bytes = bytes;
}

}  // namespace

extern "C" {

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  return call([&](Device& gpu) {
    const ptx::Program& program = gpu.modules.program(function);
    const Kernel& kernel = gpu.modules.kernel(function);
    cudaFuncAttributes& a = given(attributes) = {};
    a.sharedSizeBytes = program.static_shared_bytes;
    a.localSizeBytes = program.local_bytes;
    a.maxThreadsPerBlock = max_threads(program);
    a.numRegs = assumed_registers;
    // CUB chooses its kernels by this, so it must be the arch that the PTX was made for.
    a.ptxVersion = kernel.fatbin->ptx_arch;
    a.binaryVersion = gpu.options.arch.number;
    a.maxDynamicSharedSizeBytes = static_cast<int>(max_dynamic_shared_bytes(kernel, program));
    a.preferredShmemCarveout = kernel.preferred_carveout;
    const ptx::Extent cluster = required_cluster(gpu, function).value_or(ptx::Extent{});
    a.clusterDimMustBeSet = program.needs_cluster ? 1 : 0;
    a.requiredClusterWidth = static_cast<int>(cluster[0]);
    a.requiredClusterHeight = static_cast<int>(cluster[1]);
    a.requiredClusterDepth = static_cast<int>(cluster[2]);
    a.nonPortableClusterSizeAllowed = kernel.allows_large_clusters ? 1 : 0;
    a.clusterSchedulingPolicyPreference = kernel.cluster_policy;
  });
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  return call([&](Device& gpu) {
    Kernel& kernel = gpu.modules.kernel(function);
    require(attribute >= cudaFuncAttributeMaxDynamicSharedMemorySize &&
            attribute < cudaFuncAttributeMax);
    if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize) {
      opt_in_to_shared_memory(gpu, function, value);
    } else if (attribute == cudaFuncAttributePreferredSharedMemoryCarveout) {
      require(value >= cudaSharedmemCarveoutDefault && value <= cudaSharedmemCarveoutMaxShared);
      kernel.preferred_carveout = value;
    } else if (attribute >= cudaFuncAttributeRequiredClusterWidth &&
               attribute <= cudaFuncAttributeRequiredClusterDepth) {
      require(value >= 0);
      kernel.required_cluster.at(attribute - cudaFuncAttributeRequiredClusterWidth) =
          static_cast<unsigned>(value);
    } else if (attribute == cudaFuncAttributeNonPortableClusterSizeAllowed) {
      kernel.allows_large_clusters = value != 0;
    } else if (attribute == cudaFuncAttributeClusterSchedulingPolicyPreference) {
      kernel.cluster_policy = value;
    }
  });
}

cudaError_t cudaFuncSetCacheConfig(const void* function, cudaFuncCache /*advice*/) {
  return call([&](Device& gpu) { gpu.modules.kernel(function); });
}

cudaError_t cudaFuncSetSharedMemConfig(const void* function, cudaSharedMemConfig /*advice*/) {
  return call([&](Device& gpu) { gpu.modules.kernel(function); });
}

cudaError_t cudaFuncGetName(const char** name, const void* function) {
  return call([&](Device& gpu) { given(name) = gpu.modules.kernel(function).name.c_str(); });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* function,
                                                          int threads, std::size_t shared_bytes) {
  return call(
      [&](Device& gpu) { given(blocks) = resident_blocks(gpu, function, threads, shared_bytes); });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int* blocks, const void* function, int threads, std::size_t shared_bytes, unsigned /*advice*/) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared_bytes);
}

cudaError_t cudaOccupancyAvailableDynamicSMemPerBlock(std::size_t* shared_bytes,
                                                      const void* function, int blocks,
                                                      int threads) {
  return call([&](Device& gpu) {
    require(blocks > 0 && resident_blocks(gpu, function, threads, 0) >= blocks);
    std::size_t bytes = 0;
    for (std::size_t step = std::size_t{1} << 18U; step > 0; step /= 2) {
      bytes += resident_blocks(gpu, function, threads, bytes + step) >= blocks ? step : 0;
    }
    given(shared_bytes) = bytes;
  });
}

cudaError_t cudaOccupancyMaxActiveClusters(int* clusters, const void* function,
                                           const cudaLaunchConfig_t* configuration) {
  return call([&](Device& gpu) {
    const LaunchRequest request = request_for(given(configuration), function, nullptr);
    const std::optional<ptx::Extent> cluster = cluster_of(gpu, request);
    require(cluster && blocks_in(*cluster) > 0, cudaErrorInvalidClusterSize);
    given(clusters) =
        resident_clusters(gpu.options.arch, resident_blocks(gpu, request), blocks_in(*cluster));
  });
}

cudaError_t cudaOccupancyMaxPotentialClusterSize(int* blocks, const void* function,
                                                 const cudaLaunchConfig_t* configuration) {
  return call([&](Device& gpu) {
    const LaunchRequest request = request_for(given(configuration), function, nullptr);
    const std::optional<ptx::Extent> required = required_cluster(gpu, function);
    const std::uint64_t most = required ? blocks_in(*required) : max_cluster_blocks(gpu, function);
    given(blocks) = resident_blocks(gpu, request) == 0 ? 0 : static_cast<int>(most);
  });
}

}  // extern "C"
}  // namespace ulpgate::sim
