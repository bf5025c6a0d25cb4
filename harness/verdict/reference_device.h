// A GPU, or the simulator in its place, that computes references and compares outputs with them.
#pragma once

#include <mutex>

#include "harness/verdict/problem/problem.h"
#include "reference/backend/checked.h"

namespace ulpgate {

class ReferenceDevice {
 public:
  /// `open` is called when the device is first needed, and may throw a BackendError. One that
  /// `takes_all` gets small problems too.
  ReferenceDevice(std::string name, std::function<std::unique_ptr<Backend>()> open, bool takes_all)
      : name_(std::move(name)), open_(std::move(open)), takes_all_(takes_all) {}

  [[nodiscard]] const std::string& name() const { return name_; }
  /// Whether the work of each group is enough to outweigh its thousands of launches.
  [[nodiscard]] bool suits(const Problem& problem) const;
  /// Throws a BackendError if there is none.
  CheckedBackend& backend();

  /// Lends the backend to one thread at a time, for one verdict.
  void use(const std::function<void(Backend&)>& work);

 private:
  std::string name_;
  std::function<std::unique_ptr<Backend>()> open_;
  bool takes_all_;
  std::recursive_mutex mutex_;
  std::unique_ptr<CheckedBackend> backend_;
};

/// Copies of those that lie elsewhere. Null is the host.
Tensors tensors_on(Backend* backend, Tensors tensors);

}  // namespace ulpgate
