// What the functions of the driver API have in common. They work on the same Device as the
// runtime's, and most are written in terms of those.
#pragma once

#include <cuda.h>

#include "harness/sim/state/device.h"

namespace ulpgate::sim {

/// Runs `body`, which calls the runtime, and gives its status as the driver's. The runtime's last
/// error stays as it was.
CUresult as_driver(const std::function<cudaError_t()>& body);

/// The same for one function of the runtime.
template <class... Parameters, class... Arguments>
CUresult through(cudaError_t (*function)(Parameters...), Arguments... arguments) {
  return as_driver([&] { return function(arguments...); });
}

/// As `call`, for a function of the driver.
inline CUresult driver_call(const std::function<void(Device&)>& body) {
  return as_driver([&] { return call(body); });
}

inline CUresult driver_call_without_context(const std::function<void(Device&)>& body) {
  return as_driver([&] { return call_without_context(body); });
}

/// This thread's, or else the primary one. Call it with the device's lock held.
CUcontext current_context();

}  // namespace ulpgate::sim
