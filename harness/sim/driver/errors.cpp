// The driver's functions for errors.
#include <algorithm>
#include <array>

#include "harness/sim/driver/call.h"

namespace {

struct ErrorName {
  CUresult status;
  const char* name;
};

constexpr auto driver_error_names = std::to_array<ErrorName>({
#define ULPGATE_ERROR(name) {name, #name},
#include "driver_error_names.inc"
#undef ULPGATE_ERROR
});

}  // namespace

extern "C" {

CUresult cuGetErrorName(CUresult status, const char** name) {
  if (name == nullptr) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const auto* found = std::ranges::find(driver_error_names, status, &ErrorName::status);
  *name = found == driver_error_names.end() ? nullptr : found->name;
  return *name == nullptr ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

/// The runtime's string, where the simulator has one, and otherwise the name.
CUresult cuGetErrorString(CUresult status, const char** text) {
  const CUresult outcome = cuGetErrorName(status, text);
  const auto of_runtime = static_cast<cudaError_t>(status);
  if (outcome == CUDA_SUCCESS && cudaGetErrorString(of_runtime) != cudaGetErrorName(of_runtime)) {
    *text = cudaGetErrorString(of_runtime);
  }
  return outcome;
}

}  // extern "C"
