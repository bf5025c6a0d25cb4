#include "harness/device/worker/guarded_buffer.h"

#include <fmt/format.h>

#include <algorithm>

namespace ulpgate {
namespace {

constexpr std::size_t guard_bytes = 16384;  // a multiple of cudaMalloc's alignment

}  // namespace

GuardedBuffer::GuardedBuffer(const Runtime& runtime, std::string name, std::size_t bytes,
                             bool is_sparse)
    : runtime_(&runtime),
      name_(std::move(name)),
      bytes_(bytes),
      start_(runtime.allocate(bytes + 2 * guard_bytes)) {
  runtime.fill(start_, guard_bytes, poison);
  runtime.fill(data() + bytes, guard_bytes, poison);
  if (!is_sparse) {
    clear();
  }
  runtime.confine(data(), bytes);
}

std::byte* GuardedBuffer::data() const {
  return start_ + guard_bytes;
}

void GuardedBuffer::clear() const {
  runtime_->fill(data(), bytes_, poison);
  runtime_->forget(data(), bytes_);
}

void GuardedBuffer::check_guards() const {
  std::vector<std::byte> zone(guard_bytes);
  for (const std::byte* start : {start_, data() + bytes_}) {
    runtime_->download(zone, start);
    const auto changed = std::ranges::find_if(zone, [](std::byte b) { return b != poison; });
    if (changed != zone.end()) {
      throw KernelFailure(
          fmt::format("out-of-bounds write at offset {} of '{}', which has {} bytes",
                      start - data() + (changed - zone.begin()), name_, bytes_));
    }
  }
}

void GuardedBuffer::release() const {
  runtime_->release(start_);
}

}  // namespace ulpgate
