// The one simulated GPU behind the runtime's functions. All work is done by the time that the
// call which queues it returns, so streams need no state.
#pragma once

#include <cuda_runtime_api.h>

#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "harness/ptx/counts.h"
#include "harness/ptx/fault.h"
#include "harness/ptx/module.h"

namespace ulpgate::sim {

struct Fatbin {
  const void* wrapper;
  std::optional<ptx::Module> module{};  ///< parsed when first used
};

/// A kernel or a variable, as the host knows it.
struct Registered {
  Fatbin* fatbin;
  std::string name;
  std::int64_t opted_shared_bytes = -1;
};

struct Device {
  Device();
  ptx::Module& module_of(const Registered& item);
  /// Keeps the fault's words, and returns the status that a GPU gives for it.
  cudaError_t record(const ptx::Fault& fault);

  std::mutex mutex;
  ptx::Options options;
  ptx::GlobalMemory memory;
  std::list<Fatbin> fatbins;
  std::map<const void*, Registered> registered;  ///< by the address of the host's stand-in
  /// A fault in a kernel fails every later call, as it does in a CUDA context.
  cudaError_t sticky_error = cudaSuccess;
  std::string finding;
  ptx::Counts counts;
  std::uint64_t fills = 0;  ///< calls of cudaMemset
};

Device& device();
/// What cudaGetLastError will return on this thread.
cudaError_t& last_error();

/// Runs the body of a runtime function, which takes the device and returns a status.
template <class Body>
cudaError_t call(Body body) {
  Device& gpu = device();
  const std::scoped_lock lock(gpu.mutex);
  cudaError_t status = gpu.sticky_error;
  try {
    status = status == cudaSuccess ? body(gpu) : status;
  } catch (const ptx::Fault& fault) {
    status = gpu.record(fault);
  } catch (const std::exception& error) {
    status = gpu.record(ptx::unsupported(std::string("the simulator failed: ") + error.what()));
  }
  last_error() = status == cudaSuccess ? last_error() : status;
  return status;
}

/// For a function that has nothing to do but report an earlier fault.
inline cudaError_t current_status() {
  return call([](Device& /*gpu*/) { return cudaSuccess; });
}

/// For a function that only reports a value.
template <class T>
cudaError_t answer(T* place, T value) {
  return call([&](Device& /*gpu*/) {
    if (place == nullptr) {
      return cudaErrorInvalidValue;
    }
    *place = value;
    return cudaSuccess;
  });
}

}  // namespace ulpgate::sim

/// Exports a function under the name that code built with per-thread default streams calls too.
#define ULPGATE_ALSO_AS(name, suffix) \
  extern "C" decltype(name) name##suffix __attribute__((alias(#name)))
