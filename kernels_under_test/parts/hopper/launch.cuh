// Building and launching a kernel that only sm_90a can run, in a library for any arch.
//
// The host cannot ask whether the code for its GPU was built as sm_90a or as sm_90. So everywhere
// else the kernel has no body and a launch bound of one thread, and the host asks for that bound.
#pragma once

#include "../tensor_core.cuh"

#if defined(__CUDA_ARCH_FEAT_SM90_ALL) || !defined(__CUDA_ARCH__)
constexpr bool has_wgmma = true;
#else
constexpr bool has_wgmma = false;
#endif

/// For the kernel's __launch_bounds__.
template <int Threads>
constexpr int hopper_bound = has_wgmma ? Threads : 1;

/// Whether the kernel has a body on the current GPU.
template <class Kernel>
bool is_built_for_hopper(Kernel kernel) {
  cudaFuncAttributes attributes{};
  ulpgate::check(cudaFuncGetAttributes(&attributes, kernel));
  return attributes.maxThreadsPerBlock > 1;
}

/// For a launcher that has no other path.
template <class Kernel>
void require_hopper(Kernel kernel) {
  if (!is_built_for_hopper(kernel)) {
    throw std::runtime_error("this kernel runs only on sm_90, and must be built as sm_90a");
  }
}

/// The block's dynamic shared memory as a `Shared`, whose alignment may be more than a launch
/// promises.
template <class Shared>
__device__ Shared& aligned_shared() {
  extern __shared__ uint4 shared_memory[];
  const uint32_t padding = -shared_address(shared_memory) % alignof(Shared);
  return *reinterpret_cast<Shared*>(reinterpret_cast<char*>(shared_memory) + padding);
}

/// Launches a kernel that calls aligned_shared<Shared>.
template <class Shared, class Kernel, class... Arguments>
void launch_with_shared(Kernel kernel, int64_t blocks, int threads, cudaStream_t stream,
                        const Arguments&... arguments) {
  constexpr int bytes = sizeof(Shared) + alignof(Shared);
  ulpgate::check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
  kernel<<<grid_of(blocks), threads, bytes, stream>>>(arguments...);
  ulpgate::check(cudaGetLastError());
}
