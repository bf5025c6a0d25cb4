#include <fmt/format.h>
#include <nanobind/stl/unique_ptr.h>

#include <algorithm>

#include "harness/base/error.h"
#include "harness/check/names.h"
#include "harness/check/run/reference_gpu.h"
#include "harness/python/bindings/bindings.h"
#include "harness/report/commands/compare.h"

namespace ulpgate::python {
namespace {

using HostArray = nb::ndarray<nb::ro, nb::device::cpu>;
using GpuArray = nb::ndarray<nb::ro, nb::device::cuda>;

Dtype dtype_from(nb::dlpack::dtype given) {
  using Code = nb::dlpack::dtype_code;
  const auto code = static_cast<Code>(given.code);
  const std::map<std::pair<Code, int>, Format> formats = {
      {{Code::Float, 64}, Format::fp64},        {{Code::Float, 32}, Format::fp32},
      {{Code::Float, 16}, Format::fp16},        {{Code::Bfloat, 16}, Format::bf16},
      {{Code::Float8_E4M3FN, 8}, Format::e4m3}, {{Code::Float8_E5M2, 8}, Format::e5m2}};
  Dtype dtype;
  if (const auto found = formats.find({code, given.bits}); found != formats.end()) {
    dtype = dtype_of(found->second);
  } else if (code == Code::Int || code == Code::UInt) {
    dtype = integer_dtype(code == Code::Int, given.bits / 8U);
  } else if (code == Code::Bool && given.bits == 8) {
    dtype = boolean_dtype();
  }
  if (dtype.kind == Dtype::Kind::unsupported || given.lanes != 1) {
    throw Error(fmt::format("DLPack's dtype {} of {} bits is no real number that ulpgate knows",
                            given.code, given.bits));
  }
  return dtype;
}

/// `format` names what the array's integers are the bits of, unless it is empty.
template <class AnyArray>
StoredTensor view_of(const AnyArray& array, const std::string& format) {
  StoredTensor view{format.empty() ? dtype_from(array.dtype()) : codes_dtype(format), {}};
  if (view.dtype.kind == Dtype::Kind::unsupported) {
    view.dtype = dtype_of(dtype_named(format));
  }
  if (view.dtype.bytes != array.itemsize()) {
    throw Error("the array's elements are not as wide as " + format);
  }
  for (std::size_t axis = 0; axis < array.ndim(); ++axis) {
    view.shape.push_back(static_cast<Index>(array.shape(axis)));
    view.strides.push_back(array.stride(axis));
  }
  view.data = {std::make_shared<AnyArray>(array),
               const_cast<std::byte*>(static_cast<const std::byte*>(array.data()))};
  return view;
}

/// Nothing if the backend cannot take it where it lies.
std::optional<StoredTensor> view_in_place(ReferenceDevice& device, const GpuArray& array,
                                          const std::string& format) {
  StoredTensor view = view_of(array, format);
  view.backend = &device.backend();
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(array.data()) % view.dtype.bytes == 0;
  // A single number may be an attribute, which is read at once.
  const bool fits =
      view.dtype.kind == Dtype::Kind::floating && view.size() > 1 && view.is_plain() && is_aligned;
  return fits ? std::optional(view) : std::nullopt;
}

bool are_close(ReferenceDevice& device, const StoredTensor& expected, const StoredTensor& actual,
               std::optional<double> ulp) {
  const auto tensor_of = [](const StoredTensor& view) {
    return Tensor(view.dtype.format, view.shape, view.data, view.backend);
  };
  bool passes = false;
  device.use([&](Backend& /*backend*/) {
    passes = expected.shape == actual.shape &&
             are_close_in_place(tensor_of(expected), tensor_of(actual), ulp);
  });
  return passes;
}

std::unique_ptr<ReferenceDevice> reference_device(std::optional<int> ordinal,
                                                  std::uintptr_t stream) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): frameworks give a stream as a number
  void* handle = reinterpret_cast<void*>(stream);
  return choose_reference_device({ordinal, handle, /*shares_thread=*/true});
}

using NamedPair = std::tuple<std::string, StoredTensor, StoredTensor>;

/// The report, or nothing if all pass.
std::optional<std::string> compare(const std::vector<NamedPair>& pairs, std::optional<double> ulp) {
  ComparedFiles results{ulp};
  for (const auto& [name, expected, actual] : pairs) {
    if (expected.shape != actual.shape) {
      return fmt::format("FAIL  {} has shape {}, and {} is expected.", name,
                         to_string(actual.shape), to_string(expected.shape));
    }
    results.items.emplace_back(compared_tensors(expected, actual, ulp)).name = name;
  }
  // A test may well mean to assert that a tensor is empty, or that one of several is all NaN.
  const auto count = [&](Verdict verdict) {
    return std::ranges::count(results.items, verdict, &Compared::verdict);
  };
  if (count(Verdict::fail) > 0) {
    return text_report(results, {});
  }
  return count(Verdict::pass) > 0
             ? std::nullopt
             : std::optional<std::string>("INCONCLUSIVE  Every element is NaN on both sides.");
}

}  // namespace

Tensor copy_of(const StoredTensor& view) {
  if (view.dtype.kind != Dtype::Kind::floating) {
    throw Error("a tensor of " + view.dtype.name + " is not of floating point");
  }
  const Tensor copy(view.dtype.format, view.shape);
  std::vector<std::byte> scratch;
  std::ranges::copy(view.bytes(0, view.size(), scratch), copy.bytes().begin());
  return copy;
}

nb::object bits_of(const Tensor& tensor) {
  const nb::capsule owner(new Tensor(tensor),
                          [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const nb::dlpack::dtype word = {static_cast<std::uint8_t>(nb::dlpack::dtype_code::Int),
                                  static_cast<std::uint8_t>(8 * bytes_of(tensor.format())), 1};
  return nb::cast(nb::ndarray<nb::numpy, nb::ro>(tensor.bytes().data(), shape.size(), shape.data(),
                                                 owner, nullptr, word));
}

void bind_tensors(nb::module_& module) {
  nb::class_<StoredTensor>(module, "View")
      .def(nb::new_(&view_of<HostArray>), nb::arg("array").noconvert(), nb::arg("format") = "")
      .def_ro("shape", &StoredTensor::shape)
      .def_prop_ro("dtype", [](const StoredTensor& view) { return view.dtype.name; });
  const nb::exception<BackendError> error(module, "BackendError", PyExc_RuntimeError);
  nb::class_<ReferenceDevice>(module, "ReferenceDevice")
      .def("view", &view_in_place, nb::arg("array").noconvert(), nb::arg("format") = "")
      .def("are_close", &are_close, nb::arg("expected"), nb::arg("actual"), nb::arg("ulp").none(),
           WithoutGil());
  module.def("reference_device", &reference_device, nb::arg("ordinal").none(), nb::arg("stream"));
  module.def("format_named",
             [](const std::string& name) { return std::string(name_of(dtype_named(name))); });
  module.def("compare", &compare, nb::arg("pairs"), nb::arg("ulp").none(), WithoutGil());
}

}  // namespace ulpgate::python
