// What the faulty kernels share. Each file is one plain kernel with a switch for every flaw, and
// registers it once for each, and once with none as the control that must pass.
#pragma once

#include "../parts/warp.cuh"

template <class T>
__device__ float through(float value) {
  return static_cast<float>(static_cast<T>(value));
}

/// As a shift by 16 bits does for bf16.
template <class T>
__device__ float truncated(float value) {
  constexpr unsigned kept = std::is_same_v<T, __half> ? 0xffffe000U : 0xffff0000U;
  return __uint_as_float(__float_as_uint(value) & kept);
}

/// `Launcher::run<T>` launches the kernel.
template <class Launcher, class Flaw>
ulpgate::Kernel flawed(const char* name, const char* op, Flaw flaw) {
  return {name, op, [flaw](const ulpgate::Call& call) {
            ulpgate::dispatch(
                call, [&](auto element) { Launcher::template run<decltype(element)>(call, flaw); });
            ulpgate::check(cudaGetLastError());
          }};
}
