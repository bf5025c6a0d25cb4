// out = (x - mean(x)) / sqrt(variance(x) + eps) · weight + bias
#include "reference/arithmetic/replay.h"
#include "reference/cases/fillers.h"
#include "reference/mistake.h"

namespace ulpgate {
namespace {

struct Centred {
  Array values;
  Array mean;
  Array inverse_deviation;
};

/// Kernels may subtract the mean after scaling, or keep a running one. Either way each element errs
/// as if x had been rounded.
Array x_of(Arithmetic& a, const Slice& in) {
  return a.fp32(in["x"], 4);
}

Centred centre(Arithmetic& a, const Slice& in, const Array& x) {
  const Array mean = a.mark("mean", a.row_mean(in["x"]));
  const Array centred = x - mean;
  const Array variance = a.mark("variance", a.row_mean(centred * centred));
  return {centred, mean, a.mark("inverse", a.rsqrt(variance + in.number("eps")))};
}

Array normalise(Arithmetic& a, const Array& centred, const Array& inverse_deviation) {
  return a.store("normalised", a.fp32(centred * inverse_deviation, 3));
}

/// The mean and 1 / deviation, as the forward pass keeps them.
Array saved_statistics(Arithmetic& a, const Slice& in) {
  const Centred centred = centre(a, in, x_of(a, in));
  return a.store("statistics", side_by_side({centred.mean, centred.inverse_deviation}));
}

struct Normalised {
  Array values;
  Array inverse_deviation;
};

Normalised normalise_again(Arithmetic& a, const Slice& in) {
  const Array saved = statistics_of(a, in, {saved_statistics});
  const Array inverse = column_range(saved, 1, 1);
  return {normalise(a, x_of(a, in) - column_range(saved, 0, 1), inverse), inverse};
}

Array layer_norm(Arithmetic& a, const Slice& in) {
  const Centred centred = centre(a, in, x_of(a, in));
  const Array normalised = normalise(a, centred.values, centred.inverse_deviation);
  return a.add(a.store("scaled", a.mul(normalised, in["weight"])), in["bias"]);
}

Array grad_x(Arithmetic& a, const Slice& in) {
  const auto [normalised, inverse] = normalise_again(a, in);
  const Array weighted = a.store("grad_normalised", a.mul(in["grad_out"], in["weight"]));
  const Array common = a.mark("common", a.fp32(a.row_mean(weighted), 2));
  const Array along = a.mark("along", a.fp32(a.row_mean(a.mul(weighted, normalised)), 4));
  return a.mul(a.sub(a.sub(weighted, common), a.mul(normalised, along)), inverse);
}

Array grad_weight(Arithmetic& a, const Slice& in) {
  const Array normalised = normalise_again(a, in).values;
  return a.column_sum(a.store("products", a.mul(in["grad_out"], normalised)));
}

Array grad_bias(Arithmetic& a, const Slice& in) {
  return a.column_sum(in["grad_out"]);
}

std::vector<Mistake> mistakes(const Setting& setting) {
  const auto n = static_cast<double>(setting.sizes.at("n"));
  const std::string dtype(name_of(setting.storage));
  const Change outside = [](const Array& /*z*/, const Slice& seen) {
    return 1 / (sqrt(seen["variance"]) + seen.number("eps"));
  };
  const Change unbiased = [n](const Array& z, const Slice& /*seen*/) { return z * n / (n - 1); };
  const Change narrow = rounding_to(setting.storage);
  // About the most by which the two fp32 sums of mean(x²) - mean(x)² err.
  const Change one_pass = [n](const Array& z, const Slice& seen) {
    return z + (z + seen["mean"] * seen["mean"]) * (4 * fp32_unit * std::sqrt(n));
  };
  std::vector<Mistake> all = {
      {"eps_outside", "eps is added outside the square root", {{"inverse", outside}}},
      {"other_eps", "eps is left out", {}, with_attribute("eps", 0.0)},
      {"divisor", "the variance is divided by n - 1", {{"variance", unbiased}}},
      {.name = "one_pass_variance",
       .text = "the variance is taken in one pass, as mean(x²) - mean(x)², which cancels",
       .changes = {{"variance", one_pass}},
       .evidence = Evidence::direction},
      {"no_mean", "the mean is not subtracted, as in rms_norm", {{"mean", set_to(0)}}},
      {"no_bias", "the bias is left out", {}, with_input("bias", [](auto& z) { return z * 0; })},
      {"weight_offset",
       "the factor is 1 + weight",
       {},
       with_input("weight", [](auto& z) { return z + 1; })},
      {"no_upcast", "the mean is held in " + dtype, {{"mean", narrow}}},
      {"no_upcast", "the variance is held in " + dtype, {{"variance", narrow}}},
      {"no_upcast", "1 / deviation is held in " + dtype, {{"inverse", narrow}}},
      {"missing_term", "the mean is taken for a constant", {{"common", set_to(0)}}},
      {"missing_term", "the variance is taken for a constant", {{"along", set_to(0)}}}};
  for (const int exponent : {-12, -6, -5, -3}) {
    all.push_back({"other_eps",
                   "eps is 1e" + std::to_string(exponent),
                   {},
                   with_attribute("eps", std::pow(10, exponent))});
  }
  return all;
}

std::vector<Case> cases(Format dtype) {
  using enum Purpose;
  // So far that mean(x²) - mean(x)² loses most of its digits, while the dtype still shows a spread.
  const double far = dtype == Format::bf16 ? 200 : 1000;
  const std::map<std::string, Filler> offset = {{"x", normal(1, far)}, {"bias", constant(0)}};
  return {
      {"normal",
       typical,
       {{"rows", 16}, {"n", 1024}},
       {{"x", normal()}, {"weight", normal()}, {"bias", normal()}}},
      {"outliers",
       typical,
       {},
       {{"x", with_outliers}, {"weight", normal(0.1, 1)}, {"bias", normal(0.01)}}},
      {"no_bias", values, {}, {{"x", normal(1, 0.5)}, {"bias", constant(0)}}},
      {"tiny", values, {}, {{"x", tiny_rows}, {"bias", constant(0)}}},
      {"tiny_other_eps", values, {{"n", 768}}, {{"x", tiny_rows}}, {{"eps", 1e-12}}},
      {"large_eps", values, {{"rows", 8}, {"n", 80}}, {}, {{"eps", 0.25}}},
      {"huge", values, {}, {{"x", normal(3000)}}},
      {"offset", values, {{"n", 517}}, {{"x", normal(1, 10)}}},
      {"far_offset", values, {{"rows", 64}, {"n", 40}}, offset},
      {"massive", values, {{"rows", 4}, {"n", 4096}}, {{"x", with_massive_first}}},
      {"zero_rows", values, {{"n", 64}}, {{"x", with_zero_rows}}},
      {"constant", values, {{"n", 200}}, {{"x", constant_rows}}},
      {"two_valued", values, {{"n", 781}}, {{"x", two_valued_rows}, {"weight", constant(1.3)}}},
      {"sorted", values, {}, {{"x", &Draw::ascending}}},
      {"narrow", sizes, {{"rows", 257}, {"n", 17}}},
      {"odd", sizes, {{"rows", 33}, {"n", 67}}, {{"x", normal(1, 1)}}},
      {"long_odd", sizes, {{"rows", 2}, {"n", 16411}}, {{"x", normal(1, 1)}}},
      {"many_rows", sizes, {{"rows", 65543}, {"n", 4}}},
  };
}

std::vector<SizeSweep> sweeps() {
  const Case plain = {.name = "", .fillers = {{"x", mixed_rows}}, .attributes = {{"eps", 1e-3}}};
  return {{"n", {8192, 32768}, {8192, 16384}, {plain}, "rows", 1 << 14}};
}

}  // namespace

Op layer_norm_op(const Features& /*features*/) {
  return {
      .name = "layer_norm",
      .meaning = "(x - mean(x)) / sqrt(variance(x) + eps) · weight + bias",
      .inputs = {{"x", {"rows", "n"}, Role::per_row},
                 {"weight", {"n"}, Role::shared},
                 {"bias", {"n"}, Role::shared}},
      .output_dimensions = {"rows", "n"},
      .attributes = {{"eps", Attribute::Kind::non_negative, always(1e-5)}},
      .points = {{"normalised"},
                 {"scaled"},
                 {.name = partial_sums_point, .allowed_by_default = false}},
      .recipes = {{"fused", {}}, {"apex", {"normalised", "scaled"}}, {"", {"normalised"}}},
      .recipes_fix_bits = true,
      .formula = layer_norm,
      .cases = cases,
      .sweeps = sweeps(),
      .mistakes = mistakes,
      .backward = {.gradients = {{"x", grad_x, mistakes},
                                 {"weight", grad_weight, mistakes, Statistics{saved_statistics}},
                                 {"bias", grad_bias, nullptr, Statistics()}},
                   .points = {{"statistics"}, {"grad_normalised"}, {"products"}},
                   .orders = {{"normalised", "grad_normalised", "products"}, {"statistics"}},
                   .precedents = {{partial_sums_point,
                                   "PyTorch's layer_norm on CUDA, over very many rows"}},
                   .left_out = {"tiny_other_eps"}},
      .golden_cases = {{"normal", {{"rows", 2}}}, {"offset", {{"rows", 2}}}, {"odd", {}}},
      .bench_sizes = {{"rows", 4096}, {"n", 4096}},
  };
}

}  // namespace ulpgate
