// out = (silu(x w_gateᵀ) · x w_upᵀ) w_downᵀ
#include "reference/arithmetic/replay.h"
#include "reference/cases/fillers.h"
#include "reference/ops/common/activation.h"

namespace ulpgate {
namespace {

struct Projections {
  Array gate;
  Array up;
};

Projections project(Arithmetic& a, const Array& x, const Array& w_gate, const Array& w_up) {
  return {a.store("gate", a.dot(x, w_gate)), a.store("up", a.dot(x, w_up))};
}

Array hidden_of(Arithmetic& a, const Slice& in) {
  const auto [gate, up] = project(a, in["x"], in["w_gate"], in["w_up"]);
  return a.store("hidden", a.mul(silu(a, gate), up));
}

Array swiglu_mlp(Arithmetic& a, const Slice& in) {
  return a.dot(hidden_of(a, in), in["w_down"]);
}

/// The gradients of the two projections, for the hidden units whose weights these are.
Projections grad_projections(Arithmetic& a, const Slice& in, const Array& w_gate, const Array& w_up,
                             const Array& w_down) {
  const auto [gate, up] = project(a, in["x"], w_gate, w_up);
  const Array grad = a.store("grad_hidden", a.matmul(in["grad_out"], w_down));
  return {a.store("grad_gate", through_gate(a, grad, gate, up)),
          a.store("grad_up", a.mul(grad, silu(a, gate)))};
}

Array grad_x(Arithmetic& a, const Slice& in) {
  const auto [gate, up] = grad_projections(a, in, in["w_gate"], in["w_up"], in["w_down"]);
  const Array from_gate = a.store("branches", a.matmul(gate, in["w_gate"]));
  return a.add(from_gate, a.store("branches", a.matmul(up, in["w_up"])));
}

template <Array Projections::* Which>
Array grad_projection_weight(Arithmetic& a, const Slice& in) {
  const Projections grads = grad_projections(a, in, rows_at(in["w_gate"], in.positions),
                                             rows_at(in["w_up"], in.positions),
                                             columns_at(in["w_down"], as_row(in.positions)));
  return a.matmul(transposed(grads.*Which), in["x"]);
}

Array grad_w_down(Arithmetic& a, const Slice& in) {
  return a.matmul(transposed(columns_at(in["grad_out"], as_row(in.positions))), hidden_of(a, in));
}

std::vector<Mistake> mistakes(const Setting& setting) {
  std::vector<Mistake> all = activation_mistakes();
  all.push_back({"swapped", "w_gate and w_up are swapped", {}, [](Slice& in) {
                   std::swap(in.inputs["w_gate"], in.inputs["w_up"]);
                 }});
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

double with_mild_outliers(const Draw& d) {
  return d.normal() * (d.col == 3 || d.col == d.cols - 1 ? 30 : 1);
}

/// `x` as given, and weights of the same kind at the usual scale.
std::map<std::string, Filler> all_like(const Filler& x) {
  const Filler scaled = [=](const Draw& d) { return x(d) * d.fan_in_scale(); };
  return {{"x", x}, {"w_gate", scaled}, {"w_up", scaled}, {"w_down", scaled}};
}

std::vector<Case> cases(Format dtype) {
  using enum Purpose;
  // The hidden units are then all alike, so with rows of w_down that sum to zero, all would cancel.
  std::map<std::string, Filler> sorted = all_like(&Draw::ascending);
  sorted["w_down"] = [](const Draw& d) { return (d.ascending() + 0.25) * d.fan_in_scale(); };
  const Filler summing = weights(1, 4);
  const Filler even = [](const Draw& d) { return 1.1 / static_cast<double>(d.cols); };
  return {
      {"normal", typical, {{"tokens", 32}, {"h", 128}, {"i", 384}}, all_like(normal())},
      {"outliers", values, {}, {{"x", with_mild_outliers}}},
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
      {"zero_rows", values, {{"tokens", 9}}, {{"x", with_zero_rows}}},
      {"constant",
       values,
       {{"tokens", 8}, {"h", 200}, {"i", 1000}},
       {{"x", constant(1.7)}, {"w_gate", even}, {"w_up", even}, {"w_down", even}}},
      {"two_valued", values, {}, all_like([](const Draw& d) {
         return d.uniform() < 0.5 ? 0.7 : -0.3;
       })},
      {"sparse", values, {}, all_like([](const Draw& d) { return 4 * d.sparse(0.05); })},
      {"sorted", values, {}, sorted},
      {"heavy_tailed", values, {}, {{"x", [](const Draw& d) { return d.heavy_tailed(100); }}}},
      {"repeated", values, {}, {{"x", [](const Draw& d) { return d.at(0, d.col).normal(); }}}},
      {"one_token", sizes, {{"tokens", 1}, {"h", 1040}, {"i", 80}}},
      {"odd", sizes, {{"tokens", 13}, {"h", 67}, {"i", 101}}},
      {"many_tokens", sizes, {{"tokens", 4133}, {"h", 24}, {"i", 17}}},
      {"many_tiles", sizes, {{"tokens", 1163}, {"h", 136}, {"i", 24}}},
      {"past_grid_limit", sizes, {{"tokens", 65543}, {"h", 8}, {"i", 8}}},
      {"both_wide", sizes, {{"tokens", 9}, {"h", 520}, {"i", 1048}}},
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

std::vector<SizeSweep> sweeps() {
  const auto at = [](const Sizes& sizes) { return Case{.name = "", .sizes = sizes}; };
  return {{"h", {1024, 8192}, {512, 4096}, {at({{"i", 24}})}, "tokens", 1 << 9},
          {"i", {1024, 8192}, {512, 4096}, {at({{"h", 24}})}, "tokens", 1 << 9, 8},
          {"tokens", {0, 4096}, {0, 4096}, {at({{"h", 24}, {"i", 40}})}}};
}

}  // namespace

Op swiglu_mlp_op(const Features& /*features*/) {
  return {
      .name = "swiglu_mlp",
      .meaning = "(silu(x w_gateᵀ) · x w_upᵀ) w_downᵀ",
      .inputs = {{"x", {"tokens", "h"}, Role::per_row},
                 {"w_gate", {"i", "h"}, Role::shared},
                 {"w_up", {"i", "h"}, Role::shared},
                 {"w_down", {"h", "i"}, Role::shared}},
      .output_dimensions = {"tokens", "h"},
      .attributes = {},
      .points = {{"gate"},
                 {"up"},
                 {"silu"},
                 {"hidden"},
                 {.name = "tf32", .allowed_by_default = false},
                 {.name = partial_sums_point, .allowed_by_default = false}},
      .recipes = {{"fused", {"hidden"}},
                  {"eager", {"gate", "up", "silu", "hidden"}},
                  {"fused_activation", {"gate", "up", "hidden"}},
                  {"math", {}}},
      .formula = swiglu_mlp,
      .cases = cases,
      .sweeps = sweeps(),
      .mistakes = mistakes,
      .precedents = {{"tf32", "Triton's tl.dot, and cuBLAS where PyTorch's allow_tf32 is set"},
                     {partial_sums_point,
                      "cuBLAS, which splits long sums unless PyTorch's "
                      "allow_fp16_reduced_precision_reduction, or that for bf16, is False"}},
      .backward =
          {.gradients = {{"x", grad_x},
                         {"w_gate", grad_projection_weight<&Projections::gate>},
                         {"w_up", grad_projection_weight<&Projections::up>},
                         {"w_down", grad_w_down}},
           .points = {{"grad_hidden"}, {"grad_silu"}, {"grad_gate"}, {"grad_up"}, {"branches"}},
           .orders = {{"gate", "up", "hidden", "grad_hidden", "grad_gate", "grad_up"},
                      {"hidden", "grad_hidden"}}},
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
