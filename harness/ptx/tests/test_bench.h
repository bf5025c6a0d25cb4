// For tests: runs a snippet of PTX.
#pragma once

#include <string>
#include <vector>

#include "harness/ptx/launch.h"

namespace ulpgate::ptx {

using Words = std::vector<std::uint32_t>;

/// The snippet has the registers %p0-7, %h0-7, %r0-31 and %d0-7, and 64 words of shared memory
/// named `shared`. `%thread` is %tid.x, `%data` is the address of `data` in global memory, and
/// `%mine` that of the thread's own word. Returns what `data` then holds.
Words run_snippet(const std::string& body, Words data, Launch launch = {},
                  const Options& options = {}, const std::string& preamble = "");

inline Launch block_of(unsigned threads) {
  return {.block = {threads, 1, 1}};
}

/// 0, 1, 2 and so on.
Words counting(unsigned count);

}  // namespace ulpgate::ptx
