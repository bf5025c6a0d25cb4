#include "harness/ptx/memory.h"

#include <cstdlib>
#include <cstring>

namespace ulpgate::ptx {
namespace {

constexpr Address first_window = Address{1} << 12U;
constexpr Address window_middle = Address{1} << (window_bits - 1);
constexpr std::size_t most_allocations = std::size_t{1} << 23U;
constexpr std::uint64_t alignment = 256;

}  // namespace

Address GlobalMemory::allocate(std::uint64_t bytes) {
  const bool fits = bytes < window_middle - alignment && allocations_.size() < most_allocations;
  auto* host = static_cast<std::byte*>(fits ? std::malloc(bytes + 1) : nullptr);
  if (host == nullptr) {
    return 0;
  }
  std::memset(host, 0xff, bytes);
  const Address start =
      ((first_window + allocations_.size()) << window_bits) + window_middle + alignment;
  const Region region{start, bytes, host};
  allocations_.push_back({{host, std::free}, region, region});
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
