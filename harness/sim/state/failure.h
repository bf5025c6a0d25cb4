// How the body of a runtime function gives up with a status.
#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>

namespace ulpgate::sim {

/// An error that NVIDIA's runtime would return too, and so is the program's to handle. If it has
/// a `reason`, `simulate` shows that as a note.
struct Failure : std::runtime_error {
  explicit Failure(cudaError_t error, const std::string& reason = "")
      : std::runtime_error(reason), status(error) {}

  cudaError_t status;
};

inline void require(bool condition, cudaError_t otherwise = cudaErrorInvalidValue) {
  if (!condition) {
    throw Failure(otherwise);
  }
}

/// What an argument points to, which must not be null.
template <class T>
T& given(T* pointer) {
  if (pointer == nullptr) {
    throw Failure(cudaErrorInvalidValue);
  }
  return *pointer;
}

/// For a result that the caller need not ask for.
template <class T>
void set_if_wanted(T* place, const std::type_identity_t<T>& value) {
  if (place != nullptr) {
    *place = value;
  }
}

inline void require_only_flags(unsigned flags, unsigned known) {
  require((flags & ~known) == 0);
}

/// There is one device.
inline void require_device(int ordinal) {
  require(ordinal == 0, cudaErrorInvalidDevice);
}

}  // namespace ulpgate::sim
