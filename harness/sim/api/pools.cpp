// The runtime's functions for stream-ordered memory. A pool keeps nothing in reserve, so memory
// that has been freed always faults.
#include "harness/sim/state/device.h"
#include "harness/sim/state/properties.h"

namespace ulpgate::sim {
namespace {

/// The others are 64 bits wide.
bool is_switch(cudaMemPoolAttr attribute) {
  return attribute < cudaMemPoolAttrReleaseThreshold;
}

void require_attribute(cudaMemPoolAttr attribute) {
  require(attribute >= cudaMemPoolReuseFollowEventDependencies &&
          attribute <= cudaMemPoolAttrUsedMemHigh);
}

/// To allocate or to free counts as a write, since the memory may be another's before and after.
/// A graph's allocation keeps its address from one launch to the next, and not its contents.
Work pool_work(Device& gpu, cudaGraphNodeType type, const void* pointer, cudaStream_t stream) {
  const bool is_captured = gpu.context.streams.at(stream).point.capture != nullptr;
  return {type, [=](Device& device, Operation& operation) {
            const ptx::Region region = device.memory.allocation_of(address_of(pointer));
            if (is_captured) {
              device.memory.forget(address_of(pointer), region.size);
            }
            operation.name =
                type == cudaGraphNodeTypeMemAlloc ? "cudaMallocAsync" : "cudaFreeAsync";
            if (ptx::GlobalMemory::is_device_address(region.start)) {
              operation.footprint.changed.add_range(region.start, region.size);
              operation.footprint.written = operation.footprint.changed;
            }
          }};
}

void* allocate_from(Device& gpu, cudaMemPool_t handle, std::size_t bytes, cudaStream_t stream) {
  Pool& pool = gpu.context.pools.at(handle);
  gpu.context.streams.at(stream);
  void* pointer = gpu.allocations.on_device(
      bytes, properties_of(gpu.options.arch).fields.totalGlobalMem, handle);
  for (const cudaMemPoolAttr high : {cudaMemPoolAttrUsedMemHigh, cudaMemPoolAttrReservedMemHigh}) {
    pool[high] = std::max<std::uint64_t>(pool[high], gpu.allocations.bytes_from(handle));
  }
  gpu.enqueue(stream, pool_work(gpu, cudaGraphNodeTypeMemAlloc, pointer, stream));
  return pointer;
}

}  // namespace

extern "C" {

cudaError_t cudaMallocFromPoolAsync(void** pointer, std::size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t stream) {
  return call([&](Device& gpu) {
    given(pointer) = nullptr;
    *pointer = allocate_from(gpu, pool, bytes, stream);
  });
}

cudaError_t cudaMallocAsync(void** pointer, std::size_t bytes, cudaStream_t stream) {
  return call([&](Device& gpu) {
    given(pointer) = nullptr;
    *pointer = allocate_from(gpu, gpu.context.current_pool, bytes, stream);
  });
}

cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  return call([&](Device& gpu) {
    if (pointer == nullptr) {
      return;
    }
    gpu.enqueue(stream, pool_work(gpu, cudaGraphNodeTypeMemFree, pointer, stream));
    if (!gpu.context.streams.at(stream).point.capture) {
      if (!ptx::GlobalMemory::is_device_address(address_of(pointer))) {
        gpu.wait_for_all();  // no page may stay guarded once it is given back
      }
      gpu.allocations.free_on_device(pointer);
    }
  });
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int ordinal) {
  return call([&](const Device& gpu) {
    require_device(ordinal);
    given(pool) = gpu.context.default_pool;
  });
}

cudaError_t cudaDeviceGetMemPool(cudaMemPool_t* pool, int ordinal) {
  return call([&](const Device& gpu) {
    require_device(ordinal);
    given(pool) = gpu.context.current_pool;
  });
}

cudaError_t cudaDeviceSetMemPool(int ordinal, cudaMemPool_t pool) {
  return call([&](Device& gpu) {
    require_device(ordinal);
    gpu.context.pools.at(pool);
    gpu.context.current_pool = pool;
  });
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  return call([&](Device& gpu) {
    const cudaMemLocation& location = given(properties).location;
    require(pool != nullptr && location.type != cudaMemLocationTypeInvalid);
    if (location.type != cudaMemLocationTypeDevice ||
        properties->allocType > cudaMemAllocationTypePinned) {
      throw ptx::unsupported("the simulator lacks pools of host or managed memory");
    }
    require(location.id == 0 && properties->allocType == cudaMemAllocationTypePinned);
    *pool = gpu.context.pools.add({});
  });
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) {
  return call([&](Device& gpu) {
    Context& context = gpu.context;
    require(pool != context.default_pool);
    context.pools.remove(pool);
    context.current_pool =
        context.current_pool == pool ? context.default_pool : context.current_pool;
  });
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
  return call([&](Device& gpu) {
    require_attribute(attribute);
    require(attribute != cudaMemPoolAttrUsedMemCurrent &&
            attribute != cudaMemPoolAttrReservedMemCurrent);
    gpu.context.pools.at(pool)[attribute] = is_switch(attribute)
                                                ? given(static_cast<unsigned*>(value))
                                                : given(static_cast<std::uint64_t*>(value));
  });
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t handle, cudaMemPoolAttr attribute, void* value) {
  return call([&](Device& gpu) {
    require_attribute(attribute);
    Pool& pool = gpu.context.pools.at(handle);
    pool[cudaMemPoolAttrUsedMemCurrent] = gpu.allocations.bytes_from(handle);
    pool[cudaMemPoolAttrReservedMemCurrent] = gpu.allocations.bytes_from(handle);
    if (is_switch(attribute)) {
      given(static_cast<int*>(value)) = !pool.contains(attribute) || pool[attribute] != 0 ? 1 : 0;
    } else {
      given(static_cast<std::uint64_t*>(value)) = pool[attribute];
    }
  });
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, std::size_t /*bytes_to_keep*/) {
  return call([&](Device& gpu) { gpu.context.pools.at(pool); });
}

}  // extern "C"
}  // namespace ulpgate::sim
