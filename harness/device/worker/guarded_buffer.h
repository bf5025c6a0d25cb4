#pragma once

#include <string>

#include "harness/device/worker/runtime.h"

namespace ulpgate {

inline constexpr std::byte poison{0xff};

/// Device memory between two guard zones. All of it starts as ones, which is a NaN in every
/// format: what a kernel leaves unwritten, or reads from beyond an input, shows in its output.
class GuardedBuffer {
 public:
  /// If it `is_sparse`, only the guard zones are filled, and the rest may never be touched.
  GuardedBuffer(const Runtime& runtime, std::string name, std::size_t bytes,
                bool is_sparse = false);

  [[nodiscard]] std::byte* data() const;
  /// Makes it uninitialised, as it starts.
  void clear() const;
  /// Throws a KernelFailure if a guard zone has changed.
  void check_guards() const;
  /// Not in a destructor, so that it can report. After any failure the worker ends instead.
  void release() const;

 private:
  const Runtime* runtime_;
  std::string name_;
  std::size_t bytes_;
  std::byte* start_;
};

}  // namespace ulpgate
