#include "harness/device/worker/runtime.h"

#include <fmt/format.h>

#include <cstdlib>

#include "harness/base/file.h"
#include "harness/base/strings.h"
#include "harness/sim/hooks.h"

// The name goes through a second macro, since CUDA's headers rename some functions.
#define ULPGATE_TEXT(name) #name
#define ULPGATE_INVOKE(function, ...) \
  invoke<decltype(function)>(ULPGATE_TEXT(function) __VA_OPT__(, ) __VA_ARGS__)
#define ULPGATE_CHECKED(function, ...) check(ULPGATE_INVOKE(function, __VA_ARGS__), #function)

namespace ulpgate {
namespace {

/// Globally visible, so that a kernel library which needs this soname gets this one.
SharedLibrary load(const OpenRuntime& request) {
  for (const auto& [name, value] : request.environment) {
    ::setenv(name.c_str(), value.c_str(), 1);
  }
  std::string reason;
  for (const std::string& candidate : request.candidates) {
    try {
      return {candidate, RTLD_GLOBAL};
    } catch (const Error& error) {
      reason = error.what();
    }
  }
  throw Error(reason);
}

/// So that a kernel library may call the driver, whether or not it was linked with -lcuda.
void make_driver_visible(const OpenRuntime& request) {
  if (request.simulated) {
    const Path own = Path(request.candidates.front()).parent_path().parent_path();
    const SharedLibrary driver(own / "sim_driver/libcuda.so.1", RTLD_GLOBAL);
  } else {
    ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);  // the runtime has loaded it
  }
}

}  // namespace

template <class Function, class... Arguments>
auto Runtime::invoke(const char* name, Arguments... arguments) const {
  auto* function = library_.find<Function>(name);
  if (function == nullptr) {
    throw Error(fmt::format("the CUDA runtime has no function {}", name));
  }
  return function(arguments...);
}

Runtime::Runtime(const OpenRuntime& request)
    : library_(load(request)),
      simulated_(library_.find<void>(ULPGATE_TEXT(ulpgate_sim_finding)) != nullptr) {
  if (simulated_ != request.simulated) {
    throw Error(simulated_ ? "the CUDA runtime that was found is the simulator, not NVIDIA's"
                           : "the simulator's library is not the simulator");
  }
  if (request.ordinal >= 0) {
    ULPGATE_CHECKED(cudaSetDevice, request.ordinal);
    ULPGATE_CHECKED(cudaStreamCreate, &stream_);
    make_driver_visible(request);
  }
}

std::string Runtime::describe(cudaError_t status) const {
  return fmt::format("{} ({})", ULPGATE_INVOKE(cudaGetErrorString, status),
                     ULPGATE_INVOKE(cudaGetErrorName, status));
}

void Runtime::check(cudaError_t status, std::string_view function) const {
  if (status != cudaSuccess) {
    throw Error(fmt::format("{}: {}", function, describe(status)));
  }
}

std::vector<Gpu> Runtime::gpus() const {
  int count = 0;
  ULPGATE_CHECKED(cudaGetDeviceCount, &count);
  std::vector<Gpu> found;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    cudaDeviceProp properties{};
    ULPGATE_CHECKED(cudaGetDeviceProperties, &properties, ordinal);
    found.push_back(
        {ordinal, properties.name, fmt::format("sm_{}{}", properties.major, properties.minor)});
  }
  return found;
}

bool Runtime::serves(const SharedLibrary& library) const {
  return library.find<void>("cudaMalloc") == library_.find<void>("cudaMalloc");
}

std::byte* Runtime::allocate(std::size_t bytes) const {
  void* memory = nullptr;
  const cudaError_t status = ULPGATE_INVOKE(cudaMalloc, &memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    throw LackOfMemory(fmt::format("the device is out of memory for a buffer of {:.3g} GB",
                                   static_cast<double>(bytes) / 1e9));
  }
  check(status, "cudaMalloc");
  return static_cast<std::byte*>(memory);
}

void Runtime::release(std::byte* memory) const {
  ULPGATE_CHECKED(cudaFree, memory);
}

void Runtime::fill(std::byte* memory, std::size_t bytes, std::byte value) const {
  ULPGATE_CHECKED(cudaMemset, memory, std::to_integer<int>(value), bytes);
}

void Runtime::upload(std::byte* memory, ByteSpan bytes) const {
  ULPGATE_CHECKED(cudaMemcpy, memory, bytes.data(), bytes.size(), cudaMemcpyHostToDevice);
}

void Runtime::download(std::span<std::byte> bytes, const std::byte* memory) const {
  const cudaError_t status =
      ULPGATE_INVOKE(cudaMemcpy, bytes.data(), memory, bytes.size(), cudaMemcpyDeviceToHost);
  if (simulated_ && status == cudaErrorLaunchFailure) {
    throw KernelFailure(ULPGATE_INVOKE(ulpgate_sim_finding));
  }
  check(status, "cudaMemcpy");
}

