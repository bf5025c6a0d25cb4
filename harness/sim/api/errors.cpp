// The runtime's functions for errors.
#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "harness/sim/state/device.h"

namespace {

using ulpgate::sim::Device;
using ulpgate::sim::this_thread;

struct ErrorText {
  cudaError_t status;
  const char* text;
};

/// All of the toolkit's, from its header.
constexpr auto names = std::to_array<ErrorText>({
#define ULPGATE_ERROR(name) {name, #name},
#include "error_names.inc"
#undef ULPGATE_ERROR
});

/// Programs print and compare these, so they are the strings of NVIDIA's runtime. An error that
/// neither the simulator nor a library is likely to return goes by its name.
constexpr auto meanings = std::to_array<ErrorText>({
    {cudaSuccess, "no error"},
    {cudaErrorInvalidValue, "invalid argument"},
    {cudaErrorMemoryAllocation, "out of memory"},
    {cudaErrorInitializationError, "initialization error"},
    {cudaErrorCudartUnloading, "driver shutting down"},
    {cudaErrorInvalidConfiguration, "invalid configuration argument"},
    {cudaErrorInvalidPitchValue, "invalid pitch argument"},
    {cudaErrorInvalidSymbol, "invalid device symbol"},
    {cudaErrorInvalidHostPointer, "invalid host pointer"},
    {cudaErrorInvalidDevicePointer, "invalid device pointer"},
    {cudaErrorInvalidMemcpyDirection, "invalid copy direction for memcpy"},
    {cudaErrorInsufficientDriver, "CUDA driver version is insufficient for CUDA runtime version"},
    {cudaErrorMissingConfiguration, "__global__ function call is not configured"},
    {cudaErrorInvalidDeviceFunction, "invalid device function"},
    {cudaErrorNoDevice, "no CUDA-capable device is detected"},
    {cudaErrorInvalidDevice, "invalid device ordinal"},
    {cudaErrorNoKernelImageForDevice, "no kernel image is available for execution on the device"},
    {cudaErrorUnsupportedLimit, "limit is not supported on this architecture"},
    {cudaErrorInvalidResourceHandle, "invalid resource handle"},
    {cudaErrorIllegalState, "the operation cannot be performed in the present state"},
    {cudaErrorSymbolNotFound, "named symbol not found"},
    {cudaErrorNotReady, "device not ready"},
    {cudaErrorIllegalAddress, "an illegal memory access was encountered"},
    {cudaErrorLaunchOutOfResources, "too many resources requested for launch"},
    {cudaErrorLaunchTimeout, "the launch timed out and was terminated"},
    {cudaErrorPeerAccessAlreadyEnabled, "peer access is already enabled"},
    {cudaErrorPeerAccessNotEnabled, "peer access has not been enabled"},
    {cudaErrorAssert, "device-side assert triggered"},
    {cudaErrorHostMemoryAlreadyRegistered,
     "part or all of the requested memory range is already mapped"},
    {cudaErrorHostMemoryNotRegistered, "pointer does not correspond to a registered memory region"},
    {cudaErrorIllegalInstruction, "an illegal instruction was encountered"},
    {cudaErrorMisalignedAddress, "misaligned address"},
    {cudaErrorLaunchFailure, "unspecified launch failure"},
    {cudaErrorCooperativeLaunchTooLarge, "too many blocks in cooperative launch"},
    {cudaErrorNotPermitted, "operation not permitted"},
    {cudaErrorNotSupported, "operation not supported"},
    {cudaErrorStreamCaptureUnsupported, "operation not permitted when stream is capturing"},
    {cudaErrorStreamCaptureInvalidated, "operation failed due to a previous error during capture"},
    {cudaErrorStreamCaptureUnjoined, "capturing stream has unjoined work"},
    {cudaErrorInvalidClusterSize,
     "a kernel launch error has occurred due to cluster misconfiguration"},
    {cudaErrorUnknown, "unknown error"},
});

const char* look_up(std::span<const ErrorText> table, cudaError_t status, const char* otherwise) {
  const auto found = std::ranges::find(table, status, &ErrorText::status);
  return found == table.end() ? otherwise : found->text;
}

}  // namespace

extern "C" {

const char* cudaGetErrorName(cudaError_t status) {
  return look_up(names, status, "unrecognized error code");
}

const char* cudaGetErrorString(cudaError_t status) {
  return look_up(meanings, status, cudaGetErrorName(status));
}

cudaError_t cudaPeekAtLastError() {
  ulpgate::sim::call_without_context([](const Device& gpu) {
    if (std::exchange(this_thread().has_unread_refusal, false)) {
      gpu.tell(ulpgate::sim::JournalEntry::Kind::error_read);
    }
    const cudaError_t sticky = gpu.context.sticky_error;
    ulpgate::sim::require(sticky == cudaSuccess || gpu.context.is_error_pending, sticky);
  });
  return this_thread().last_error;
}

cudaError_t cudaGetLastError() {
  cudaPeekAtLastError();
  return std::exchange(this_thread().last_error, cudaSuccess);
}

}  // extern "C"
