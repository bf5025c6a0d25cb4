// A CUDA runtime, NVIDIA's or the simulator's. Everything above it is the same for both.
#pragma once

#include <cuda_runtime_api.h>

#include <string>
#include <vector>

#include "harness/base/error.h"
#include "harness/device/protocol.h"
#include "harness/device/worker/shared_library.h"

namespace ulpgate {

/// The kernel under test has done wrong.
class KernelFailure : public std::runtime_error {
 public:
  explicit KernelFailure(const std::string& message, bool hung = false)
      : std::runtime_error(message), has_hung(hung) {}

  bool has_hung;
};

class LackOfMemory : public Error {
 public:
  using Error::Error;
};

/// Every call's status is checked, and a bad one throws an Error.
class Runtime {
 public:
  explicit Runtime(const OpenRuntime& request);

  [[nodiscard]] bool simulated() const { return simulated_; }
  [[nodiscard]] std::vector<Gpu> gpus() const;
  [[nodiscard]] cudaStream_t stream() const { return stream_; }
  /// Whether a library's CUDA calls come to this runtime.
  [[nodiscard]] bool serves(const SharedLibrary& library) const;

  [[nodiscard]] std::byte* allocate(std::size_t bytes) const;
  void release(std::byte* memory) const;
  void fill(std::byte* memory, std::size_t bytes, std::byte value) const;
  void upload(std::byte* memory, ByteSpan bytes) const;
  /// Throws a KernelFailure if the simulator knows the bytes to come from uninitialised memory.
  void download(std::span<std::byte> bytes, const std::byte* memory) const;
  /// On the simulator, makes any access by a kernel to the rest of the allocation a fault.
  void confine(const std::byte* memory, std::size_t bytes) const;
  /// On the simulator, has the bytes count as uninitialised.
  void forget(const std::byte* memory, std::size_t bytes) const;
  void synchronise() const;

  // On a GPU these do nothing.
  [[nodiscard]] ptx::Counts take_counts() const;
  void turn_warp_order() const;
  /// See ulpgate_sim_activity.
  [[nodiscard]] std::uint64_t activity() const;

  // For timing, on a GPU alone. Fills and records are only queued on the stream.
  [[nodiscard]] std::size_t cache_bytes() const;
  void fill_in_stream(std::byte* memory, std::size_t bytes) const;
  [[nodiscard]] cudaEvent_t make_event() const;
  void release(cudaEvent_t event) const;
  void record(cudaEvent_t event) const;
  [[nodiscard]] double seconds_between(cudaEvent_t start, cudaEvent_t stop) const;

  /// Waits for what a launcher has queued. Throws a KernelFailure if any of it failed, or if the
  /// launcher had a `complaint`.
  void finish_launch(const std::string& complaint) const;

 private:
  template <class Function, class... Arguments>
  auto invoke(const char* name, Arguments... arguments) const;
  [[nodiscard]] std::string describe(cudaError_t status) const;
  void check(cudaError_t status, std::string_view function) const;

  SharedLibrary library_;
  bool simulated_;
  cudaStream_t stream_ = nullptr;
};

}  // namespace ulpgate
