// The driver's functions that launch a kernel, and that describe it.
#include <array>
#include <optional>
#include <vector>

#include "harness/sim/driver/call.h"
#include "harness/sim/state/work.h"

namespace ulpgate::sim {
namespace {

// The two APIs lay out a launch's attributes alike, and number them alike.
static_assert(sizeof(CUlaunchAttribute) == sizeof(cudaLaunchAttribute) &&
              int{CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION} == cudaLaunchAttributeClusterDimension);

cudaLaunchConfig_t for_the_runtime(const CUlaunchConfig& c) {
  return {{c.gridDimX, c.gridDimY, c.gridDimZ},
          {c.blockDimX, c.blockDimY, c.blockDimZ},
          c.sharedMemBytes,
          c.hStream,
          reinterpret_cast<cudaLaunchAttribute*>(c.attrs),
          c.numAttrs};
}

/// `extra` is a list of keys and values, which gives all the arguments in one buffer.
std::vector<void*> arguments_in(void** extra, const ptx::Program& program) {
  char* buffer = nullptr;
  std::size_t bytes = 0;
  for (; address_of(extra[0]) != CU_LAUNCH_PARAM_END_AS_INT; extra += 2) {
    if (address_of(extra[0]) == CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT) {
      buffer = static_cast<char*>(extra[1]);
    } else {
      require(address_of(extra[0]) == CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT);
      bytes = given(static_cast<std::size_t*>(extra[1]));
    }
  }
  std::vector<void*> arguments;
  for (const ptx::Program::Parameter& parameter : program.parameters) {
    require(buffer != nullptr && parameter.offset + parameter.bytes <= bytes);
    arguments.push_back(buffer + parameter.offset);
  }
  return arguments;
}

std::optional<int> attribute_in(const cudaFuncAttributes& a, CUfunction_attribute attribute) {
  // In the order of CUfunction_attribute.
  const std::array values = {a.maxThreadsPerBlock,
                             static_cast<int>(a.sharedSizeBytes),
                             static_cast<int>(a.constSizeBytes),
                             static_cast<int>(a.localSizeBytes),
                             a.numRegs,
                             a.ptxVersion,
                             a.binaryVersion,
                             a.cacheModeCA,
                             a.maxDynamicSharedSizeBytes,
                             a.preferredShmemCarveout,
                             a.clusterDimMustBeSet,
                             a.requiredClusterWidth,
                             a.requiredClusterHeight,
                             a.requiredClusterDepth,
                             a.nonPortableClusterSizeAllowed,
                             a.clusterSchedulingPolicyPreference};
  return attribute < values.size() ? std::optional(values.at(attribute)) : std::nullopt;
}

CUresult ask_of_clusters(cudaError_t (*question)(int*, const void*, const cudaLaunchConfig_t*),
                         int* answer, CUfunction function, const CUlaunchConfig* configuration) {
  if (configuration == nullptr) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const cudaLaunchConfig_t converted = for_the_runtime(*configuration);
  return through(question, answer, function, &converted);
}

}  // namespace

extern "C" {

CUresult cuLaunchKernelEx(const CUlaunchConfig* configuration, CUfunction function,
                          void** arguments, void** extra) {
  return driver_call([&](Device& gpu) {
    const cudaLaunchConfig_t c = for_the_runtime(given(configuration));
    std::vector<void*> unpacked;
    if (extra != nullptr) {
      require(arguments == nullptr);
      unpacked = arguments_in(extra, gpu.modules.program(function));
      arguments = unpacked.data();
    }
    gpu.enqueue(c.stream, launch_work(gpu, request_for(c, function, arguments)));
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** arguments, void** extra) {
  const CUlaunchConfig configuration{grid_x,  grid_y,       grid_z, block_x, block_y,
                                     block_z, shared_bytes, stream, nullptr, 0};
  return cuLaunchKernelEx(&configuration, function, arguments, extra);
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y,
                                   unsigned grid_z, unsigned block_x, unsigned block_y,
                                   unsigned block_z, unsigned shared_bytes, CUstream stream,
                                   void** arguments) {
  return through(cudaLaunchCooperativeKernel, function, dim3(grid_x, grid_y, grid_z),
                 dim3(block_x, block_y, block_z), arguments, shared_bytes, stream);
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  cudaFuncAttributes all{};
  const CUresult status = through(cudaFuncGetAttributes, &all, function);
  const std::optional<int> found = attribute_in(all, attribute);
  if (value == nullptr || !found) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  *value = *found;
  return status;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return through(cudaFuncSetAttribute, function, static_cast<cudaFuncAttribute>(attribute), value);
}

CUresult cuFuncSetCacheConfig(CUfunction function, CUfunc_cache advice) {
  return through(cudaFuncSetCacheConfig, function, static_cast<cudaFuncCache>(advice));
}

CUresult cuFuncGetName(const char** name, CUfunction function) {
  return driver_call([&](Device& gpu) { given(name) = gpu.modules.kernel(function).name.c_str(); });
}

CUresult cuKernelGetAttribute(int* value, CUfunction_attribute attribute, CUkernel kernel,
                              CUdevice /*ordinal*/) {
  return cuFuncGetAttribute(value, attribute, reinterpret_cast<CUfunction>(kernel));
}

CUresult cuKernelSetAttribute(CUfunction_attribute attribute, int value, CUkernel kernel,
                              CUdevice /*ordinal*/) {
  return cuFuncSetAttribute(reinterpret_cast<CUfunction>(kernel), attribute, value);
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int threads,
                                                     std::size_t shared_bytes) {
  return through(cudaOccupancyMaxActiveBlocksPerMultiprocessor, blocks, function, threads,
                 shared_bytes);
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, CUfunction function,
                                                              int threads, std::size_t shared_bytes,
                                                              unsigned /*advice*/) {
  return cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared_bytes);
}

CUresult cuOccupancyAvailableDynamicSMemPerBlock(std::size_t* shared_bytes, CUfunction function,
                                                 int blocks, int threads) {
  return through(cudaOccupancyAvailableDynamicSMemPerBlock, shared_bytes, function, blocks,
                 threads);
}

CUresult cuOccupancyMaxActiveClusters(int* clusters, CUfunction function,
                                      const CUlaunchConfig* configuration) {
  return ask_of_clusters(cudaOccupancyMaxActiveClusters, clusters, function, configuration);
}

CUresult cuOccupancyMaxPotentialClusterSize(int* blocks, CUfunction function,
                                            const CUlaunchConfig* configuration) {
  return ask_of_clusters(cudaOccupancyMaxPotentialClusterSize, blocks, function, configuration);
}

}  // extern "C"
}  // namespace ulpgate::sim
