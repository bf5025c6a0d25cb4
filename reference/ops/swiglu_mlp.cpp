// out = (silu(x w_gateᵀ) · x w_upᵀ) w_downᵀ
#include <numbers>

#include "reference/mistake.h"

namespace ulpgate {
namespace {

Array swiglu_mlp(Arithmetic& a, const Slice& in) {
  const Array gate = a.store("gate", a.dot(in["x"], in["w_gate"]));
  const Array up = a.store("up", a.dot(in["x"], in["w_up"]));
  const Array silu = a.store("silu", a.mul(gate, a.sigmoid(gate)));
  const Array hidden = a.store("hidden", a.mul(silu, up));
  return a.dot(hidden, in["w_down"]);
}

double silu(double gate) {
  return gate / (1 + std::exp(-gate));
}

Mistake activation(const std::string& name, const std::string& text, double (*function)(double)) {
  const Change change = [=](const Array&, const Slice& seen) {
    return map(seen["gate"], function);
  };
  return {name, text, {{"silu", change}}};
}

std::vector<Mistake> mistakes(const Setting& setting) {
  const std::string other = "other_activation";
  std::vector<Mistake> all = {
      {"swapped",
       "w_gate and w_up are swapped",
       {},
       [](Slice& in) { std::swap(in.inputs["w_gate"], in.inputs["w_up"]); }},
      activation(other, "the activation is GELU",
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
                 [](double g) { return silu(std::min(g, 7.0)); }),
      activation("exp_overflow", "the sigmoid is exp(g) / (1 + exp(g)), which overflows",
                 [](double g) {
                   const bool overflows = std::isinf(round_to(Format::fp32, g * std::exp(g)));
                   return overflows ? not_a_number : silu(g);
                 })};
  const Index width = setting.sizes.at("i");
  for (const Index count : shortened(width)) {
    all.push_back(
        {"short_sum",
         "the second product leaves out " + the_last(width - count, "term"),
         {{"hidden", [=](const Array& z, const Slice&) { return first_columns(z, count); }}}});
  }
  const Index depth = setting.sizes.at("h");
  for (const Index count : shortened(depth)) {
    all.push_back({"short_sum",
                   "the first products leave out " + the_last(depth - count, "term"),
                   {},
                   [=](Slice& in) { in.inputs["x"] = first_columns(in["x"], count); }});
  }
  return all;
}

/// Weights that scale a normal input by `gain`, and that turn an input of ones into `sum`.
Filler weights(double gain = 1, double sum = 0) {
  return [=](const Draw& d) {
    return gain * d.fan_in_scale() * d.normal() + sum / static_cast<double>(d.cols);
  };
}

/// Large partial sums with a small result.
double cancelling_halves(const Draw& d) {
  return d.fan_in_scale() * (d.normal() / 8 + (d.col < d.cols / 2 ? 1 : -1));
}

double with_outliers(const Draw& d) {
  return d.normal() * (d.col == 3 || d.col == d.cols - 1 ? 30 : 1);
}

/// `x` as given, and weights of the same kind at the usual scale.
std::map<std::string, Filler> all_like(const Filler& x) {
  const Filler scaled = [=](const Draw& d) { return x(d) * d.fan_in_scale(); };
  return {{"x", x}, {"w_gate", scaled}, {"w_up", scaled}, {"w_down", scaled}};
}

std::vector<Case> cases(Format dtype) {
  using enum Purpose;
  const Filler summing = weights(1, 4);
  const Filler even = [](const Draw& d) { return 1.1 / static_cast<double>(d.cols); };
  return {
      {"normal", typical, {{"tokens", 32}, {"h", 128}, {"i", 384}}, all_like(normal())},
      {"outliers", values, {}, {{"x", with_outliers}}},
      {"tiny", values, {}, {{"x", normal(dtype == Format::fp16 ? 1e-2 : 1e-4)}}},
      {"huge", values, {}, {{"x", normal(40)}, {"w_up", weights(1.0 / 8)}}},
      {"offset",
       values,
       {},
       {{"x", normal(1, 1)}, {"w_gate", summing}, {"w_up", summing}, {"w_down", summing}}},
      {"cancelling",
       values,
       {},
       {{"x", normal(1, 1)},
        {"w_gate", summing},
        {"w_up", summing},
        {"w_down", cancelling_halves}}},
      {"negative_gates", values, {}, {{"x", normal(1, 1)}, {"w_gate", weights(1, -6)}}},
      {"zero_rows",
       values,
       {{"tokens", 9}},
       {{"x", [](const Draw& d) { return d.row % 3 == 1 ? 0 : d.normal(); }}}},
      {"constant",
       values,
       {{"tokens", 8}, {"h", 200}, {"i", 1000}},
       {{"x", constant(1.7)}, {"w_gate", even}, {"w_up", even}, {"w_down", even}}},
      {"two_valued", values, {}, all_like([](const Draw& d) {
         return d.uniform() < 0.5 ? 0.7 : -0.3;
       })},
      {"sparse", values, {}, all_like([](const Draw& d) { return 4 * d.sparse(0.05); })},
      {"sorted", values, {}, all_like(&Draw::ascending)},
      {"heavy_tailed", values, {}, {{"x", [](const Draw& d) { return d.heavy_tailed(100); }}}},
      {"repeated", values, {}, {{"x", [](const Draw& d) { return d.at(0, d.col).normal(); }}}},
      {"one_token", sizes, {{"tokens", 1}, {"h", 1040}, {"i", 80}}},
      {"odd", sizes, {{"tokens", 13}, {"h", 67}, {"i", 101}}},
      {"many_tokens", sizes, {{"tokens", 4133}, {"h", 24}, {"i", 17}}},
      {"wide", sizes, {{"tokens", 5}, {"h", 4104}, {"i", 40}}},
      {"deep",
       sizes,
       {{"tokens", 17}, {"h", 72}, {"i", 4133}},
       {{"x", normal(1, 1)}, {"w_gate", summing}, {"w_up", summing}, {"w_down", summing}}},
  };
}

double flops(const Sizes& sizes, const Attributes& /*attributes*/) {
  return 6 * static_cast<double>(sizes.at("tokens")) *
         static_cast<double>(sizes.at("h") * sizes.at("i"));
}

}  // namespace

Op swiglu_mlp_op() {
  return {
      .name = "swiglu_mlp",
      .inputs = {{"x", {"tokens", "h"}, Role::per_row},
                 {"w_gate", {"i", "h"}, Role::shared},
                 {"w_up", {"i", "h"}, Role::shared},
                 {"w_down", {"h", "i"}, Role::shared}},
      .output_dimensions = {"tokens", "h"},
      .attributes = {},
      .points =
          {{"gate"}, {"up"}, {"silu"}, {"hidden"}, {.name = "tf32", .allowed_by_default = false}},
      .recipes = {{"fused", {"hidden"}},
                  {"eager", {"gate", "up", "silu", "hidden"}},
                  {"fused_activation", {"gate", "up", "hidden"}},
                  {"math", {}}},
      .formula = swiglu_mlp,
      .cases = cases,
      .mistakes = mistakes,
      .golden_cases = {{"normal", {}},
                       {"outliers", {}},
                       {"huge", {}},
                       {"negative_gates", {}},
                       {"constant", {}},
                       {"one_token", {}},
                       {"odd", {}},
                       {"deep", {}}},
      .bench_sizes = {{"tokens", 1024}, {"h", 2048}, {"i", 5632}},
      .flops = flops,
  };
}

}  // namespace ulpgate
