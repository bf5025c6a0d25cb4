// The runtime's functions that register and launch kernels. nvcc generates the calls to those whose
// names start with two underscores.
#include <fmt/format.h>

#include <utility>
#include <vector>

#include "harness/ptx/launch.h"
#include "harness/sim/device.h"
#include "harness/sim/hooks.h"

namespace {

using ulpgate::ptx::Fault;
using ulpgate::sim::call;
using ulpgate::sim::Device;
using ulpgate::sim::Fatbin;
using ulpgate::sim::Registered;

struct Configuration {
  dim3 grid;
  dim3 block;
  std::size_t shared_bytes;
  cudaStream_t stream;
};

/// A stack, because the arguments of one launch may themselves launch.
std::vector<Configuration>& configurations() {
  thread_local std::vector<Configuration> stack;
  return stack;
}

void register_item(void** handle, const void* host, const char* name) {
  Device& gpu = ulpgate::sim::device();
  const std::scoped_lock lock(gpu.mutex);
  gpu.registered.insert_or_assign(host, Registered{reinterpret_cast<Fatbin*>(handle), name});
}

/// Calls `body` with the device, a kernel's registration and its program.
template <class Body>
cudaError_t with_kernel(const void* function, Body body) {
  return call([&](Device& gpu) {
    const auto found = gpu.registered.find(function);
    if (found == gpu.registered.end()) {
      return cudaErrorInvalidDeviceFunction;
    }
    body(gpu, found->second, gpu.module_of(found->second).kernel(found->second.name));
    return cudaSuccess;
  });
}

}  // namespace

extern "C" {

void** __cudaRegisterFatBinary(void* wrapper) {
  Device& gpu = ulpgate::sim::device();
  const std::scoped_lock lock(gpu.mutex);
  return reinterpret_cast<void**>(&gpu.fatbins.emplace_back(Fatbin{wrapper}));
}

void __cudaRegisterFatBinaryEnd(void** /*handle*/) {}

void __cudaUnregisterFatBinary(void** handle) {
  Device& gpu = ulpgate::sim::device();
  const std::scoped_lock lock(gpu.mutex);
  const auto* fatbin = reinterpret_cast<Fatbin*>(handle);
  std::erase_if(gpu.registered, [&](const auto& entry) { return entry.second.fatbin == fatbin; });
  gpu.fatbins.remove_if([&](const Fatbin& each) { return &each == fatbin; });
}

char __cudaInitModule(void** /*handle*/) {
  return 1;
}

void __cudaRegisterFunction(void** handle, const char* host, char* /*device*/, const char* name,
                            int /*thread_limit*/, uint3* /*thread*/, uint3* /*block*/,
                            dim3* /*block_size*/, dim3* /*grid_size*/, int* /*warp_size*/) {
  register_item(handle, host, name);
}

void __cudaRegisterVar(void** handle, char* host, char* /*device*/, const char* name,
                       int /*is_extern*/, std::size_t /*size*/, int /*is_constant*/,
                       int /*is_global*/) {
  register_item(handle, host, name);
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, std::size_t shared_bytes,
                                     cudaStream_t stream) {
  configurations().push_back({grid, block, shared_bytes, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, std::size_t* shared_bytes,
                                       void* stream) {
  if (configurations().empty()) {
    return cudaErrorMissingConfiguration;
  }
  const Configuration top = configurations().back();
  configurations().pop_back();
  *grid = top.grid;
  *block = top.block;
  *shared_bytes = top.shared_bytes;
  *static_cast<cudaStream_t*>(stream) = top.stream;
  return cudaSuccess;
}

/// A kernel's handle is the address of its host function.
cudaError_t __cudaGetKernel(const void** handle, const void* function) {
  *handle = function;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                             std::size_t shared_bytes, cudaStream_t /*stream*/) {
  return with_kernel(function, [&](Device& gpu, const Registered& kernel, const auto& program) {
    const ulpgate::ptx::Launch launch{{grid.x, grid.y, grid.z},
                                      {block.x, block.y, block.z},
                                      shared_bytes,
                                      arguments,
                                      kernel.opted_shared_bytes};
    gpu.counts += ulpgate::ptx::run(program, launch, gpu.memory, gpu.options);
  });
}

cudaError_t __cudaLaunchKernel(const void* handle, dim3 grid, dim3 block, void** arguments,
                               std::size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(handle, grid, block, arguments, shared_bytes, stream);
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  return with_kernel(function, [&](Device& gpu, Registered& kernel, const auto& program) {
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) {
      return;  // the others are advice
    }
    const ulpgate::ptx::Arch& arch = gpu.options.arch;
    const auto total = static_cast<std::int64_t>(program.static_shared_bytes) + value;
    if (value < 0 || total > arch.most_shared_bytes) {
      throw Fault(Fault::Kind::shared_size,
                  fmt::format("{}: {} bytes of shared memory are beyond the {} that {} allows",
                              ulpgate::ptx::readable_name(kernel.name), total,
                              arch.most_shared_bytes, arch.name()));
    }
    kernel.opted_shared_bytes = value;
  });
}

cudaError_t cudaFuncSetCacheConfig(const void* /*function*/, cudaFuncCache /*advice*/) {
  return ulpgate::sim::current_status();
}

void ulpgate_sim_take_counts(ulpgate::ptx::Counts* counts) {
  Device& gpu = ulpgate::sim::device();
  const std::scoped_lock lock(gpu.mutex);
  *counts = std::exchange(gpu.counts, {});
}

void ulpgate_sim_turn_warp_order() {
  using ulpgate::ptx::WarpOrder;
  Device& gpu = ulpgate::sim::device();
  const std::scoped_lock lock(gpu.mutex);
  WarpOrder& order = gpu.options.warp_order;
  order = order == WarpOrder::forward ? WarpOrder::reverse : WarpOrder::forward;
}

}  // extern "C"

ULPGATE_ALSO_AS(cudaLaunchKernel, _ptsz);
ULPGATE_ALSO_AS(__cudaLaunchKernel, _ptsz);
