// The driver's functions that allocate, describe, copy and fill memory.
#include <optional>

#include "harness/sim/driver/call.h"
#include "harness/sim/state/work.h"

namespace ulpgate::sim {
namespace {

/// Unlike the runtime, the driver refuses to allocate no bytes.
template <class Allocate>
CUresult allocate_with(CUdeviceptr* address, std::size_t bytes, Allocate allocate) {
  if (address == nullptr || bytes == 0) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  void* pointer = nullptr;
  const CUresult status = as_driver([&] { return allocate(&pointer); });
  *address = address_of(pointer);
  return status;
}

CUresult fill_rows(CUdeviceptr target, std::size_t pitch, unsigned value, unsigned value_bytes,
                   std::size_t width, std::size_t height, std::optional<CUstream> stream) {
  return driver_call([&](Device& gpu) {
    require(target % value_bytes == 0 && width <= SIZE_MAX / value_bytes);
    gpu.enqueue(stream, fill_work(gpu, {pointer_to(target), pitch},
                                  {width * value_bytes, height, 1}, value, value_bytes));
  });
}

/// The arguments of cudaMemcpy2D.
struct Rows {
  void* start;
  std::size_t pitch;
};

Rows rows_of(CUmemorytype type, const void* host, CUdeviceptr device, std::size_t x, std::size_t y,
             std::size_t pitch) {
  const ptx::Address start = type == CU_MEMORYTYPE_HOST ? address_of(host) : device;
  return {type == CU_MEMORYTYPE_ARRAY ? nullptr : pointer_to(start + y * pitch + x), pitch};
}

template <class Copy, class... Stream>
CUresult copy_between(Copy copy, const CUDA_MEMCPY2D* c, Stream... stream) {
  if (c == nullptr) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const Rows target =
      rows_of(c->dstMemoryType, c->dstHost, c->dstDevice, c->dstXInBytes, c->dstY, c->dstPitch);
  const Rows source =
      rows_of(c->srcMemoryType, c->srcHost, c->srcDevice, c->srcXInBytes, c->srcY, c->srcPitch);
  return through(copy, target.start, target.pitch, source.start, source.pitch, c->WidthInBytes,
                 c->Height, cudaMemcpyDefault, stream...);
}

/// Zeros for memory that CUDA does not know.
void describe_pointer(const Device& gpu, CUpointer_attribute attribute, CUdeviceptr address,
                      void* answer) {
  const ptx::Region region = gpu.memory.allocation_of(address);
  const Allocation* allocation = gpu.allocations.holding(pointer_to(address));
  const bool is_on_device = ptx::GlobalMemory::is_device_address(address);
  const bool is_managed =
      !is_on_device && (allocation == nullptr || allocation->kind == Allocation::Kind::managed);
  const auto give = [&]<class Value>(Value value) {
    given(static_cast<Value*>(answer)) = region.size == 0 ? Value() : value;
  };
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      give(current_context());
      break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      give(unsigned{is_on_device || is_managed ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST});
      break;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      give(address);
      break;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      give(is_on_device ? nullptr : pointer_to(address));
      break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      give(is_managed ? 1U : 0U);
      break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      give(0);
      break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      give(region.start);
      break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      give(region.size);
      break;
    default:
      throw ptx::unsupported("the simulator lacks the CUpointer_attribute " +
                             std::to_string(attribute));
  }
}

}  // namespace

extern "C" {

CUresult cuMemGetInfo(std::size_t* free, std::size_t* total) {
  return through(cudaMemGetInfo, free, total);
}

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t bytes) {
  return allocate_with(address, bytes, [&](void** pointer) { return cudaMalloc(pointer, bytes); });
}

CUresult cuMemAllocPitch(CUdeviceptr* address, std::size_t* pitch, std::size_t width,
                         std::size_t height, unsigned /*element_bytes*/) {
  return allocate_with(address, std::min(width, height), [&](void** pointer) {
    return cudaMallocPitch(pointer, pitch, width, height);
  });
}

CUresult cuMemAllocManaged(CUdeviceptr* address, std::size_t bytes, unsigned flags) {
  return allocate_with(address, bytes,
                       [&](void** pointer) { return cudaMallocManaged(pointer, bytes, flags); });
}

CUresult cuMemAllocAsync(CUdeviceptr* address, std::size_t bytes, CUstream stream) {
  return allocate_with(address, bytes,
                       [&](void** pointer) { return cudaMallocAsync(pointer, bytes, stream); });
}

CUresult cuMemFree(CUdeviceptr address) {
  return through(cudaFree, pointer_to(address));
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return through(cudaFreeAsync, pointer_to(address), stream);
}

CUresult cuMemAllocHost(void** pointer, std::size_t bytes) {
  return through(cudaMallocHost, pointer, bytes);
}

CUresult cuMemHostAlloc(void** pointer, std::size_t bytes, unsigned flags) {
  return through(cudaHostAlloc, pointer, bytes, flags);
}

CUresult cuMemFreeHost(void* pointer) {
  return through(cudaFreeHost, pointer);
}

CUresult cuMemHostRegister(void* pointer, std::size_t bytes, unsigned flags) {
  return through(cudaHostRegister, pointer, bytes, flags);
}

