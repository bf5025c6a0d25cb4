// The runtime's functions that allocate, fill and copy.
#include <cstring>

#include "harness/sim/device.h"

namespace {

using ulpgate::ptx::Address;
using ulpgate::ptx::GlobalMemory;
using ulpgate::sim::call;
using ulpgate::sim::Device;

Address address_of(const void* pointer) {
  return reinterpret_cast<Address>(pointer);
}

void* pointer_to(Address address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// The host memory behind one end of a copy. Null if it is not where `kind` says, or out of bounds.
void* end_of_copy(const Device& gpu, const void* pointer, std::size_t bytes, cudaMemcpyKind kind,
                  bool said_to_be_on_device) {
  const bool on_device = GlobalMemory::is_device_address(address_of(pointer));
  if (kind != cudaMemcpyDefault && on_device != said_to_be_on_device) {
    return nullptr;
  }
  return on_device ? gpu.memory.host_pointer(address_of(pointer), bytes)
                   : const_cast<void*>(pointer);
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void** pointer, std::size_t bytes) {
  return call([&](Device& gpu) {
    *pointer = bytes == 0 ? nullptr : pointer_to(gpu.memory.allocate(bytes));
    return bytes != 0 && *pointer == nullptr ? cudaErrorMemoryAllocation : cudaSuccess;
  });
}

cudaError_t cudaFree(void* pointer) {
  return call([&](Device& gpu) {
    return pointer == nullptr || gpu.memory.release(address_of(pointer)) ? cudaSuccess
                                                                         : cudaErrorInvalidValue;
  });
}

cudaError_t cudaMemcpy(void* target, const void* source, std::size_t bytes, cudaMemcpyKind kind) {
  return call([&](Device& gpu) {
    const bool within = kind == cudaMemcpyDeviceToDevice;
    void* to = end_of_copy(gpu, target, bytes, kind, within || kind == cudaMemcpyHostToDevice);
    const void* from =
        end_of_copy(gpu, source, bytes, kind, within || kind == cudaMemcpyDeviceToHost);
    if (to == nullptr || from == nullptr) {
      return bytes == 0 ? cudaSuccess : cudaErrorInvalidValue;
    }
    std::memmove(to, from, bytes);
    return cudaSuccess;
  });
}

cudaError_t cudaMemset(void* target, int value, std::size_t bytes) {
  return call([&](Device& gpu) {
    ++gpu.fills;
    std::byte* host = gpu.memory.host_pointer(address_of(target), bytes);
    if (host == nullptr) {
      return bytes == 0 ? cudaSuccess : cudaErrorInvalidValue;
    }
    std::memset(host, value, bytes);
    return cudaSuccess;
  });
}

cudaError_t cudaGetSymbolAddress(void** pointer, const void* symbol) {
  return call([&](Device& gpu) {
    const auto found = gpu.registered.find(symbol);
    if (found == gpu.registered.end()) {
      return cudaErrorInvalidSymbol;
    }
    const ulpgate::ptx::Globals& globals = gpu.module_of(found->second).globals();
    const auto variable = globals.find(found->second.name);
    *pointer = variable == globals.end() ? nullptr : pointer_to(variable->second.start);
    return *pointer == nullptr ? cudaErrorInvalidSymbol : cudaSuccess;
  });
}

cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* source, std::size_t bytes,
                               std::size_t offset, cudaMemcpyKind kind) {
  void* start = nullptr;
  const cudaError_t status = cudaGetSymbolAddress(&start, symbol);
  return status != cudaSuccess
             ? status
             : cudaMemcpy(pointer_to(address_of(start) + offset), source, bytes, kind);
}

cudaError_t cudaMemcpyFromSymbol(void* target, const void* symbol, std::size_t bytes,
                                 std::size_t offset, cudaMemcpyKind kind) {
  void* start = nullptr;
  const cudaError_t status = cudaGetSymbolAddress(&start, symbol);
  return status != cudaSuccess
             ? status
             : cudaMemcpy(target, pointer_to(address_of(start) + offset), bytes, kind);
}

cudaError_t cudaMallocAsync(void** pointer, std::size_t bytes, cudaStream_t /*stream*/) {
  return cudaMalloc(pointer, bytes);
}

cudaError_t cudaFreeAsync(void* pointer, cudaStream_t /*stream*/) {
  return cudaFree(pointer);
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, std::size_t bytes,
                            cudaMemcpyKind kind, cudaStream_t /*stream*/) {
  return cudaMemcpy(target, source, bytes, kind);
}

cudaError_t cudaMemsetAsync(void* target, int value, std::size_t bytes, cudaStream_t /*stream*/) {
  return cudaMemset(target, value, bytes);
}

}  // extern "C"

ULPGATE_ALSO_AS(cudaMemcpy, _ptds);
ULPGATE_ALSO_AS(cudaMemset, _ptds);
ULPGATE_ALSO_AS(cudaMemcpyToSymbol, _ptds);
ULPGATE_ALSO_AS(cudaMemcpyFromSymbol, _ptds);
ULPGATE_ALSO_AS(cudaMallocAsync, _ptsz);
ULPGATE_ALSO_AS(cudaFreeAsync, _ptsz);
ULPGATE_ALSO_AS(cudaMemcpyAsync, _ptsz);
ULPGATE_ALSO_AS(cudaMemsetAsync, _ptsz);
