#include "harness/ptx/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

namespace ulpgate::ptx {
namespace {

constexpr Address first_window = Address{1} << 12U;
constexpr Address window_middle = Address{1} << (window_bits - 1);
constexpr std::size_t most_allocations = std::size_t{1} << 23U;
constexpr std::uint64_t alignment = 256;

std::shared_ptr<std::byte> host_memory(std::uint64_t bytes) {
  if (bytes < std::uint64_t{1} << 31U) {
    auto* host = static_cast<std::byte*>(std::malloc(bytes + 1));
    std::fill_n(host, host == nullptr ? 0 : bytes, std::byte{0xff});
    return {host, std::free};
  }
  void* host = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (host == MAP_FAILED) {
    return nullptr;
  }
  return {static_cast<std::byte*>(host), [bytes](std::byte* start) { ::munmap(start, bytes); }};
}

}  // namespace

Address GlobalMemory::allocate(std::uint64_t bytes) {
  const bool fits = bytes < window_middle - alignment && allocations_.size() < most_allocations;
  const std::shared_ptr<std::byte> host = fits ? host_memory(bytes) : nullptr;
  if (host == nullptr) {
    return 0;
  }
  const Address start =
      ((first_window + allocations_.size()) << window_bits) + window_middle + alignment;
  const Region region{start, bytes, host.get()};
  allocations_.push_back({host, region, region});
  return start;
}

std::size_t GlobalMemory::place_of(Address address) const {
  return std::min<std::size_t>((address >> window_bits) - first_window, allocations_.size());
}

bool GlobalMemory::release(Address start) {
  const std::size_t place = place_of(start);
  if (place == allocations_.size() || allocations_[place].whole.start != start) {
    return false;
  }
  allocations_[place] = {};
  return true;
}

bool GlobalMemory::confine(Address start, std::uint64_t bytes) {
  std::byte* host = host_pointer(start, bytes);
  if (host != nullptr) {
    allocations_[place_of(start)].accessible = {start, bytes, host};
  }
  return host != nullptr;
}

Region GlobalMemory::region_near(Address address) const {
  const std::size_t place = place_of(address);
  return place == allocations_.size() ? Region() : allocations_[place].accessible;
}

std::byte* GlobalMemory::host_pointer(Address address, std::uint64_t bytes) const {
  const std::size_t place = place_of(address);
  if (place == allocations_.size() || !allocations_[place].whole.holds(address, bytes)) {
    return nullptr;
  }
  const Region& whole = allocations_[place].whole;
  return whole.host + (address - whole.start);
}

bool GlobalMemory::is_device_address(Address address) {
  return (address >> window_bits) >= first_window;
}

}  // namespace ulpgate::ptx
