// The driver's functions for the device and its contexts. All contexts are the runtime's one under
// other handles, so they share their memory, and no call needs one to be current.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdio>
#include <set>
#include <utility>
#include <vector>

#include "harness/sim/driver/call.h"
#include "harness/sim/state/properties.h"

// NVIDIA's wheel of the runtime leaves out their header.
extern "C" cudaError_t cudaProfilerStart();
extern "C" cudaError_t cudaProfilerStop();

namespace ulpgate::sim {
namespace {

/// Guarded by the device's lock.
struct Contexts {
  CUcontext primary = static_cast<CUcontext>(fresh_handle());
  int primary_users = 0;
  std::set<CUcontext> created;
  std::map<std::thread::id, std::vector<CUcontext>> stacks;
};

Contexts& contexts() {
  // Never destroyed: a program may release its context while it exits.
  static auto* const all = new Contexts();
  return *all;
}

/// A call of the runtime makes the primary context current, if none is.
std::vector<CUcontext>& context_stack() {
  std::vector<CUcontext>& stack = contexts().stacks[std::this_thread::get_id()];
  if (std::exchange(this_thread().has_used_context, false) && stack.empty()) {
    stack.push_back(contexts().primary);
  }
  return stack;
}

void require_context(CUcontext context) {
  require(context == contexts().primary || contexts().created.contains(context),
          cudaErrorDeviceUninitialized);
}

CUresult create_context(CUcontext* context, bool has_parameters, CUdevice ordinal) {
  return driver_call_without_context([&](Device& /*gpu*/) {
    require_device(ordinal);
    if (has_parameters) {
      throw ptx::unsupported("the simulator lacks contexts with an affinity or graphics sharing");
    }
    given(context) = static_cast<CUcontext>(fresh_handle());
    contexts().created.insert(*context);
    context_stack().push_back(*context);
  });
}

CUresult describe_device(CUdevice ordinal, const std::function<void(const cudaDeviceProp&)>& take) {
  return driver_call_without_context([&](const Device& gpu) {
    require_device(ordinal);
    take(properties_of(gpu.options.arch).fields);
  });
}

}  // namespace

CUcontext current_context() {
  return context_stack().empty() ? contexts().primary : context_stack().back();
}

extern "C" {

CUresult cuInit(unsigned flags) {
  return driver_call_without_context([&](Device& /*gpu*/) { require(flags == 0); });
}

CUresult cuDriverGetVersion(int* version) {
  return through(cudaDriverGetVersion, version);
}

CUresult cuDeviceGetCount(int* count) {
  return through(cudaGetDeviceCount, count);
}

CUresult cuDeviceGet(CUdevice* handle, int ordinal) {
  return describe_device(ordinal, [&](const cudaDeviceProp& /*p*/) { given(handle) = ordinal; });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice ordinal) {
  return describe_device(ordinal, [&](const cudaDeviceProp& p) {
    require(name != nullptr && length > 0);
    std::snprintf(name, static_cast<std::size_t>(length), "%s", p.name);
  });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice ordinal) {
  return describe_device(ordinal, [&](const cudaDeviceProp& p) { given(uuid) = p.uuid; });
}

CUresult cuDeviceTotalMem(std::size_t* bytes, CUdevice ordinal) {
  return describe_device(ordinal,
                         [&](const cudaDeviceProp& p) { given(bytes) = p.totalGlobalMem; });
}

CUresult cuDeviceComputeCapability(int* major, int* minor, CUdevice ordinal) {
  return describe_device(ordinal, [&](const cudaDeviceProp& p) {
    given(major) = p.major;
    given(minor) = p.minor;
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice ordinal) {
  return through(cudaDeviceGetAttribute, value, static_cast<cudaDeviceAttr>(attribute), ordinal);
}

CUresult cuDeviceGetPCIBusId(char* text, int length, CUdevice ordinal) {
  return through(cudaDeviceGetPCIBusId, text, length, ordinal);
}

CUresult cuDeviceCanAccessPeer(int* can_access, CUdevice ordinal, CUdevice peer) {
  return through(cudaDeviceCanAccessPeer, can_access, ordinal, peer);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice ordinal) {
  return driver_call_without_context([&](Device& /*gpu*/) {
    require_device(ordinal);
    given(context) = contexts().primary;
    ++contexts().primary_users;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice ordinal) {
  return driver_call_without_context([&](Device& gpu) {
    require_device(ordinal);
    require(contexts().primary_users > 0, cudaErrorDeviceUninitialized);
    --contexts().primary_users;
    gpu.flush_printed();
    gpu.wait_for_all();
  });
}

CUresult cuDevicePrimaryCtxReset(CUdevice ordinal) {
  return ordinal == 0 ? through(cudaDeviceReset) : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice ordinal, unsigned flags) {
  return ordinal == 0 ? through(cudaSetDeviceFlags, flags) : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice ordinal, unsigned* flags, int* is_active) {
  return driver_call_without_context([&](const Device& gpu) {
    require_device(ordinal);
    given(flags) = gpu.context.flags;
    const bool is_current = std::ranges::count(context_stack(), contexts().primary) > 0;
    given(is_active) = contexts().primary_users > 0 || is_current ? 1 : 0;
  });
}

/// The form of CUDA 12, whose header gives it the plain name.
CUresult second_context_create(CUcontext* context, unsigned flags,
                               CUdevice ordinal) asm("cuCtxCreate_v2");
CUresult second_context_create(CUcontext* context, unsigned /*flags*/, CUdevice ordinal) {
  return create_context(context, false, ordinal);
}

#if CUDA_VERSION >= 12050
CUresult cuCtxCreate_v4(CUcontext* context, CUctxCreateParams* parameters, unsigned /*flags*/,
                        CUdevice ordinal) {
  const bool has_parameters = parameters != nullptr && (parameters->numExecAffinityParams > 0 ||
                                                        parameters->cigParams != nullptr);
  return create_context(context, has_parameters, ordinal);
}
#endif

CUresult cuCtxDestroy(CUcontext context) {
  return driver_call_without_context([&](Device& gpu) {
    require(contexts().created.erase(context) == 1, cudaErrorDeviceUninitialized);
    std::erase(context_stack(), context);
    gpu.flush_printed();
    gpu.wait_for_all();
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return driver_call_without_context([&](Device& /*gpu*/) {
    require_context(context);
    context_stack().push_back(context);
  });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return driver_call_without_context([&](Device& /*gpu*/) {
    std::vector<CUcontext>& stack = context_stack();
    require(!stack.empty(), cudaErrorDeviceUninitialized);
    set_if_wanted(context, stack.back());
    stack.pop_back();
  });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return driver_call_without_context([&](Device& /*gpu*/) {
    require_context(context == nullptr ? contexts().primary : context);
    std::vector<CUcontext>& stack = context_stack();
    if (!stack.empty()) {
      stack.pop_back();
    }
    if (context != nullptr) {
      stack.push_back(context);
    }
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return driver_call_without_context([&](Device& /*gpu*/) {
    given(context) = context_stack().empty() ? nullptr : context_stack().back();
  });
}

CUresult cuCtxGetDevice(CUdevice* ordinal) {
  return through(cudaGetDevice, ordinal);
}

CUresult cuCtxSynchronize() {
  return through(cudaDeviceSynchronize);
}

#if CUDA_VERSION >= 13000
CUresult cuCtxGetDevice_v2(CUdevice* ordinal, CUcontext /*context*/) {
  return cuCtxGetDevice(ordinal);
}

CUresult cuCtxSynchronize_v2(CUcontext /*context*/) {
  return cuCtxSynchronize();
}
#endif

CUresult cuCtxGetFlags(unsigned* flags) {
  return through(cudaGetDeviceFlags, flags);
}

CUresult cuCtxGetApiVersion(CUcontext /*context*/, unsigned* version) {
  constexpr unsigned since_64_bit_pointers = 3020;
  return driver_call_without_context(
      [&](Device& /*gpu*/) { given(version) = since_64_bit_pointers; });
}

CUresult cuCtxSetLimit(CUlimit limit, std::size_t value) {
  return through(cudaDeviceSetLimit, static_cast<cudaLimit>(limit), value);
}

CUresult cuCtxGetLimit(std::size_t* value, CUlimit limit) {
  return through(cudaDeviceGetLimit, value, static_cast<cudaLimit>(limit));
}

CUresult cuCtxSetCacheConfig(CUfunc_cache preference) {
  return through(cudaDeviceSetCacheConfig, static_cast<cudaFuncCache>(preference));
}

CUresult cuCtxGetCacheConfig(CUfunc_cache* preference) {
  return driver_call([&](const Device& gpu) {
    given(preference) = static_cast<CUfunc_cache>(gpu.context.cache_preference);
  });
}

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return through(cudaDeviceGetStreamPriorityRange, least, greatest);
}

// NOLINTBEGIN(readability-identifier-naming): their header is left out too.
CUresult cuProfilerStart() {
  return through(cudaProfilerStart);
}

CUresult cuProfilerStop() {
  return through(cudaProfilerStop);
}
// NOLINTEND(readability-identifier-naming)

}  // extern "C"
}  // namespace ulpgate::sim
