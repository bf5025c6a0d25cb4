#pragma once

#include <cstdint>

namespace ulpgate::ptx {

/// The work that kernels have done. It is the same on every run, and says nothing of time.
struct Counts {
  std::uint64_t instructions = 0;  ///< of PTX, once for each warp
  // Of global memory, once for each thread.
  std::uint64_t loads = 0;
  std::uint64_t stores = 0;
  std::uint64_t bytes_loaded = 0;
  std::uint64_t bytes_stored = 0;

  Counts& operator+=(const Counts& other) {
    instructions += other.instructions;
    loads += other.loads;
    stores += other.stores;
    bytes_loaded += other.bytes_loaded;
    bytes_stored += other.bytes_stored;
    return *this;
  }
};

}  // namespace ulpgate::ptx
