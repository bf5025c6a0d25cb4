// The runtime's functions that allocate memory, free it and describe it.
#include "harness/sim/state/device.h"
#include "harness/sim/state/properties.h"

namespace ulpgate::sim {
namespace {

using Kind = Allocation::Kind;

std::size_t capacity_of(const Device& gpu) {
  return properties_of(gpu.options.arch).fields.totalGlobalMem;
}

void* allocate(Device& gpu, std::size_t bytes) {
  gpu.context.streams.require_no_capture();
  return gpu.allocations.on_device(bytes, capacity_of(gpu));
}

std::size_t product(std::size_t a, std::size_t b) {
  require(b == 0 || a <= SIZE_MAX / b, cudaErrorMemoryAllocation);
  return a * b;
}

std::size_t pitch_for(std::size_t width) {
  constexpr std::size_t alignment = 512;
  return product(width / alignment + (width % alignment == 0 ? 0 : 1), alignment);
}

/// A range that is advised on or moved must be managed. Since there is one memory, that is all.
void require_managed(const Device& gpu, const void* pointer, std::size_t bytes) {
  const Allocation* allocation = gpu.allocations.holding(pointer);
  const ptx::Address start = address_of(pointer);
  const ptx::Region region = allocation != nullptr && allocation->kind == Kind::managed
                                 ? gpu.memory.allocation_of(start)
                                 : gpu.modules.managed_variable_at(start);
  require(region.size != 0 && region.holds(start, bytes));
}

const Allocation& host_allocation(const Device& gpu, const void* pointer) {
  const Allocation& allocation = given(gpu.allocations.holding(pointer));
  require(allocation.kind != Kind::device);
  return allocation;
}

cudaMemoryType type_of(const Device& gpu, const void* pointer) {
  const ptx::Address address = address_of(pointer);
  if (gpu.memory.allocation_of(address).size == 0) {
    return cudaMemoryTypeUnregistered;
  }
  if (ptx::GlobalMemory::is_device_address(address)) {
    return cudaMemoryTypeDevice;
  }
  const Allocation* allocation = gpu.allocations.holding(pointer);
  return allocation == nullptr || allocation->kind == Kind::managed ? cudaMemoryTypeManaged
                                                                    : cudaMemoryTypeHost;
}

#if CUDART_VERSION >= 13000
using Location = cudaMemLocation;

void require_location(const Location& location) {
  require(location.type != cudaMemLocationTypeInvalid);
  require_device(location.type == cudaMemLocationTypeDevice ? location.id : 0);
}
#else
using Location = int;

void require_location(Location ordinal) {
  require_device(ordinal == cudaCpuDeviceId ? 0 : ordinal);
}
#endif

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void** pointer, std::size_t bytes) {
  return call([&](Device& gpu) {
    given(pointer) = nullptr;
    *pointer = allocate(gpu, bytes);
  });
}

cudaError_t cudaMallocPitch(void** pointer, std::size_t* pitch, std::size_t width,
                            std::size_t height) {
  return call([&](Device& gpu) {
    given(pointer) = nullptr;
    given(pitch) = pitch_for(width);
    *pointer = allocate(gpu, product(*pitch, height));
  });
}

cudaError_t cudaMalloc3D(cudaPitchedPtr* pointer, cudaExtent extent) {
  return call([&](Device& gpu) {
    given(pointer) = {nullptr, pitch_for(extent.width), extent.width, extent.height};
    pointer->ptr = allocate(gpu, product(product(pointer->pitch, extent.height), extent.depth));
  });
}

cudaError_t cudaMallocManaged(void** pointer, std::size_t bytes, unsigned flags) {
  return call([&](Device& gpu) {
    given(pointer) = nullptr;
    require(flags == cudaMemAttachGlobal || flags == cudaMemAttachHost);
    gpu.context.streams.require_no_capture();
    *pointer = gpu.allocations.on_host(bytes, Kind::managed, 0);
  });
}

cudaError_t cudaFree(void* pointer) {
  return call([&](Device& gpu) {
    if (pointer != nullptr) {
      gpu.context.streams.require_no_capture();
      gpu.wait_for_all();
      gpu.allocations.free_on_device(pointer);
    }
  });
}

cudaError_t cudaHostAlloc(void** pointer, std::size_t bytes, unsigned flags) {
  return call([&](Device& gpu) {
    given(pointer) = nullptr;
    require_only_flags(flags,
                       cudaHostAllocPortable | cudaHostAllocMapped | cudaHostAllocWriteCombined);
    gpu.context.streams.require_no_capture();
    *pointer = gpu.allocations.on_host(bytes, Kind::pinned, flags | cudaHostAllocMapped);
  });
}

cudaError_t cudaMallocHost(void** pointer, std::size_t bytes) {
  return cudaHostAlloc(pointer, bytes, cudaHostAllocDefault);
}

cudaError_t cudaFreeHost(void* pointer) {
  return call([&](Device& gpu) {
    if (pointer == nullptr) {
      return;
    }
    const Allocation* allocation = gpu.allocations.starting_at(pointer);
    if (allocation == nullptr || allocation->kind != Kind::pinned) {
      throw Failure(cudaErrorInvalidValue,
                    "cudaFreeHost was given a pointer that is not from cudaMallocHost, or was "
                    "freed before");
    }
    gpu.wait_for_all();
    gpu.allocations.release(pointer);
  });
}

cudaError_t cudaHostRegister(void* pointer, std::size_t bytes, unsigned flags) {
  return call([&](Device& gpu) {
    require_only_flags(flags, cudaHostRegisterPortable | cudaHostRegisterMapped |
                                  cudaHostRegisterIoMemory | cudaHostRegisterReadOnly);
    gpu.allocations.register_host(pointer, bytes, flags | cudaHostRegisterMapped);
  });
}

cudaError_t cudaHostUnregister(void* pointer) {
  return call([&](Device& gpu) {
    require(pointer != nullptr);
    require(gpu.allocations.holding(pointer) != nullptr, cudaErrorHostMemoryNotRegistered);
    require(given(gpu.allocations.starting_at(pointer)).kind == Kind::registered);
    gpu.wait_for_all();
    gpu.allocations.release(pointer);
  });
}

cudaError_t cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned flags) {
  return call([&](const Device& gpu) {
    require_only_flags(flags, 0);
    host_allocation(gpu, on_host);
    given(on_device) = on_host;
  });
}

