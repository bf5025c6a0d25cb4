#include "harness/verdict/reference_device.h"

#include "harness/verdict/problem/crop.h"
#include "harness/verdict/problem/matrices.h"

namespace ulpgate {

bool ReferenceDevice::suits(const Problem& problem) const {
  constexpr double min_elements = 1 << 21;
  const Op& op = *problem.op;
  const Tensor& first = problem.inputs.at(op.inputs.front().name);
  if (!op.choices.empty() || used_sizes(problem) != problem.sizes) {
    return false;  // judging those takes single elements
  }
  const auto rows = static_cast<double>(matrices_of(problem, op.inputs.front()).longest());
  double elements = rows * static_cast<double>(first.cols());
  for (const Input& input : op.inputs) {
    const Tensor& tensor = problem.inputs.at(input.name);
    if (input.role != Role::per_row && tensor.shape().size() > 1) {
      elements += rows * static_cast<double>(input.role == Role::shared
                                                 ? tensor.rows()
                                                 : matrices_of(problem, input).longest());
    }
  }
  return takes_all_ || elements >= min_elements;
}

CheckedBackend& ReferenceDevice::backend() {
  const std::scoped_lock lock(mutex_);
  if (!backend_) {
    backend_ = std::make_unique<CheckedBackend>(open_());
  }
  return *backend_;
}

void ReferenceDevice::use(const std::function<void(Backend&)>& work) {
  const std::scoped_lock lock(mutex_);
  const auto end = [](Backend* used) { used->end(); };
  const std::unique_ptr<Backend, decltype(end)> lent(&backend(), end);
  lent->begin();
  work(*lent);
}

Tensors tensors_on(Backend* backend, Tensors tensors) {
  for (auto& [name, tensor] : tensors) {
    tensor = tensor.on(backend);
  }
  return tensors;
}

}  // namespace ulpgate
