// out = silu(gate) · up
#include "reference/cases/fillers.h"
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

std::vector<Mistake> grad_gate_mistakes(const Setting& /*setting*/) {
  return {{"missing_term", "the sigmoid is taken for a constant", {{"bend", set_to(0)}}}};
}

/// From -104 to 104: past where exp overflows fp32, on both sides.
double sweep(const Draw& d) {
  return 104 * d.ascending();
}

std::vector<Case> cases(Format dtype) {
  using enum Purpose;
  const double large = dtype == Format::fp16 ? 30 : 3000;
  return {
      {"normal", typical, {{"rows", 16}, {"n", 1024}}, {{"gate", normal(2)}, {"up", normal()}}},
      {"sweep", values, {}, {{"gate", sweep}}},
      {"negative_gates", values, {}, {{"gate", normal(2, -6)}, {"up", normal(16)}}},
      {"huge", values, {}, {{"gate", normal(large)}, {"up", normal(large)}}},
      {"tiny", values, {}, {{"gate", tiny_rows}, {"up", normal(8)}}},
      {"zero_rows", values, {{"n", 64}}, {{"gate", with_zero_rows}}},
      {"two_valued", values, {{"n", 781}}, {{"gate", two_valued_rows}, {"up", constant(1.3)}}},
      {"one_column", sizes, {{"rows", 65}, {"n", 1}}},
      {"odd", sizes, {{"rows", 33}, {"n", 67}}},
      {"long_odd", sizes, {{"rows", 2}, {"n", 16411}}},
      {"many_rows", sizes, {{"rows", 65543}, {"n", 3}}},
  };
}

std::vector<SizeSweep> sweeps() {
  // Past where exp overflows fp32 in some rows.
  const Filler gate = [](const Draw& d) { return d.normal() * (d.row % 3 == 1 ? 40 : 2); };
  const Case plain = {.name = "", .fillers = {{"gate", gate}}};
  return {{"n", {8192, 32768}, {8192, 16384}, {plain}, "rows", 1 << 14}};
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
      .cases = cases,
      .sweeps = sweeps(),
      .mistakes = mistakes,
      .backward = {.gradients = {{"gate", grad_gate, grad_gate_mistakes},
                                 {"up", grad_up, mistakes}},
                   .points = {{"grad_silu"}}},
      .golden_cases = {{"normal", {{"rows", 2}}}, {"sweep", {{"rows", 1}}}, {"odd", {}}},
      .bench_sizes = {{"rows", 4096}, {"n", 11008}},
  };
}

}  // namespace ulpgate
