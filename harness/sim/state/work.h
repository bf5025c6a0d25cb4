// The kinds of work that a stream or a graph takes. Each function checks its arguments at once,
// and throws the Failure that NVIDIA's runtime gives.
#pragma once

#include "harness/ptx/launch.h"
#include "harness/sim/state/device.h"

namespace ulpgate::sim {

struct LaunchRequest {
  const void* function;
  dim3 grid;
  dim3 block;
  std::size_t shared_bytes;
  void** arguments;
  bool is_cooperative = false;
  std::optional<ptx::Extent> cluster{};
  bool may_start_early = false;  ///< a programmatic dependent launch
};

/// From the arguments of cudaLaunchKernelExC.
LaunchRequest request_for(const cudaLaunchConfig_t& configuration, const void* function,
                          void** arguments);

/// Rows of bytes, in slices.
struct Layout {
  const void* start;
  std::size_t row_pitch = 0;
  std::size_t slice_pitch = 0;
};

Work launch_work(Device& gpu, const LaunchRequest& request);
/// The extent's width is in bytes.
Work copy_work(const Device& gpu, Layout target, Layout source, cudaExtent extent,
               cudaMemcpyKind kind);
Work copy_work(const Device& gpu, const cudaMemcpy3DParms& copy);
/// Repeats the lowest `value_bytes` of `value`.
Work fill_work(const Device& gpu, Layout target, cudaExtent extent, unsigned value,
               unsigned value_bytes = 1);
Work host_work(const std::function<void()>& function);

}  // namespace ulpgate::sim
