#include "harness/sim/driver/call.h"

namespace ulpgate::sim {

CUresult as_driver(const std::function<cudaError_t()>& body) {
  const cudaError_t last_error = this_thread().last_error;
  const cudaError_t status = body();
  this_thread().last_error = last_error;
  // The two number their errors alike, but for those that only the runtime has.
  switch (status) {
    case cudaErrorInvalidPitchValue:
    case cudaErrorInvalidMemcpyDirection:
      return CUDA_ERROR_INVALID_VALUE;
    case cudaErrorInvalidDeviceFunction:
      return CUDA_ERROR_INVALID_HANDLE;
    case cudaErrorInvalidSymbol:
      return CUDA_ERROR_NOT_FOUND;
    default:
      return static_cast<CUresult>(status);
  }
}

}  // namespace ulpgate::sim
