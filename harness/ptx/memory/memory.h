// The simulated device's address space.
//
// An address's bits from 40 up number a window, and each allocation has a window to itself. So an
// access that strays by less than 512 GiB is caught and blamed on the right allocation, and the
// host faults if it follows a device pointer, as it does with a GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace ulpgate::ptx {

using Address = std::uint64_t;

enum class Space : std::uint8_t { generic, global, shared, local, parameter };

inline constexpr unsigned window_bits = 40;

/// Where a space that is not global lies among generic addresses.
constexpr Address window_of(Space space) {
  return space > Space::global ? Address{static_cast<std::uint8_t>(space)} << 48U : 0;
}

/// Fills uninitialised memory and its taint mask. All ones are a NaN in every format.
inline constexpr std::byte unset{0xff};

/// A stretch of addresses and the host memory behind it.
struct Region {
  Address start = 0;
  std::uint64_t size = 0;
  std::byte* host = nullptr;
  /// For each byte, the bits that would differ had uninitialised memory held zeros. Null if none.
  std::byte* taint = nullptr;

  [[nodiscard]] bool holds(Address address, std::uint64_t bytes) const {
    return bytes <= size && address - start <= size - bytes;
  }
};

/// Global memory is buffered and blamed in aligned lines, whose bytes one word can mark.
inline constexpr std::uint64_t line_bytes = 64;

/// The marks of `bytes` bytes that lie within one line.
constexpr std::uint64_t marks_of(Address address, std::uint64_t bytes) {
  return ~std::uint64_t{0} >> (line_bytes - bytes) << (address % line_bytes);
}

/// Who stored tainted bytes in a line.
struct Blame {
  std::uint64_t marks = 0;
  std::string finding;
};

class FootprintRecorder;

/// Not for use from several threads, except that a launch may read it from many. A function that
/// takes a range returns false, having done nothing, unless the range lies in one allocation.
class GlobalMemory {
 public:
  /// Aligned to 256 bytes and no more, and uninitialised; or from 2 GiB on, of zeros that take no
  /// memory until they are touched. Returns 0 when the host has no memory.
  Address allocate(std::uint64_t bytes);
  /// Lets kernels reach host memory at its own address. The host's writes cannot be seen, so it
  /// counts as initialised. Returns false if it overlaps other such memory.
  bool adopt(void* host, std::uint64_t bytes);
  /// Zeros that the host and kernels reach at the same address, from the start of a page.
  Address allocate_managed(std::uint64_t bytes);
  /// Returns whether `start` was the start of an allocation. Adopted memory is not freed.
  bool release(Address start);
  /// From now on kernels may touch only this part of the allocation that holds it.
  bool confine(Address start, std::uint64_t bytes);

  /// What kernels may touch in the window of `address`. Empty if nothing is allocated there.
  [[nodiscard]] Region region_near(Address address) const;
  /// Empty if no allocation holds the address.
  [[nodiscard]] Region allocation_of(Address address) const;
  /// Whether the address is in memory of `allocate_managed`, whose pages hold nothing else.
  [[nodiscard]] bool has_own_pages(Address address) const;
  [[nodiscard]] static bool is_device_address(Address address);

  bool write(Address target, const void* source, std::uint64_t bytes);
  /// Copies, and then throws a Fault if a kernel made any of the bytes from uninitialised memory.
  bool read(void* target, Address source, std::uint64_t bytes) const;
  bool copy(Address target, Address source, std::uint64_t bytes);
  bool fill(Address target, std::byte value, std::uint64_t bytes);
  /// Makes the range uninitialised again.
  bool forget(Address start, std::uint64_t bytes);
  /// Includes those that nothing has written.
  [[nodiscard]] std::uint64_t uninitialised_bytes(Address start, std::uint64_t bytes) const;

  /// Gives the allocation at `address` a taint mask, and notes who is about to taint it.
  void blame(Address address, const Blame& blame);
  /// The host can see adopted memory as soon as a kernel ends, so this throws as `read` does.
  void hand_back_adopted();

  /// If it is set, launches note there what they read and write.
  FootprintRecorder* recorder = nullptr;

 private:
  struct Allocation {
    std::shared_ptr<std::byte> memory;
    std::shared_ptr<std::byte> taint;
    Region whole;
    Region accessible;

    void set_taint(std::shared_ptr<std::byte> fresh);
    std::byte* taint_at(Address address);
    void settle(Address start, std::uint64_t bytes);
  };

  [[nodiscard]] const Allocation* near(Address address) const;
  [[nodiscard]] const Allocation* holding(Address start, std::uint64_t bytes) const;
  Allocation* holding(Address start, std::uint64_t bytes);
  /// Calls `visit` with the address of each tainted byte that a kernel stored, and its finding.
  template <class Visit>
  void for_each_blamed(const Region& whole, Address start, std::uint64_t bytes, Visit visit) const;

  /// Windows are never used again, so a stale pointer always faults.
  std::vector<Allocation> allocations_;
  std::map<Address, Allocation> adopted_;
  std::map<Address, Blame> blames_;  ///< by the start of the line
};

}  // namespace ulpgate::ptx