CUresult cuMemHostUnregister(void* pointer) {
  return through(cudaHostUnregister, pointer);
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* on_host, unsigned flags) {
  return allocate_with(address, 1, [&](void** pointer) {
    return cudaHostGetDevicePointer(pointer, on_host, flags);
  });
}

CUresult cuMemGetAddressRange(CUdeviceptr* start, std::size_t* bytes, CUdeviceptr address) {
  return driver_call([&](const Device& gpu) {
    const ptx::Region region = gpu.memory.allocation_of(address);
    require(region.size != 0, cudaErrorSymbolNotFound);
    set_if_wanted(start, region.start);
    set_if_wanted(bytes, region.size);
  });
}

CUresult cuPointerGetAttribute(void* answer, CUpointer_attribute attribute, CUdeviceptr address) {
  return driver_call([&](const Device& gpu) {
    require(gpu.memory.allocation_of(address).size != 0);
    describe_pointer(gpu, attribute, address, answer);
  });
}

// NOLINTNEXTLINE(readability-non-const-parameter): cuda.h declares it.
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** answers,
                                CUdeviceptr address) {
  return driver_call([&](const Device& gpu) {
    require(attributes != nullptr && answers != nullptr);
    for (unsigned i = 0; i < count; ++i) {
      describe_pointer(gpu, attributes[i], address, answers[i]);
    }
  });
}

CUresult cuMemcpy(CUdeviceptr target, CUdeviceptr source, std::size_t bytes) {
  return through(cudaMemcpy, pointer_to(target), pointer_to(source), bytes, cudaMemcpyDefault);
}

CUresult cuMemcpyAsync(CUdeviceptr target, CUdeviceptr source, std::size_t bytes, CUstream stream) {
  return through(cudaMemcpyAsync, pointer_to(target), pointer_to(source), bytes, cudaMemcpyDefault,
                 stream);
}

CUresult cuMemcpyHtoD(CUdeviceptr target, const void* source, std::size_t bytes) {
  return through(cudaMemcpy, pointer_to(target), source, bytes, cudaMemcpyHostToDevice);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void* source, std::size_t bytes,
                           CUstream stream) {
  return through(cudaMemcpyAsync, pointer_to(target), source, bytes, cudaMemcpyHostToDevice,
                 stream);
}

CUresult cuMemcpyDtoH(void* target, CUdeviceptr source, std::size_t bytes) {
  return through(cudaMemcpy, target, pointer_to(source), bytes, cudaMemcpyDeviceToHost);
}

CUresult cuMemcpyDtoHAsync(void* target, CUdeviceptr source, std::size_t bytes, CUstream stream) {
  return through(cudaMemcpyAsync, target, pointer_to(source), bytes, cudaMemcpyDeviceToHost,
                 stream);
}

CUresult cuMemcpyDtoD(CUdeviceptr target, CUdeviceptr source, std::size_t bytes) {
  return through(cudaMemcpy, pointer_to(target), pointer_to(source), bytes,
                 cudaMemcpyDeviceToDevice);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, std::size_t bytes,
                           CUstream stream) {
  return through(cudaMemcpyAsync, pointer_to(target), pointer_to(source), bytes,
                 cudaMemcpyDeviceToDevice, stream);
}

CUresult cuMemcpy2D(const CUDA_MEMCPY2D* copy) {
  return copy_between(cudaMemcpy2D, copy);
}

CUresult cuMemcpy2DUnaligned(const CUDA_MEMCPY2D* copy) {
  return cuMemcpy2D(copy);
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* copy, CUstream stream) {
  return copy_between(cudaMemcpy2DAsync, copy, stream);
}

// Each width of value has four functions: for one row or several, with a stream or without.
#define ULPGATE_FILLS(bits, Value)                                                            \
  CUresult cuMemsetD##bits##_v2(CUdeviceptr target, Value value, std::size_t count) {         \
    return fill_rows(target, 0, value, sizeof value, count, 1, std::nullopt);                 \
  }                                                                                           \
  CUresult cuMemsetD##bits##Async(CUdeviceptr target, Value value, std::size_t count,         \
                                  CUstream stream) {                                          \
    return fill_rows(target, 0, value, sizeof value, count, 1, stream);                       \
  }                                                                                           \
  CUresult cuMemsetD2D##bits##_v2(CUdeviceptr target, std::size_t pitch, Value value,         \
                                  std::size_t width, std::size_t height) {                    \
    return fill_rows(target, pitch, value, sizeof value, width, height, std::nullopt);        \
  }                                                                                           \
  CUresult cuMemsetD2D##bits##Async(CUdeviceptr target, std::size_t pitch, Value value,       \
                                    std::size_t width, std::size_t height, CUstream stream) { \
    return fill_rows(target, pitch, value, sizeof value, width, height, stream);              \
  }
ULPGATE_FILLS(8, unsigned char)
ULPGATE_FILLS(16, unsigned short)
ULPGATE_FILLS(32, unsigned)
#undef ULPGATE_FILLS

}  // extern "C"
}  // namespace ulpgate::sim
