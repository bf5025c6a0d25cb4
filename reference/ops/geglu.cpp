// out = gelu(gate) · up, where gelu(g) = g · Φ(g), or its approximation by tanh
#include <numbers>

#include "reference/ops/common/activation.h"

namespace ulpgate {
namespace {

constexpr double root_two_over_pi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double cubic = 0.044715;

Array tanh_argument(Arithmetic& a, const Array& gate) {
  return a.fp32(root_two_over_pi * gate * (1 + a.mark("cubic", cubic * gate * gate)), 6);
}

/// Φ is (1 + erf) / 2 or (1 + tanh) / 2 in every library, so its left tail has the errors of a
/// number near -1. The first term gives the reference its own digits there.
Array cumulative(Arithmetic& a, const Slice& in) {
  const Array& gate = in["gate"];
  if (in.is("approximate", "tanh")) {
    const Array argument = tanh_argument(a, gate);
    return 1 / (1 + exp(-2 * argument)) + (a.tanh(argument) - tanh(argument)) / 2;
  }
  const Array doubled = erfc(a.fp32(gate, half_ulps::argument) / -std::numbers::sqrt2);
  const Array erf = doubled - 1;
  return (doubled + (a.fp32(erf, half_ulps::composite) - erf)) / 2;
}

Array density(Arithmetic& a, const Slice& in) {
  const Array& gate = in["gate"];
  if (!in.is("approximate", "tanh")) {
    return a.exp(a.fp32(gate * gate / -2, 2)) * root_two_over_pi / 2;
  }
  // Where tanh is saturated a kernel has exactly 1, or the cubic would blow its error up.
  const Array argument = tanh_argument(a, gate);
  const Array t = where(equal(abs(tanh(argument)), 1), 1, a.tanh(argument));
  return a.sub(1, a.mul(t, t)) / 2 * root_two_over_pi *
         (1 + a.mark("cubic_slope", 3 * cubic * gate * gate));
}

Array gelu(Arithmetic& a, const Slice& in) {
  return a.store("gelu", a.fp32(in["gate"] * cumulative(a, in), 3));
}

Array geglu(Arithmetic& a, const Slice& in) {
  return a.mul(gelu(a, in), in["up"]);
}

Array grad_gate(Arithmetic& a, const Slice& in) {
  const Array bend = a.mark("bend", a.fp32(in["gate"] * density(a, in), half_ulps::composite));
  const Array slope = a.add(a.fp32(cumulative(a, in), 2), bend);
  return a.fp32(a.store("grad_gelu", a.mul(in["grad_out"], in["up"])) * slope, 2);
}

Array grad_up(Arithmetic& a, const Slice& in) {
  return a.mul(in["grad_out"], gelu(a, in));
}

std::vector<Mistake> mistakes(const Setting& setting) {
  const bool is_tanh = setting.attributes.at("approximate") == AttributeValue("tanh");
  const auto sigmoid_of = [](double factor) -> Change {
    return [=](const Array& /*z*/, const Slice& seen) {
      return seen["gate"] / (1 + exp(-factor * seen["gate"]));
    };
  };
  const Change third = [](const Array& z, const Slice& /*seen*/) { return z / 3; };
  return {is_tanh
              ? following("other_activation", "GELU is exact", "approximate", "none")
              : following("other_activation", "GELU is by its tanh formula", "approximate", "tanh"),
          {"other_activation", "the activation is SiLU", {{"gelu", sigmoid_of(1)}}},
          {"other_activation", "GELU is g · sigmoid(1.702 g)", {{"gelu", sigmoid_of(1.702)}}},
          {"missing_term", "the cubic term is left out", {{"cubic", set_to(0)}}},
          {"missing_term", "the cubic's slope lacks its factor 3", {{"cubic_slope", third}}},
          {"missing_term", "the cubic's slope is left out", {{"cubic_slope", set_to(0)}}},
          {"missing_term", "Φ is taken for a constant", {{"bend", set_to(0)}}},
          {"swapped", "gate and up are swapped", {}, [](Slice& in) {
             std::swap(in.inputs["gate"], in.inputs["up"]);
           }}};
}

/// Each of swiglu's, by either formula.
std::vector<Case> cases(Format dtype) {
  std::vector<Case> all = gated_cases(dtype);
  for (Case each : gated_cases(dtype)) {
    each.name += "_tanh";
    each.attributes["approximate"] = "tanh";
    all.push_back(each);
  }
  return all;
}

std::vector<SizeSweep> sweeps() {
  std::vector<SizeSweep> all = gated_sweeps();
  std::vector<Case>& variants = all.front().variants;
  variants.push_back(variants.front());
  variants.back().attributes["approximate"] = "tanh";
  return all;
}

}  // namespace

Op geglu_op(const Features& /*features*/) {
  return {
      .name = "geglu",
      .meaning = "gelu(gate) · up",
      .inputs = {{"gate", {"rows", "n"}, Role::per_row}, {"up", {"rows", "n"}, Role::per_row}},
      .is_elementwise = true,
      .output_dimensions = {"rows", "n"},
      .attributes = {{"approximate", Attribute::Kind::word, always("none"), {"none", "tanh"}}},
      .points = {{"gelu"}, {.name = approximate_tanh_point, .allowed_by_default = false}},
      .recipes = {{"fused", {}}, {"eager", {"gelu"}}},
      .recipes_fix_bits = true,
      .formula = geglu,
      .cases = cases,
      .sweeps = sweeps(),
      .mistakes = mistakes,
      .precedents = {{approximate_tanh_point, "FlashInfer"}},
      .backward = {.gradients = {{"gate", grad_gate, mistakes}, {"up", grad_up, mistakes}},
                   .points = {{"grad_gelu"}}},
      .golden_cases = {{"odd", {}}, {"odd_tanh", {}}},
      .bench_sizes = {{"rows", 4096}, {"n", 11008}},
  };
}

}  // namespace ulpgate
