// out = x weightᵀ + bias
#include <algorithm>

#include "reference/arithmetic/replay.h"
#include "reference/cases/fillers.h"
#include "reference/ops/linear/parts.h"

namespace ulpgate::linear {

Array with_bias(Arithmetic& a, const Slice& in, const Array& product) {
  return in.has("bias") ? a.add(a.store("product", product), in["bias"]) : product;
}

Array out(Arithmetic& a, const Slice& in) {
  return with_bias(a, in, a.mark("sum", a.dot(in["x"], in["weight"])));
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
  if (setting.features.contains("bias")) {
    const auto times = [](double factor) {
      return with_input("bias", [=](const Array& bias) { return bias * factor; });
    };
    all.push_back({"other_bias", "`bias` is ignored", {}, times(0)});
    all.push_back({"other_bias", "`bias` is added twice", {}, times(2)});
  }
  return all;
}

double flops(const Sizes& sizes, const Attributes& /*attributes*/) {
  const auto size = [&](const char* name) { return static_cast<double>(sizes.at(name)); };
  return 2 * size("tokens") * size("k") * size("n");
}

Filler weights(double scale, double sum) {
  return [=](const Draw& d) {
    return scale * d.normal() * d.fan_in_scale() + sum / static_cast<double>(d.cols);
  };
}

namespace {

Array grad_bias(Arithmetic& a, const Slice& in) {
  return a.column_sum(in["grad_out"]);
}

/// Large partial sums with a small result.
double cancelling_halves(const Draw& d) {
  return (d.normal() + (d.col < d.cols / 2 ? 4 : -4)) * d.fan_in_scale();
}

std::vector<Case> cases(Format dtype) {
  using enum Purpose;
  const Filler even = [](const Draw& d) { return 1.1 / static_cast<double>(d.cols); };
  std::vector<Case> all = {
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
      {"bias", typical, {}, {{"bias", normal()}}, {}, {"bias"}},
      {"bias_odd",
       sizes,
       {{"tokens", 77}, {"k", 67}, {"n", 101}},
       {{"bias", normal(1, 2)}},
       {},
       {"bias"}},
      {"bias_deep",
       sizes,
       {{"tokens", 3}, {"k", 4104}, {"n", 40}},
       {{"bias", normal()}},
       {},
       {"bias"}},
      {"bias_wide",
       sizes,
       {{"tokens", 5}, {"k", 40}, {"n", 4104}},
       {{"bias", normal()}},
       {},
       {"bias"}},
      {"bias_many_tokens",
       sizes,
       {{"tokens", 4133}, {"k", 24}, {"n", 17}},
       {{"bias", normal()}, {"grad_out", normal(1, 1)}},
       {},
       {"bias"}},
  };
  std::ranges::move(fp8_cases(), std::back_inserter(all));
  std::ranges::move(block_cases(), std::back_inserter(all));
  return all;
}

std::vector<SizeSweep> sweeps() {
  const auto at = [](const Sizes& sizes) { return Case{.name = "", .sizes = sizes}; };
  std::vector<SizeSweep> all = {
      {"k", {4096, 16384}, {2048, 8192}, {at({{"n", 24}})}, "tokens", 1 << 11},
      {"n", {2048, 16384}, {2048, 8192}, {at({{"k", 40}})}, "tokens", 1 << 10},
      {"tokens", {0, 4096}, {0, 4096}, {at({{"k", 72}, {"n", 40}})}}};
  std::ranges::move(fp8_sweeps(), std::back_inserter(all));
  std::ranges::move(block_sweeps(), std::back_inserter(all));
  return all;
}

}  // namespace
}  // namespace ulpgate::linear

namespace ulpgate {

Op linear_op(const Features& features) {
  using namespace linear;
  Op op = {
      .name = "linear",
      .meaning = "x weightᵀ + bias, with x and weight each times its scale",
      .offers = {"fp8", "block_scales", "bias", "fp8_backward"},
      .clashes = {{"fp8", "block_scales"},
                  {"fp8_backward", "block_scales"},
                  {"fp8_backward", "bias"}},
      .inputs = {{"x", {"tokens", "k"}, Role::per_row}, {"weight", {"n", "k"}, Role::shared}},
      .output_dimensions = {"tokens", "n"},
      .attributes = {},
      .points = {{.name = "tf32", .allowed_by_default = false},
                 {.name = partial_sums_point, .allowed_by_default = false}},
      .recipes = {{"fused", {}}},
      .formula = out,
      .cases = cases,
      .sweeps = sweeps(),
      .mistakes = mistakes,
      .precedents = {{"tf32", "Triton's tl.dot, and cuBLAS where PyTorch's allow_tf32 is set"},
                     {partial_sums_point,
                      "cuBLAS, which splits long sums unless PyTorch's "
                      "allow_fp16_reduced_precision_reduction, or that for bf16, is False"}},
      .backward = {.gradients = {{"x", grad_x}, {"weight", grad_weight}},
                   .more_cases = fp8_backward_cases()},
      .golden_cases = {{"normal", {{"tokens", 8}}}, {"odd", {}}, {"deep", {}}, {"fp8_odd", {}}},
      .bench_sizes = {{"tokens", 2048}, {"k", 4096}, {"n", 4096}},
      .flops = flops,
      .adapt = adapt_to_formats,
  };
  if (features.contains("bias")) {
    op.backward.gradients.push_back({"bias", grad_bias});
    op.points.push_back({"product"});
    op.recipes.push_back({"eager", {"product"}});
  }
  if (features.contains("fp8") || features.contains("fp8_backward")) {
    add_fp8(op, features.contains("fp8_backward"));
  } else if (features.contains("block_scales")) {
    add_block_scales(op);
  }
  if (features.contains("bias")) {
    op.inputs.push_back({"bias", {"n"}, Role::shared});
  }
  return op;
}

}  // namespace ulpgate
