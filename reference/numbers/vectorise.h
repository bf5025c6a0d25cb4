// Run-time dispatch for hot element loops.
#pragma once

#ifdef __FAST_MATH__
#error "ulpgate reasons about single roundings, and cannot be built with -ffast-math"
#endif

// ULPGATE_VECTORISED compiles a function for several instruction sets, and the loader picks one.
// Every clone gives the same bits, because the build forbids contraction. Sanitizers crash in the
// resolvers, and clang cannot clone templates. Do not throw from a clone that is called by name:
// g++ takes its dispatcher for noexcept.
#if !defined(__x86_64__) || defined(__clang__) || defined(ULPGATE_NO_DISPATCH)
#define ULPGATE_VECTORISED
#elif __GNUC__ >= 12
#define ULPGATE_VECTORISED \
  __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default"), flatten))
#else
#define ULPGATE_VECTORISED __attribute__((target_clones("avx2", "default"), flatten))
#endif
