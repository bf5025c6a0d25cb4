// The runtime's functions for a kernel's attributes and occupancy.
#include <fmt/format.h>

#include "harness/ptx/launch.h"
#include "harness/sim/state/device.h"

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
               attribute <= cudaFuncAttributeRequiredClusterDepth && value > 1) {
      throw ptx::unsupported("the simulator lacks clusters (cudaFuncSetAttribute)");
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

}  // extern "C"
}  // namespace ulpgate::sim
