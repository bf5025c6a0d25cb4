// A user's CUDA launcher of any op, run by a worker. ulpgate/_cuda_kernel.py is its other half.
#include <algorithm>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/check/kernels/compile.h"
#include "harness/check/names.h"
#include "harness/device/device.h"
#include "harness/python/bindings/bindings.h"

namespace ulpgate::python {
namespace {

using Bytes = nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
/// A name, a number of enum UlpgateDtype, and a shape.
using Form = std::tuple<std::string, int, Shape>;

TensorForm form_of(const Form& form) {
  const auto& [name, dtype, shape] = form;
  return {name, static_cast<Format>(dtype), shape};
}

class CudaLibrary {
 public:
  /// With `sim` it runs on the simulator, and else on the GPU of that ordinal.
  CudaLibrary(const std::string& file, const std::string& kernel, const Command& flags,
              const std::string& arch, int ordinal, const std::optional<ptx::Options>& sim) {
    Device& device = devices_.emplace_back(
        Target{sim.has_value(), arch, "", ordinal, sim.value_or(ptx::Options())});
    map_file(file);  // for its errors
    Path library = file;
    if (library.extension() == ".cu") {
      library = scratch_.path() / "kernel0.so";
      Command all = flags;
      all.insert(all.end(), sim ? 1 : 0, "-lineinfo");
      compile(file, all, devices_, library);
    }
    const std::vector<KernelInfo> kernels = device.describe(library);
    const auto chosen = std::ranges::find(kernels, kernel, &KernelInfo::name);
    if (chosen == kernels.end() && (!kernel.empty() || kernels.size() > 1)) {
      throw Error(file + " has the kernels " + join(kernels, &KernelInfo::name) +
                  ". Name one with kernel=.");
    }
    info_ = chosen == kernels.end() ? kernels.front() : *chosen;
  }

  [[nodiscard]] Names dtypes() const {
    Names names;
    for (const Format dtype : info_.dtypes) {
      names.emplace_back(name_of(dtype));
    }
    return names;
  }

  /// The bits of each output, a failure and a doubt.
  nb::tuple run(const std::string& dtype, const std::vector<std::tuple<Form, Bytes>>& inputs,
                const std::map<std::string, Shape>& strides, const std::vector<Form>& outputs,
                const std::map<std::string, AttributeValue>& attributes, bool turns_warps,
                double seconds) {
    RunKernel request{info_, dtype_named(dtype), {}, {}, {attributes.begin(), attributes.end()}};
    for (const auto& [given, bytes] : inputs) {
      const TensorForm form = form_of(given);
      const Tensor tensor(form.format, form.shape);
      if (tensor.bytes().size() != bytes.size()) {
        throw std::logic_error("an input's bytes do not fill its shape");
      }
      std::ranges::copy(std::as_bytes(std::span(bytes.data(), bytes.size())),
                        tensor.bytes().begin());
      request.inputs.push_back({form.name, tensor});
    }
    std::ranges::transform(outputs, std::back_inserter(request.outputs), form_of);
    if (info_.declares("strided") || info_.declares("any_strides")) {
      request.strides = strides;
    }
    // The second run of a case also follows a call with other values, unless indices would move.
    const auto is_movable = [](const NamedTensor& each) { return is_real(each.tensor.format()); };
    request.turns_warps = turns_warps;
    request.follows_other_call =
        turns_warps && request.strides.empty() && std::ranges::all_of(request.inputs, is_movable);
    Reply reply;
    {
      const nb::gil_scoped_release released;
      reply = devices_.front().run(request, Seconds(seconds));
    }
    return nb::make_tuple(bits_by_name(reply.outputs), reply.failure, reply.doubt);
  }

 private:
  TemporaryFolder scratch_;
  std::deque<Device> devices_;
  KernelInfo info_;
};

}  // namespace

void bind_cuda_kernels(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<CudaLibrary>(module, "CudaLibrary")
      .def(nb::init<const std::string&, const std::string&, const Command&, const std::string&, int,
                    const std::optional<ptx::Options>&>(),
           "file"_a, "kernel"_a, "flags"_a, "arch"_a, "ordinal"_a, "sim"_a.none(), WithoutGil())
      .def_prop_ro("dtypes", &CudaLibrary::dtypes)
      .def("run", &CudaLibrary::run);
}

}  // namespace ulpgate::python
