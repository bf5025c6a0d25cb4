#pragma once

#include <string>

#include "harness/base/text.h"
#include "harness/ptx/memory/footprint.h"
#include "harness/sim/races/clock.h"

namespace ulpgate::sim {

/// One performance of a launch, a copy or other work.
struct Operation {
  std::string stream;  ///< "stream 2", and so on
  /// What it is ordered after. Once it is done, that includes itself.
  Clock clock;
  std::string name{};  ///< "the kernel scale", and so on
  ptx::Footprint footprint{};
  /// The host can learn that it is done by other means than a wait, as from a flag.
  bool signals_host = false;
  bool is_kernel = false;
  /// What it did while the kernel before it in the stream might still have been running.
  ptx::Footprint before_wait{};

  [[nodiscard]] std::string description() const { return name + " in " + stream; }
};

/// Whether any of the bytes are pinned or managed. Their addresses lie below the device's.
inline bool reaches_host(const ptx::ByteSet& bytes) {
  return !bytes.empty() && !ptx::GlobalMemory::is_device_address(bytes.runs().front().start);
}

/// "offset 8 of an allocation of 64 bytes"
inline std::string place_of(const ptx::Region& allocation, ptx::Address address) {
  return "offset " + std::to_string(address - allocation.start) + " of an allocation of " +
         counted(static_cast<std::int64_t>(allocation.size), "byte");
}

}  // namespace ulpgate::sim
