// The memory that a program has asked for, and how.
#pragma once

#include <cuda_runtime_api.h>

#include <map>

#include "harness/ptx/memory/memory.h"

namespace ulpgate::sim {

inline ptx::Address address_of(const void* pointer) {
  return reinterpret_cast<ptx::Address>(pointer);
}

inline void* pointer_to(ptx::Address address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

struct Allocation {
  enum class Kind : std::uint8_t { device, managed, pinned, registered };

  Kind kind = Kind::device;
  std::size_t bytes = 0;
  unsigned flags = 0;            ///< of pinned or registered memory
  cudaMemPool_t pool = nullptr;  ///< that it came from
};

/// Each function throws the Failure that NVIDIA's runtime gives.
class Allocations {
 public:
  explicit Allocations(ptx::GlobalMemory& memory) : memory_(memory) {}

  /// Null for no bytes. `capacity` is the device's.
  void* on_device(std::size_t bytes, std::size_t capacity, cudaMemPool_t pool = nullptr);
  /// Managed or pinned memory, of zeros. Null for no bytes.
  void* on_host(std::size_t bytes, Allocation::Kind kind, unsigned flags);
  void register_host(void* start, std::size_t bytes, unsigned flags);
  /// Device or managed memory.
  void free_on_device(const void* start);
  void release(const void* start);
  void release_all();

  /// Null unless an allocation starts there.
  [[nodiscard]] const Allocation* starting_at(const void* pointer) const;
  /// Null unless an allocation holds that byte.
  [[nodiscard]] const Allocation* holding(const void* pointer) const;
  [[nodiscard]] std::size_t device_bytes() const { return device_bytes_; }
  [[nodiscard]] std::size_t bytes_from(cudaMemPool_t pool) const;

 private:
  ptx::GlobalMemory& memory_;
  std::map<ptx::Address, Allocation> by_start_;
  std::size_t device_bytes_ = 0;
  std::map<cudaMemPool_t, std::size_t> pool_bytes_;
};

}  // namespace ulpgate::sim
