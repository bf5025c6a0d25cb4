// What code that runs on both the CPU and a GPU starts from.
#pragma once

#include <cstdint>

// Marks scalar code that the CUDA backend compiles too. Both builds forbid contraction, so both
// give the same bits.
#ifdef __CUDACC__
#define ULPGATE_PORTABLE __host__ __device__
#else
#define ULPGATE_PORTABLE
#endif

namespace ulpgate {

using Index = std::int64_t;

}  // namespace ulpgate
