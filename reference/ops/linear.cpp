// out = x weightᵀ
#include <algorithm>

#include "reference/arithmetic/replay.h"
#include "reference/cases/fillers.h"
#include "reference/mistake.h"

namespace ulpgate {
namespace {

Array linear(Arithmetic& a, const Slice& in) {
  return a.mark("sum", a.dot(in["x"], in["weight"]));
}

Array scaled_linear(Arithmetic& a, const Slice& in) {
  const Array sum = a.mark("sum", a.short_dot(in["x"], in["weight"]));
  return a.fp32(sum * in["x_scale"] * in["weight_scale"], 3);
}

Array grad_x(Arithmetic& a, const Slice& in) {
  return a.matmul(in["grad_out"], in["weight"]);
}

Array grad_weight(Arithmetic& a, const Slice& in) {
  return a.matmul(transposed(columns_at(in["grad_out"], as_row(in.positions))), in["x"]);
}

std::vector<Mistake> mistakes(const Setting& setting) {
  const Index k = setting.sizes.at("k");
  std::vector<Mistake> all;
  for (const Index count : shortened(k)) {
    all.push_back({"short_sum",
                   "the sum leaves out " + the_last(k - count, "term"),
                   {},
                   with_input("x", [=](const Array& x) { return first_columns(x, count); })});
  }
  if (k == setting.sizes.at("n")) {
    all.push_back(
        {"transposed", "the weight is not transposed", {}, with_input("weight", transposed)});
  }
  for (const Format format : {Format::bf16, Format::fp16}) {
    all.push_back({"narrow_cast",
                   "the factors go through " + std::string(name_of(format)),
                   {{std::string(tf32_point), rounding_to(format)}}});
  }
  return all;
}

std::vector<Mistake> scaled_mistakes(const Setting& setting) {
  std::vector<Mistake> all = mistakes(setting);
  for (const std::string name : {"x_scale", "weight_scale"}) {
    const auto add = [&](const std::string& text,
                         const std::function<Array(const Array&)>& change) {
      all.push_back(
          {"other_scale", ("`" + name + "` ").append(text), {}, with_input(name, change)});
    };
    add("is ignored", [](const Array& /*scale*/) { return 1; });
    add("divides", [](const Array& scale) { return 1 / scale; });
  }
  return all;
}

Filler weights(double scale = 1, double sum = 0) {
  return [=](const Draw& d) {
    return scale * d.normal() * d.fan_in_scale() + sum / static_cast<double>(d.cols);
  };
}

/// Large partial sums with a small result.
double cancelling_halves(const Draw& d) {
  return (d.normal() + (d.col < d.cols / 2 ? 4 : -4)) * d.fan_in_scale();
}

/// Scaled to use most of e4m3's range, and cut off as a saturating cast does.
Filler quantised(double mean = 0) {
  return [=](const Draw& d) { return std::clamp(64 * (d.normal() + mean), -448.0, 448.0); };
}

std::map<std::string, Filler> scaled(const Filler& values, bool by_row) {
  const Filler scale = [=](const Draw& d) { return (by_row ? 0.5 + d.uniform() : 0.7) / 256; };
  return {{"x", values}, {"weight", values}, {"x_scale", scale}, {"weight_scale", scale}};
}

std::vector<Case> cases(Format dtype) {
  using enum Purpose;
  const Filler even = [](const Draw& d) { return 1.1 / static_cast<double>(d.cols); };
  const Features fp8 = {"fp8"};
  return {
      {"normal",
       typical,
       {{"tokens", 32}, {"k", 256}, {"n", 192}},
       {{"x", normal()}, {"weight", weights()}}},
      {"outliers", values, {}, {{"x", with_outliers}}},
      {"tiny", values, {}, {{"x", normal(dtype == Format::fp16 ? 1e-3 : 1e-12)}}},
      {"huge", values, {}, {{"x", normal(dtype == Format::fp16 ? 1000 : 1e6)}}},
      {"offset", values, {{"k", 1024}}, {{"x", normal(1, 1)}, {"weight", weights(0.1, 4)}}},
      {"cancelling", values, {{"k", 512}}, {{"x", normal(1, 2)}, {"weight", cancelling_halves}}},
      {"constant", values, {{"k", 1000}, {"n", 40}}, {{"x", constant(1.7)}, {"weight", even}}},
      {"zero_rows", values, {{"tokens", 9}}, {{"x", with_zero_rows}}},
      {"square", sizes, {{"tokens", 80}, {"k", 80}, {"n", 80}}},
      {"one_token", sizes, {{"tokens", 1}, {"k", 1040}, {"n", 136}}},
      {"odd", sizes, {{"tokens", 13}, {"k", 67}, {"n", 101}}},
      {"many_tokens", sizes, {{"tokens", 4133}, {"k", 24}, {"n", 17}}},
      {"many_tiles", sizes, {{"tokens", 1163}, {"k", 16}, {"n", 392}}},
      {"past_grid_limit", sizes, {{"tokens", 65543}, {"k", 8}, {"n", 8}}},
      {"wide", sizes, {{"tokens", 5}, {"k", 40}, {"n", 4104}}},
      {"deep",
       sizes,
       {{"tokens", 17}, {"k", 8200}, {"n", 40}},
       {{"x", normal(1, 1)}, {"weight", weights(1, 4)}}},
      {"fp8", typical, {}, scaled(quantised(), false), {}, fp8},
      {"fp8_row_scales",
       values,
       {{"tokens", 37}, {"k", 112}, {"n", 80}},
       scaled(quantised(), true),
       {},
       fp8},
      {"fp8_e5m2", values, {}, scaled(quantised(), true), {}, fp8, {{"x", Format::e5m2}}},
      {"fp8_offset", values, {{"k", 128}}, scaled(quantised(2), false), {}, fp8},
      {"fp8_odd",
       sizes,
       {{"tokens", 13}, {"k", 67}, {"n", 101}},
       scaled(quantised(), true),
       {},
       fp8},
      {"fp8_deep",
       sizes,
       {{"tokens", 16}, {"k", 4096}, {"n", 64}},
       scaled(quantised(), false),
       {},
       fp8},
  };
}

double flops(const Sizes& sizes, const Attributes& /*attributes*/) {
  const auto size = [&](const char* name) { return static_cast<double>(sizes.at(name)); };
  return 2 * size("tokens") * size("k") * size("n");
}

std::vector<SizeSweep> sweeps() {
  const auto at = [](const Sizes& sizes) { return Case{.name = "", .sizes = sizes}; };
  const Case fp8 = {.name = "fp8_",
                    .sizes = {{"n", 24}},
                    .fillers = scaled(quantised(), true),
                    .features = {"fp8"}};
  return {{"k", {4096, 16384}, {2048, 8192}, {at({{"n", 24}})}, "tokens", 1 << 11},
          {"n", {2048, 16384}, {2048, 8192}, {at({{"k", 40}})}, "tokens", 1 << 10},
          {"tokens", {0, 4096}, {0, 4096}, {at({{"k", 72}, {"n", 40}})}},
          {"k", {0, 8192}, {}, {fp8}, "tokens", 1 << 11}};
}

}  // namespace

Op linear_op(const Features& features) {
  Op op = {
      .name = "linear",
      .meaning = "x weightᵀ; with fp8, times x_scale and weight_scale",
      .offers = {"fp8"},
      .inputs = {{"x", {"tokens", "k"}, Role::per_row}, {"weight", {"n", "k"}, Role::shared}},
      .output_dimensions = {"tokens", "n"},
      .attributes = {},
      .points = {{.name = "tf32", .allowed_by_default = false},
                 {.name = partial_sums_point, .allowed_by_default = false}},
      .recipes = {{"fused", {}}},
      .formula = linear,
      .cases = cases,
      .sweeps = sweeps(),
      .mistakes = mistakes,
      .precedents = {{"tf32", "Triton's tl.dot, and cuBLAS where PyTorch's allow_tf32 is set"},
                     {partial_sums_point,
                      "cuBLAS, which splits long sums unless PyTorch's "
                      "allow_fp16_reduced_precision_reduction, or that for bf16, is False"}},
      .backward = {.gradients = {{"x", grad_x}, {"weight", grad_weight}}},
      .golden_cases = {{"normal", {{"tokens", 8}}}, {"odd", {}}, {"deep", {}}, {"fp8_odd", {}}},
      .bench_sizes = {{"tokens", 2048}, {"k", 4096}, {"n", 4096}},
      .flops = flops,
  };
  if (features.contains("fp8")) {
    op.inputs = {{"x", {"tokens", "k"}, Role::per_row, Holds::fp8},
                 {"weight", {"n", "k"}, Role::shared, Holds::fp8},
                 {"x_scale", {"tokens"}, Role::per_row, Holds::fp32, true},
                 {"weight_scale", {"n"}, Role::shared, Holds::fp32, true}};
    op.points.push_back({std::string(short_accumulator_point)});
    op.formula = scaled_linear;
    op.mistakes = scaled_mistakes;
    op.backward = {};
  }
  return op;
}

}  // namespace ulpgate
