// The runtime's functions for errors, streams and the device's properties.
#include <algorithm>
#include <cstdio>
#include <utility>

#include "harness/ptx/program.h"
#include "harness/sim/device.h"

namespace {

namespace ptx = ulpgate::ptx;
using ulpgate::sim::answer;
using ulpgate::sim::call;
using ulpgate::sim::current_status;
using ulpgate::sim::Device;

struct ErrorText {
  cudaError_t status;
  const char* name;
  const char* meaning;
};

const ErrorText& text_of(cudaError_t status) {
  static constexpr auto texts = std::to_array<ErrorText>({
      {cudaSuccess, "cudaSuccess", "no error"},
      {cudaErrorInvalidValue, "cudaErrorInvalidValue", "an argument is out of range"},
      {cudaErrorMemoryAllocation, "cudaErrorMemoryAllocation", "out of memory"},
      {cudaErrorInvalidConfiguration, "cudaErrorInvalidConfiguration", "the launch is too large"},
      {cudaErrorInvalidSymbol, "cudaErrorInvalidSymbol", "no such device variable"},
      {cudaErrorInvalidDeviceFunction, "cudaErrorInvalidDeviceFunction", "no such kernel"},
      {cudaErrorInvalidDevice, "cudaErrorInvalidDevice", "no such device"},
      {cudaErrorIllegalAddress, "cudaErrorIllegalAddress", "an access was out of bounds"},
      {cudaErrorMisalignedAddress, "cudaErrorMisalignedAddress", "an access was misaligned"},
      {cudaErrorIllegalInstruction, "cudaErrorIllegalInstruction", "an instruction was misused"},
      {cudaErrorAssert, "cudaErrorAssert", "a device-side assert failed"},
      {cudaErrorLaunchTimeout, "cudaErrorLaunchTimeout", "the kernel deadlocked"},
      {cudaErrorNotSupported, "cudaErrorNotSupported", "the simulator cannot do this"},
      {cudaErrorUnknown, "cudaErrorUnknown", "an unknown error"},
  });
  return *std::ranges::find(texts.begin(), texts.end() - 1, status, &ErrorText::status);
}

constexpr int reserved_shared_bytes = 1024;  // for each block
constexpr int registers = 65536;

cudaDeviceProp properties_of(const ptx::Arch& arch) {
  cudaDeviceProp properties{};
  std::snprintf(properties.name, sizeof properties.name, "ulpgate simulator");
  properties.major = arch.number / 10;
  properties.minor = arch.number % 10;
  properties.warpSize = ptx::warp_size;
  properties.multiProcessorCount = arch.multiprocessors;
  properties.maxThreadsPerBlock = ptx::most_block_threads;
  properties.maxThreadsPerMultiProcessor = arch.resident_threads;
  properties.sharedMemPerBlock = ptx::default_shared_bytes;
  properties.sharedMemPerBlockOptin = static_cast<std::size_t>(arch.most_shared_bytes);
  properties.sharedMemPerMultiprocessor = properties.sharedMemPerBlockOptin + reserved_shared_bytes;
  properties.regsPerBlock = registers;
  properties.regsPerMultiprocessor = registers;
  std::ranges::copy(ptx::largest_block, properties.maxThreadsDim);
  std::ranges::copy(ptx::largest_grid, properties.maxGridSize);
  return properties;
}

int attribute_of(const cudaDeviceProp& p, cudaDeviceAttr attribute) {
  const std::map<cudaDeviceAttr, std::size_t> values = {
      {cudaDevAttrComputeCapabilityMajor, p.major},
      {cudaDevAttrComputeCapabilityMinor, p.minor},
      {cudaDevAttrWarpSize, p.warpSize},
      {cudaDevAttrMultiProcessorCount, p.multiProcessorCount},
      {cudaDevAttrMaxThreadsPerBlock, p.maxThreadsPerBlock},
      {cudaDevAttrMaxThreadsPerMultiProcessor, p.maxThreadsPerMultiProcessor},
      {cudaDevAttrMaxSharedMemoryPerBlock, p.sharedMemPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, p.sharedMemPerBlockOptin},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, p.sharedMemPerMultiprocessor},
      {cudaDevAttrMaxGridDimX, p.maxGridSize[0]},
      {cudaDevAttrMaxGridDimY, p.maxGridSize[1]},
      {cudaDevAttrMaxGridDimZ, p.maxGridSize[2]},
  };
  const auto found = values.find(attribute);
  if (found == values.end()) {
    throw ptx::unsupported("the simulator lacks the cudaDeviceAttr numbered " +
                           std::to_string(attribute));
  }
  return static_cast<int>(found->second);
}

}  // namespace

extern "C" {

const char* cudaGetErrorName(cudaError_t status) {
  return text_of(status).name;
}

const char* cudaGetErrorString(cudaError_t status) {
  return text_of(status).meaning;
}

cudaError_t cudaPeekAtLastError() {
  current_status();
  return ulpgate::sim::last_error();
}

cudaError_t cudaGetLastError() {
  current_status();
  return std::exchange(ulpgate::sim::last_error(), cudaSuccess);
}

cudaError_t cudaGetDeviceCount(int* count) {
  return answer(count, 1);
}

cudaError_t cudaGetDevice(int* ordinal) {
  return answer(ordinal, 0);
}

cudaError_t cudaSetDevice(int ordinal) {
  return call([&](Device& /*gpu*/) { return ordinal == 0 ? cudaSuccess : cudaErrorInvalidDevice; });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal) {
  return ordinal != 0 ? cudaSetDevice(ordinal)
                      : answer(properties, properties_of(ulpgate::sim::device().options.arch));
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int ordinal) {
  return call([&](Device& gpu) {
    *value = attribute_of(properties_of(gpu.options.arch), attribute);
    return ordinal == 0 ? cudaSuccess : cudaErrorInvalidDevice;
  });
}

cudaError_t cudaDeviceSynchronize() {
  return current_status();
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return answer(stream, reinterpret_cast<cudaStream_t>(&ulpgate::sim::device()));
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return cudaStreamCreate(stream);
}

cudaError_t cudaStreamSynchronize(cudaStream_t /*stream*/) {
  return current_status();
}

cudaError_t cudaStreamDestroy(cudaStream_t /*stream*/) {
  return current_status();
}

}  // extern "C"

ULPGATE_ALSO_AS(cudaStreamSynchronize, _ptsz);
