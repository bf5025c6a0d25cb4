#include "harness/ptx/memory/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "harness/ptx/fault.h"

namespace ulpgate::ptx {
namespace {

constexpr Address first_window = Address{1} << 12U;
constexpr Address window_middle = Address{1} << (window_bits - 1);
constexpr std::size_t max_allocations = std::size_t{1} << 23U;
constexpr std::uint64_t alignment = 256;
constexpr std::uint64_t min_sparse_bytes = std::uint64_t{1} << 31U;

std::shared_ptr<std::byte> pages_of_zeros(std::uint64_t bytes) {
  void* host = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (host == MAP_FAILED) {
    return nullptr;
  }
  return {static_cast<std::byte*>(host), [bytes](std::byte* start) { ::munmap(start, bytes); }};
}

std::shared_ptr<std::byte> zeros(std::uint64_t bytes) {
  if (bytes < min_sparse_bytes) {
    return {static_cast<std::byte*>(std::calloc(bytes + 1, 1)), std::free};
  }
  return pages_of_zeros(bytes);
}

Address line_of(Address address) {
  return address - address % line_bytes;
}

std::byte* host_at(const Region& region, Address address) {
  return region.host + (address - region.start);
}

}  // namespace

void GlobalMemory::Allocation::set_taint(std::shared_ptr<std::byte> fresh) {
  taint = std::move(fresh);
  whole.taint = taint.get();
  accessible.taint = taint ? whole.taint + (accessible.start - whole.start) : nullptr;
}

std::byte* GlobalMemory::Allocation::taint_at(Address address) {
  if (!taint) {
    set_taint(zeros(whole.size));
  }
  if (!taint) {
    throw std::bad_alloc();
  }
  return whole.taint + (address - whole.start);
}

void GlobalMemory::Allocation::settle(Address start, std::uint64_t bytes) {
  if (bytes == whole.size) {
    set_taint(nullptr);
  } else if (taint) {
    std::memset(taint_at(start), 0, bytes);
  }
}

Address GlobalMemory::allocate(std::uint64_t bytes) {
  const bool fits = bytes < window_middle - alignment && allocations_.size() < max_allocations;
  const std::shared_ptr<std::byte> host = fits ? zeros(bytes) : nullptr;
  if (host == nullptr) {
    return 0;
  }
  const Address start =
      ((first_window + allocations_.size()) << window_bits) + window_middle + alignment;
  const Region region{start, bytes, host.get()};
  allocations_.push_back({host, nullptr, region, region});
  if (bytes < min_sparse_bytes) {
    forget(start, bytes);
  }
  return start;
}

bool GlobalMemory::adopt(void* host, std::uint64_t bytes) {
  const Region region{reinterpret_cast<Address>(host), bytes, static_cast<std::byte*>(host)};
  const auto next = adopted_.lower_bound(region.start);
  if (host == nullptr || holding(region.start, 1) != nullptr ||
      (next != adopted_.end() && next->first - region.start < bytes)) {
    return false;
  }
  return adopted_.emplace(region.start, Allocation{nullptr, nullptr, region, region}).second;
}

Address GlobalMemory::allocate_managed(std::uint64_t bytes) {
  // The bytes to spare keep an overrun out of the next allocation.
  const std::shared_ptr<std::byte> host = pages_of_zeros(bytes + alignment);
  if (host == nullptr) {
    return 0;
  }
  std::byte* start = host.get();
  adopt(start, bytes);
  adopted_.at(reinterpret_cast<Address>(start)).memory = host;
  return reinterpret_cast<Address>(start);
}

const GlobalMemory::Allocation* GlobalMemory::near(Address address) const {
  if (is_device_address(address)) {
    const std::size_t place = (address >> window_bits) - first_window;
    return place < allocations_.size() ? &allocations_[place] : nullptr;
  }
  const auto next = adopted_.upper_bound(address);
  if (next == adopted_.begin()) {
    return nullptr;
  }
  // An overrun by less than this is put down to the memory before it.
  constexpr std::uint64_t reach = 1U << 16U;
  const Allocation& before = std::prev(next)->second;
  return address - before.whole.start < before.whole.size + reach ? &before : nullptr;
}

const GlobalMemory::Allocation* GlobalMemory::holding(Address start, std::uint64_t bytes) const {
  const Allocation* found = near(start);
  return found != nullptr && found->whole.holds(start, bytes) ? found : nullptr;
}

GlobalMemory::Allocation* GlobalMemory::holding(Address start, std::uint64_t bytes) {
  return const_cast<Allocation*>(std::as_const(*this).holding(start, bytes));
}

bool GlobalMemory::release(Address start) {
  Allocation* found = holding(start, 0);
  if (found == nullptr || found->whole.start != start) {
    return false;
  }
  blames_.erase(blames_.lower_bound(start), blames_.lower_bound(start + found->whole.size));
  *found = {};
  adopted_.erase(start);
  return true;
}

bool GlobalMemory::confine(Address start, std::uint64_t bytes) {
  Allocation* found = holding(start, bytes);
  if (found != nullptr) {
    found->accessible = {start, bytes, host_at(found->whole, start)};
    found->set_taint(found->taint);
  }
  return found != nullptr;
}

Region GlobalMemory::region_near(Address address) const {
  const Allocation* found = near(address);
  return found == nullptr ? Region() : found->accessible;
}

Region GlobalMemory::allocation_of(Address address) const {
  const Allocation* found = holding(address, 1);
  return found == nullptr ? Region() : found->whole;
}

bool GlobalMemory::has_own_pages(Address address) const {
  const Allocation* found = holding(address, 1);
  return found != nullptr && found->memory != nullptr && !is_device_address(address);
}

bool GlobalMemory::is_device_address(Address address) {
  return (address >> window_bits) >= first_window;
}

template <class Visit>
void GlobalMemory::for_each_blamed(const Region& whole, Address start, std::uint64_t bytes,
                                   Visit visit) const {
  const Address end = whole.taint == nullptr ? 0 : start + bytes;
  for (auto each = blames_.lower_bound(line_of(start)); each != blames_.end() && each->first < end;
       ++each) {
    const auto& [line, blame] = *each;
    for (Address at = std::max(line, start); at < std::min(line + line_bytes, end); ++at) {
      if ((blame.marks & marks_of(at, 1)) != 0 && whole.taint[at - whole.start] != std::byte{0}) {
        visit(at, blame.finding);
      }
    }
  }
}

bool GlobalMemory::write(Address target, const void* source, std::uint64_t bytes) {
  Allocation* found = holding(target, bytes);
  if (found != nullptr && bytes > 0) {
    std::memmove(host_at(found->whole, target), source, bytes);
    found->settle(target, bytes);
  }
  return found != nullptr;
}

bool GlobalMemory::read(void* target, Address source, std::uint64_t bytes) const {
  const Allocation* found = holding(source, bytes);
  if (found != nullptr && bytes > 0) {
    std::memmove(target, host_at(found->whole, source), bytes);
    for_each_blamed(found->whole, source, bytes, [](Address, const std::string& finding) {
      throw Fault(Fault::Kind::uninitialised, finding);
    });
  }
  return found != nullptr;
}

bool GlobalMemory::copy(Address target, Address source, std::uint64_t bytes) {
  Allocation* from = holding(source, bytes);
  Allocation* to = holding(target, bytes);
  if (from == nullptr || to == nullptr) {
    return false;
  }
  if (!is_device_address(target)) {
    return read(host_at(to->whole, target), source, bytes);
  }
  if (!from->taint) {
    return write(target, host_at(from->whole, source), bytes);
  }
  std::map<Address, Blame> moved;
  for_each_blamed(from->whole, source, bytes, [&](Address at, const std::string& finding) {
    const Address place = at - source + target;
    moved.try_emplace(line_of(place), Blame{0, finding}).first->second.marks |= marks_of(place, 1);
  });
  std::memmove(host_at(to->whole, target), host_at(from->whole, source), bytes);
  std::memmove(to->taint_at(target), from->taint_at(source), bytes);
  for (const auto& [line, each] : moved) {
    blame(line, each);
  }
  return true;
}

bool GlobalMemory::fill(Address target, std::byte value, std::uint64_t bytes) {
  Allocation* found = holding(target, bytes);
  if (found != nullptr) {
    std::fill_n(host_at(found->whole, target), bytes, value);
    found->settle(target, bytes);
  }
  return found != nullptr;
}

bool GlobalMemory::forget(Address start, std::uint64_t bytes) {
  Allocation* found = holding(start, bytes);
  if (found != nullptr) {
    std::fill_n(host_at(found->whole, start), bytes, unset);
    std::fill_n(found->taint_at(start), bytes, unset);
    blames_.erase(blames_.lower_bound(start), blames_.lower_bound(start + bytes));
  }
  return found != nullptr;
}

std::uint64_t GlobalMemory::uninitialised_bytes(Address start, std::uint64_t bytes) const {
  const Allocation* found = holding(start, bytes);
  if (found == nullptr || !found->taint) {
    return 0;
  }
  const std::byte* taint = found->whole.taint + (start - found->whole.start);
  return bytes - static_cast<std::uint64_t>(std::count(taint, taint + bytes, std::byte{0}));
}

void GlobalMemory::blame(Address address, const Blame& blame) {
  if (Allocation* found = holding(address, 1)) {
    found->taint_at(address);
    Blame& known = blames_[line_of(address)];
    known = {known.marks | blame.marks, blame.finding};
  }
}

void GlobalMemory::hand_back_adopted() {
  std::string first;
  for (auto& [start, allocation] : adopted_) {
    for_each_blamed(
        allocation.whole, start, allocation.whole.size,
        [&](Address, const std::string& finding) { first = first.empty() ? finding : first; });
    allocation.set_taint(nullptr);
  }
  blames_.erase(blames_.begin(), blames_.lower_bound(first_window << window_bits));
  if (!first.empty()) {
    throw Fault(Fault::Kind::uninitialised, first);
  }
}

}  // namespace ulpgate::ptx
