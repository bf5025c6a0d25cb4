#include "harness/sim/state/allocations.h"

#include "harness/sim/state/failure.h"

namespace ulpgate::sim {
namespace {

constexpr std::size_t max_host_bytes = std::size_t{1} << 38U;

Failure lack_of_memory(std::size_t bytes) {
  return Failure(cudaErrorMemoryAllocation,
                 "out of memory: could not allocate " + std::to_string(bytes) + " bytes");
}

}  // namespace

void* Allocations::on_device(std::size_t bytes, std::size_t capacity, cudaMemPool_t pool) {
  if (bytes == 0) {
    return nullptr;
  }
  const ptx::Address start = bytes <= capacity - device_bytes_ ? memory_.allocate(bytes) : 0;
  if (start == 0) {
    throw lack_of_memory(bytes);
  }
  by_start_[start] = {.bytes = bytes, .pool = pool};
  device_bytes_ += bytes;
  pool_bytes_[pool] += bytes;
  return pointer_to(start);
}

void* Allocations::on_host(std::size_t bytes, Allocation::Kind kind, unsigned flags) {
  if (bytes == 0) {
    return nullptr;
  }
  const ptx::Address start = bytes < max_host_bytes ? memory_.allocate_managed(bytes) : 0;
  if (start == 0) {
    throw lack_of_memory(bytes);
  }
  by_start_[start] = {kind, bytes, flags};
  return pointer_to(start);
}

void Allocations::register_host(void* start, std::size_t bytes, unsigned flags) {
  require(start != nullptr && bytes != 0 &&
          !ptx::GlobalMemory::is_device_address(address_of(start)));
  require(memory_.adopt(start, bytes), cudaErrorHostMemoryAlreadyRegistered);
  by_start_[address_of(start)] = {Allocation::Kind::registered, bytes, flags};
}

void Allocations::free_on_device(const void* start) {
  const Allocation* allocation = starting_at(start);
  if (allocation == nullptr || (allocation->kind != Allocation::Kind::device &&
                                allocation->kind != Allocation::Kind::managed)) {
    throw Failure(cudaErrorInvalidValue,
                  "cudaFree was given a pointer that is not from cudaMalloc, or was freed before");
  }
  release(start);
}

void Allocations::release(const void* start) {
  const Allocation& allocation = given(starting_at(start));
  if (allocation.kind == Allocation::Kind::device) {
    device_bytes_ -= allocation.bytes;
    pool_bytes_[allocation.pool] -= allocation.bytes;
  }
  memory_.release(address_of(start));
  by_start_.erase(address_of(start));
}

void Allocations::release_all() {
  while (!by_start_.empty()) {
    release(pointer_to(by_start_.begin()->first));
  }
}

const Allocation* Allocations::starting_at(const void* pointer) const {
  const auto found = by_start_.find(address_of(pointer));
  return found == by_start_.end() ? nullptr : &found->second;
}

const Allocation* Allocations::holding(const void* pointer) const {
  return starting_at(pointer_to(memory_.allocation_of(address_of(pointer)).start));
}

std::size_t Allocations::bytes_from(cudaMemPool_t pool) const {
  return pool_bytes_.contains(pool) ? pool_bytes_.at(pool) : 0;
}

}  // namespace ulpgate::sim