cudaError_t cudaHostGetFlags(unsigned* flags, void* pointer) {
  return call([&](const Device& gpu) { given(flags) = host_allocation(gpu, pointer).flags; });
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return call([&](const Device& gpu) {
    set_if_wanted(free, capacity_of(gpu) - gpu.allocations.device_bytes());
    set_if_wanted(total, capacity_of(gpu));
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return call([&](const Device& gpu) {
    cudaPointerAttributes& a = given(attributes) = {};
    a.type = type_of(gpu, pointer);
    const bool is_known = a.type != cudaMemoryTypeUnregistered;
    a.device = is_known ? 0 : cudaInvalidDeviceId;
    a.devicePointer = is_known ? const_cast<void*>(pointer) : nullptr;
    a.hostPointer = a.type == cudaMemoryTypeDevice ? nullptr : const_cast<void*>(pointer);
  });
}

cudaError_t cudaMemAdvise(const void* pointer, std::size_t bytes, cudaMemoryAdvise advice,
                          Location location) {
  return call([&](const Device& gpu) {
    require_managed(gpu, pointer, bytes);
    if (advice == cudaMemAdviseSetPreferredLocation || advice >= cudaMemAdviseSetAccessedBy) {
      require_location(location);
    }
  });
}

cudaError_t cudaMemPrefetchAsync(const void* pointer, std::size_t bytes, Location location,
#if CUDART_VERSION >= 13000
                                 unsigned /*flags*/,
#endif
                                 cudaStream_t stream) {
  return call([&](Device& gpu) {
    require_managed(gpu, pointer, bytes);
    require_location(location);
    gpu.context.streams.at(stream);
  });
}

cudaError_t cudaStreamAttachMemAsync(cudaStream_t stream, void* pointer, std::size_t bytes,
                                     unsigned /*flags*/) {
  return call([&](Device& gpu) {
    require_managed(gpu, pointer, bytes);
    gpu.context.streams.at(stream);
  });
}

}  // extern "C"
}  // namespace ulpgate::sim
