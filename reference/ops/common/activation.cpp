#include "reference/ops/common/activation.h"

#include <algorithm>
#include <numbers>

#include "reference/cases/fillers.h"

namespace ulpgate {
namespace {

double exact_silu(double gate) {
  return gate / (1 + std::exp(-gate));
}

Mistake activation(const std::string& name, const std::string& text, double (*function)(double)) {
  const Change change = [=](const Array&, const Slice& seen) {
    return map(seen["gate"], function);
  };
  return {name, text, {{"silu", change}}};
}

/// From -104 to 104: past where exp overflows fp32, on both sides.
double gate_sweep(const Draw& d) {
  return 104 * d.ascending();
}

}  // namespace

Array silu(Arithmetic& a, const Array& gate) {
  return a.store("silu", a.mul(gate, a.sigmoid(gate)));
}

Array through_gate(Arithmetic& a, const Array& grad, const Array& gate, const Array& up) {
  const Array sigmoid = a.sigmoid(gate);
  const Array bend = a.mark("bend", a.fp32(gate * (1 - sigmoid), 3));
  return a.fp32(a.store("grad_silu", a.mul(grad, up)) * sigmoid * (1 + bend), 4);
}

std::vector<Mistake> activation_mistakes() {
  const std::string other = "other_activation";
  return {activation(other, "the activation is GELU",
                     [](double g) { return g * std::erfc(-g / std::numbers::sqrt2) / 2; }),
          activation(other, "the activation is GELU, by its tanh formula",
                     [](double g) {
                       return g / (1 + std::exp(-1.5957691216057308 * (g + 0.044715 * g * g * g)));
                     }),
          activation(other, "the activation is ReLU", [](double g) { return std::max(g, 0.0); }),
          activation(other, "the activation is a plain sigmoid",
                     [](double g) { return 1 / (1 + std::exp(-g)); }),
          activation(other, "the activation is hardswish",
                     [](double g) { return g * std::clamp(g + 3, 0.0, 6.0) / 6; }),
          activation("clamped_gate", "the gate is clamped at 7, as in gpt-oss",
                     [](double g) { return exact_silu(std::min(g, 7.0)); }),
          activation("exp_overflow", "the sigmoid is exp(g) / (1 + exp(g)), which overflows",
                     [](double g) {
                       const bool overflows = std::isinf(round_to(Format::fp32, g * std::exp(g)));
                       return overflows ? not_a_number : exact_silu(g);
                     })};
}

std::vector<Case> gated_cases(Format dtype) {
  using enum Purpose;
  const double large = dtype == Format::fp16 ? 30 : 3000;
  return {
      {"normal", typical, {{"rows", 16}, {"n", 1024}}, {{"gate", normal(2)}, {"up", normal()}}},
      {"sweep", values, {}, {{"gate", gate_sweep}}},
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

std::vector<SizeSweep> gated_sweeps() {
  // Past where exp overflows fp32 in some rows.
  const Filler gate = [](const Draw& d) { return d.normal() * (d.row % 3 == 1 ? 40 : 2); };
  const Case plain = {.name = "", .fillers = {{"gate", gate}}};
  return {{"n", {8192, 32768}, {8192, 16384}, {plain}, "rows", 1 << 14}};
}

}  // namespace ulpgate