void Runtime::confine(const std::byte* memory, std::size_t bytes) const {
  if (simulated_ && !ULPGATE_INVOKE(ulpgate_sim_confine, memory, bytes)) {
    throw Error("the simulator does not know a buffer that it allocated");
  }
}

void Runtime::forget(const std::byte* memory, std::size_t bytes) const {
  if (simulated_ && !ULPGATE_INVOKE(ulpgate_sim_forget, memory, bytes)) {
    throw Error("the simulator does not know a buffer that it allocated");
  }
}

void Runtime::synchronise() const {
  ULPGATE_CHECKED(cudaDeviceSynchronize);
}

ptx::Counts Runtime::take_counts() const {
  ptx::Counts counts;
  if (simulated_) {
    ULPGATE_INVOKE(ulpgate_sim_take_counts, &counts);
  }
  return counts;
}

void Runtime::turn_warp_order() const {
  if (simulated_) {
    ULPGATE_INVOKE(ulpgate_sim_turn_warp_order);
  }
}

std::uint64_t Runtime::activity() const {
  return simulated_ ? ULPGATE_INVOKE(ulpgate_sim_activity) : 0;
}

std::size_t Runtime::cache_bytes() const {
  int ordinal = 0;
  cudaDeviceProp properties{};
  ULPGATE_CHECKED(cudaGetDevice, &ordinal);
  ULPGATE_CHECKED(cudaGetDeviceProperties, &properties, ordinal);
  return static_cast<std::size_t>(properties.l2CacheSize);
}

void Runtime::fill_in_stream(std::byte* memory, std::size_t bytes) const {
  ULPGATE_CHECKED(cudaMemsetAsync, memory, 0, bytes, stream_);
}

cudaEvent_t Runtime::make_event() const {
  cudaEvent_t event = nullptr;
  ULPGATE_CHECKED(cudaEventCreate, &event);
  return event;
}

void Runtime::release(cudaEvent_t event) const {
  ULPGATE_CHECKED(cudaEventDestroy, event);
}

void Runtime::record(cudaEvent_t event) const {
  ULPGATE_CHECKED(cudaEventRecord, event, stream_);
}

double Runtime::seconds_between(cudaEvent_t start, cudaEvent_t stop) const {
  float milliseconds = 0;
  ULPGATE_CHECKED(cudaEventElapsedTime, &milliseconds, start, stop);
  return static_cast<double>(milliseconds) / 1000;
}

void Runtime::finish_launch(const std::string& complaint) const {
  // The whole device, in case the launcher used a stream of its own.
  const cudaError_t of_launch = ULPGATE_INVOKE(cudaGetLastError);
  const cudaError_t of_run = ULPGATE_INVOKE(cudaDeviceSynchronize);
  const cudaError_t status = of_run == cudaSuccess ? of_launch : of_run;
  const std::string finding = simulated_ ? ULPGATE_INVOKE(ulpgate_sim_finding) : "";
  if (simulated_ && status == cudaErrorNotSupported) {
    throw Error(finding);
  }
  if (status == cudaSuccess && complaint.empty()) {
    return;
  }
  const std::string cause =
      status == cudaSuccess ? "the launcher failed: " + complaint : describe(status);
  // These say that the library and the driver do not fit, and nothing of the kernel's numerics.
  for (const cudaError_t mismatch :
       {cudaErrorNoKernelImageForDevice, cudaErrorUnsupportedPtxVersion}) {
    if (!simulated_ &&
        cause.find(ULPGATE_INVOKE(cudaGetErrorName, mismatch)) != std::string::npos) {
      throw Error(cause + ". Build the library for this GPU's arch.");
    }
  }
  for (const cudaError_t of_machine :
       {cudaErrorECCUncorrectable, cudaErrorNvlinkUncorrectable, cudaErrorDevicesUnavailable,
        cudaErrorNoDevice, cudaErrorSystemNotReady, cudaErrorSystemDriverMismatch,
        cudaErrorMpsRpcFailure, cudaErrorOperatingSystem}) {
    if (status == of_machine || contains(cause, ULPGATE_INVOKE(cudaGetErrorName, of_machine))) {
      throw Error(cause + ". That is a fault of the machine, and not of the kernel.");
    }
  }
  if (status == cudaErrorMemoryAllocation) {
    throw LackOfMemory("the device is out of memory for what the launcher allocates");
  }
  throw KernelFailure(finding.empty() ? cause : finding, status == cudaErrorLaunchTimeout);
}

}  // namespace ulpgate
