// The runtime's functions that choose, describe and set up the device.
#include "harness/sim/state/device.h"

#include <cstdio>
#include <tuple>

#include "harness/sim/state/properties.h"

namespace ulpgate::sim {
extern "C" {

cudaError_t cudaRuntimeGetVersion(int* version) {
  return call_without_context([&](Device& /*gpu*/) { given(version) = CUDART_VERSION; });
}

cudaError_t cudaDriverGetVersion(int* version) {
  return cudaRuntimeGetVersion(version);
}

cudaError_t cudaGetDeviceCount(int* count) {
  return call_without_context([&](Device& /*gpu*/) { given(count) = 1; });
}

cudaError_t cudaGetDevice(int* ordinal) {
  return call_without_context([&](Device& /*gpu*/) { given(ordinal) = 0; });
}

cudaError_t cudaSetDevice(int ordinal) {
  return call([&](Device& /*gpu*/) { require_device(ordinal); });
}

cudaError_t cudaInitDevice(int ordinal, unsigned /*device_flags*/, unsigned /*flags*/) {
  return cudaSetDevice(ordinal);
}

cudaError_t cudaChooseDevice(int* ordinal, const cudaDeviceProp* wanted) {
  return call_without_context([&](Device& /*gpu*/) {
    require(wanted != nullptr);
    given(ordinal) = 0;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal) {
  return call_without_context([&](const Device& gpu) {
    require_device(ordinal);
    given(properties) = properties_of(gpu.options.arch).fields;
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int ordinal) {
  return call_without_context([&](const Device& gpu) {
    require_device(ordinal);
    require(attribute > 0 && attribute < cudaDevAttrMax);
    const auto& attributes = properties_of(gpu.options.arch).attributes;
    given(value) = attributes.contains(attribute) ? attributes.at(attribute) : 0;
  });
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int length, int ordinal) {
  return call_without_context([&](const Device& gpu) {
    require_device(ordinal);
    require(text != nullptr && length > 0);
    const cudaDeviceProp& p = properties_of(gpu.options.arch).fields;
    std::snprintf(text, static_cast<std::size_t>(length), "%04X:%02X:%02X.0", p.pciDomainID,
                  p.pciBusID, p.pciDeviceID);
  });
}

cudaError_t cudaDeviceCanAccessPeer(int* can_access, int ordinal, int peer) {
  return call_without_context([&](Device& /*gpu*/) {
    require_device(ordinal);
    require_device(peer);
    given(can_access) = 0;
  });
}

cudaError_t cudaDeviceEnablePeerAccess(int /*peer*/, unsigned /*flags*/) {
  return call([](Device& /*gpu*/) { throw Failure(cudaErrorInvalidDevice); });
}

cudaError_t cudaDeviceDisablePeerAccess(int peer) {
  return call([&](Device& /*gpu*/) {
    require_device(peer);
    throw Failure(cudaErrorPeerAccessNotEnabled);
  });
}

cudaError_t cudaSetDeviceFlags(unsigned flags) {
  return call([&](Device& gpu) {
    require_only_flags(flags, cudaDeviceMask);
    gpu.context.flags = flags | cudaDeviceMapHost;
  });
}

cudaError_t cudaGetDeviceFlags(unsigned* flags) {
  return call([&](const Device& gpu) { given(flags) = gpu.context.flags; });
}

cudaError_t cudaDeviceSetLimit(cudaLimit limit, std::size_t value) {
  return call([&](Device& gpu) {
    require(properties_of(gpu.options.arch).limits.contains(limit), cudaErrorUnsupportedLimit);
    gpu.context.limits[limit] = value;
  });
}

cudaError_t cudaDeviceGetLimit(std::size_t* value, cudaLimit limit) {
  return call([&](const Device& gpu) {
    const auto& initial = properties_of(gpu.options.arch).limits;
    require(initial.contains(limit), cudaErrorUnsupportedLimit);
    given(value) = (gpu.context.limits.contains(limit) ? gpu.context.limits : initial).at(limit);
  });
}

cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache preference) {
  return call([&](Device& gpu) { gpu.context.cache_preference = preference; });
}

cudaError_t cudaDeviceGetCacheConfig(cudaFuncCache* preference) {
  return call([&](const Device& gpu) { given(preference) = gpu.context.cache_preference; });
}

cudaError_t cudaDeviceGetSharedMemConfig(cudaSharedMemConfig* banks) {
  return call([&](Device& /*gpu*/) { given(banks) = cudaSharedMemBankSizeFourByte; });
}

cudaError_t cudaDeviceSynchronize() {
  return call([](Device& gpu) {
    gpu.context.streams.require_no_capture();
    gpu.wait_for_all();
  });
}

cudaError_t cudaDeviceReset() {
  return call_without_context([](Device& gpu) {
    // What the simulator lacks, it still lacks afterwards.
    require(gpu.context.sticky_error != cudaErrorNotSupported, cudaErrorNotSupported);
    gpu.flush_printed();
    gpu.wait_for_all();
    std::ignore = take_host_race();
    gpu.allocations.release_all();
    gpu.modules.reset();
    gpu.context = {};
    this_thread().last_error = cudaSuccess;
  });
}

// These have nothing to act on.

cudaError_t cudaDeviceSetSharedMemConfig(cudaSharedMemConfig /*banks*/) {
  return cudaSetDevice(0);
}

cudaError_t cudaCtxResetPersistingL2Cache() {
  return cudaSetDevice(0);
}

cudaError_t cudaProfilerStart() {
  return cudaSetDevice(0);
}

cudaError_t cudaProfilerStop() {
  return cudaSetDevice(0);
}

}  // extern "C"
}  // namespace ulpgate::sim
