// out = silu(gate) · up
#include "reference/ops/common/activation.h"

namespace ulpgate {
namespace {

Array swiglu(Arithmetic& a, const Slice& in) {
  return a.mul(silu(a, a.mark("gate", in["gate"])), in["up"]);
}

Array grad_gate(Arithmetic& a, const Slice& in) {
  return through_gate(a, in["grad_out"], in["gate"], in["up"]);
}

Array grad_up(Arithmetic& a, const Slice& in) {
  return a.mul(in["grad_out"], silu(a, a.mark("gate", in["gate"])));
}

std::vector<Mistake> mistakes(const Setting& /*setting*/) {
  std::vector<Mistake> all = activation_mistakes();
  all.push_back({"swapped", "gate and up are swapped", {}, [](Slice& in) {
                   std::swap(in.inputs["gate"], in.inputs["up"]);
                 }});
  return all;
}

/// GEGLU, which may round its activation as this op may.
Array with_gelu(Arithmetic& a, const Slice& in) {
  Slice ungated = in;
  ungated.inputs["up"] = Array(in["up"].rows(), in["up"].cols(), 1);
  return a.mul(a.store("silu", find_op("geglu")->formula(a, ungated)), in["up"]);
}

std::vector<Mistake> forward_mistakes(const Setting& setting) {
  std::vector<Mistake> all = mistakes(setting);
  std::erase_if(all,
                [](const Mistake& each) { return each.text.find("GELU") != std::string::npos; });
  for (const std::string form : {"none", "tanh"}) {
    all.push_back({.name = "other_activation",
                   .text = "the activation is GELU: the op is geglu, with approximate=" + form,
                   .prepare = with_attribute("approximate", form),
                   .formula = with_gelu});
  }
  return all;
}

std::vector<Mistake> grad_gate_mistakes(const Setting& /*setting*/) {
  return {{"missing_term", "the sigmoid is taken for a constant", {{"bend", set_to(0)}}}};
}

}  // namespace

Op swiglu_op(const Features& /*features*/) {
  return {
      .name = "swiglu",
      .meaning = "silu(gate) · up",
      .inputs = {{"gate", {"rows", "n"}, Role::per_row}, {"up", {"rows", "n"}, Role::per_row}},
      .output_dimensions = {"rows", "n"},
      .attributes = {},
      .points = {{"silu"}},
      .recipes = {{"fused", {}}, {"eager", {"silu"}}},
      .recipes_fix_bits = true,
      .formula = swiglu,
      .cases = gated_cases,
      .sweeps = gated_sweeps(),
      .mistakes = forward_mistakes,
      .backward = {.gradients = {{"gate", grad_gate, grad_gate_mistakes},
                                 {"up", grad_up, mistakes}},
                   .points = {{"grad_silu"}}},
      .golden_cases = {{"normal", {{"rows", 2}}}, {"sweep", {{"rows", 1}}}, {"odd", {}}},
      .bench_sizes = {{"rows", 4096}, {"n", 11008}},
  };
}

}  // namespace ulpgate
