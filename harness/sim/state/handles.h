#pragma once

#include <cstdint>
#include <map>

#include "harness/sim/state/failure.h"

namespace ulpgate::sim {

/// No two handles of any type are equal, so a stale or mistaken one is always noticed.
inline void* fresh_handle() {
  static std::uintptr_t last = 0x1000;
  last += 0x10;
  return reinterpret_cast<void*>(last);  // NOLINT(performance-no-int-to-ptr)
}

/// The objects behind one type of handle. One that it does not know fails with `Unknown`.
template <class Handle, class Object, cudaError_t Unknown = cudaErrorInvalidResourceHandle>
class Handles {
 public:
  Handle add(Object object) {
    return objects_.emplace(static_cast<Handle>(fresh_handle()), std::move(object)).first->first;
  }
  Object& at(Handle handle) {
    require(objects_.contains(handle), Unknown);
    return objects_.at(handle);
  }
  void remove(Handle handle) { require(objects_.erase(handle) == 1, Unknown); }

  auto begin() { return objects_.begin(); }
  auto end() { return objects_.end(); }

 private:
  std::map<Handle, Object> objects_;
};

}  // namespace ulpgate::sim
