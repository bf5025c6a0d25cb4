// How the CUDA backend's library is entered.
#pragma once

#include "reference/backend/backend.h"

namespace ulpgate {

struct CudaOptions {
  int ordinal = 0;
  /// The caller's cudaStream_t, after whose earlier work the backend's comes.
  void* stream = nullptr;
  /// cuBLAS, as dlopen gave it. Without it, a kernel of our own multiplies.
  void* blas = nullptr;
  /// Whether the thread has CUDA work of its own, and so needs its current device back.
  bool restores_device = false;
};

}  // namespace ulpgate

/// The caller owns what it returns. It touches no GPU before `begin`.
extern "C" ulpgate::Backend* ulpgate_make_cuda_backend(const ulpgate::CudaOptions* options);
