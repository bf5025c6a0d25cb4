// The simulated device's address space.
//
// An address's bits from 40 up number a window, and each allocation has a window to itself. So an
// access that strays by less than 512 GiB is caught and blamed on the right allocation, and the
// host faults if it follows a device pointer, as it does with a GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace ulpgate::ptx {

using Address = std::uint64_t;

enum class Space : std::uint8_t { generic, global, shared, local, parameter };

inline constexpr unsigned window_bits = 40;

/// Where a space that is not global lies among generic addresses.
constexpr Address window_of(Space space) {
  return space > Space::global ? Address{static_cast<std::uint8_t>(space)} << 48U : 0;
}

/// A stretch of addresses and the host memory behind it.
struct Region {
  Address start = 0;
  std::uint64_t size = 0;
  std::byte* host = nullptr;

  [[nodiscard]] bool holds(Address address, std::uint64_t bytes) const {
    return bytes <= size && address - start <= size - bytes;
  }
};

/// Not for use from several threads, except that a launch may read it from many.
class GlobalMemory {
 public:
  /// Aligned to 256 bytes and no more, and full of NaN; or from 2 GiB on, of zeros that take no
  /// memory until they are touched. Returns 0 when the host has no memory.
  Address allocate(std::uint64_t bytes);
  /// Returns whether `start` was the start of an allocation.
  bool release(Address start);
  /// From now on kernels may touch only this part of the allocation that holds it.
  bool confine(Address start, std::uint64_t bytes);

  /// What kernels may touch in the window of `address`. Empty if nothing is allocated there.
  [[nodiscard]] Region region_near(Address address) const;
  /// For copies and fills. Null unless all the bytes lie in one allocation.
  [[nodiscard]] std::byte* host_pointer(Address address, std::uint64_t bytes) const;
  [[nodiscard]] static bool is_device_address(Address address);

 private:
  struct Allocation {
    std::shared_ptr<std::byte> memory;
    Region whole;
    Region accessible;
  };

  [[nodiscard]] std::size_t place_of(Address address) const;

  /// Windows are never used again, so a stale pointer always faults.
  std::vector<Allocation> allocations_;
};

}  // namespace ulpgate::ptx
