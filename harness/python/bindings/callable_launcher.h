// A Python callable in the place of a device. ulpgate/_check/launcher.py is its other half.
#pragma once

#include "harness/device/launcher.h"
#include "harness/python/bindings/bindings.h"
#include "harness/tensor/codes.h"

namespace ulpgate::python {

class CallableLauncher final : public Launcher {
 public:
  /// `launch` is the caller's, and outlives this.
  CallableLauncher(const Target& target, nb::handle launch) : Launcher(target), launch_(launch) {}

  Reply run(const RunKernel& request, Seconds /*time_limit*/) override {
    if (!breakdown_.empty()) {
      return {.doubt = breakdown_};
    }
    const nb::gil_scoped_acquire gil;
    const nb::dict outputs;
    for (const auto& [name, format, shape, other] : request.outputs) {
      outputs[name.c_str()] = nb::make_tuple(
          Names{std::string(name_of(format)), std::string(name_of(other.value_or(format)))}, shape);
    }
    const std::map<std::string, AttributeValue> attributes(request.attributes.begin(),
                                                           request.attributes.end());
    const nb::object result = launch_(bits_by_name(request.inputs), request.strides, attributes,
                                      outputs, nb::arg("turns_warps") = request.turns_warps,
                                      nb::arg("follows_other_call") = request.follows_other_call,
                                      nb::arg("repeats_backward") = request.repeats_backward);
    breakdown_ = nb::cast<std::string>(launch_.attr("breakdown"));
    if (nb::hasattr(result, "reason")) {
      return {.doubt = nb::cast<std::string>(result.attr("reason"))};
    }
    if (nb::isinstance<nb::str>(result)) {
      return {.failure = nb::cast<std::string>(result)};
    }
    Reply reply;
    for (const auto& [name, view] : nb::cast<std::map<std::string, StoredTensor>>(result)) {
      const auto form = std::ranges::find(request.outputs, name, &TensorForm::name);
      const bool is_choice = form != request.outputs.end() && !is_real(form->format);
      if (is_choice) {
        const std::optional<Tensor> codes = codes_in(view, form->format);
        reply.outputs.push_back({name, codes ? *codes : as_integers(view, form->format)});
      } else {
        reply.outputs.push_back({name, copy_of(view)});
      }
    }
    return reply;
  }

  [[nodiscard]] std::string breakdown() const override { return breakdown_; }

 private:
  nb::handle launch_;
  std::string breakdown_;
};

}  // namespace ulpgate::python
