#pragma once

#include <cstdint>

#include "harness/ptx/arch.h"

namespace ulpgate::ptx {

/// The order in which a block's warps run from one barrier to the next. A kernel whose result
/// depends on it has a race.
enum class WarpOrder : std::uint8_t { forward, reverse };

struct Options {
  Arch arch = all_archs.front();
  WarpOrder warp_order = WarpOrder::forward;
  /// Unless 0, approximate functions are moved at random within their documented bounds.
  std::uint64_t approx_seed = 0;
  /// False for code that was built with `-Xptxas --fmad=false`.
  bool contracts = true;
  /// Unless 0, warps and blocks run in an order that it chooses.
  std::uint64_t schedule_seed = 0;
  /// A block that runs more instructions, counted once for each warp, is taken to be endless.
  std::uint64_t instruction_limit = 1'000'000'000;
  /// Of the host, or 0 for all its cores. No result depends on it.
  unsigned threads = 0;
  bool finds_races = true;
  bool finds_uninitialised = true;
};

}  // namespace ulpgate::ptx
