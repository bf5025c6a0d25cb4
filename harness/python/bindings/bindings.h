// The parts of the extension module. ulpgate/_core.pyi describes it as Python sees it.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "harness/tensor/stored_tensor.h"

namespace ulpgate::python {

namespace nb = nanobind;

using Names = std::vector<std::string>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

/// A contiguous copy, which Python can no longer change.
Tensor copy_of(const StoredTensor& view);

/// A NumPy array of integers that shares the tensor's bits.
nb::object bits_of(const Tensor& tensor);

/// The bits and the dtype of each, in their order.
template <class NamedTensors>
nb::dict bits_by_name(const NamedTensors& tensors) {
  nb::dict all;
  for (const auto& [name, tensor] : tensors) {
    all[name.c_str()] = nb::make_tuple(bits_of(tensor), std::string(name_of(tensor.format())));
  }
  return all;
}

void bind_tensors(nb::module_& module);
void bind_checks(nb::module_& module);
void bind_reports(nb::module_& module);
void bind_recorded_checks(nb::module_& module);
void bind_replaying(nb::module_& module);
void bind_cuda_kernels(nb::module_& module);
void bind_simulator(nb::module_& module);

}  // namespace ulpgate::python
