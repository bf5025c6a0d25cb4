// residual_out = x + residual, and out = rms_norm(residual_out, weight)
#include "reference/arithmetic/replay.h"
#include "reference/cases/fillers.h"
#include "reference/ops/common/rms.h"

namespace ulpgate {
namespace {

Array residual_out(Arithmetic& a, const Slice& in) {
  return a.mark("added", a.add(in["x"], in["residual"]));
}

/// vLLM's CUDA kernel and Liger normalise the rounded sum, and FlashInfer the sum in fp32. A kernel
/// that reads the sum back squares the one and scales the other.
Slice summed(Arithmetic& a, Slice in) {
  const Array sum = residual_out(a, in);
  in.inputs["squared_x"] = a.store("squared_sum", sum);
  in.inputs["x"] = a.store("scaled_sum", sum);
  return in;
}

Array add_rms_norm(Arithmetic& a, const Slice& in) {
  return rms::normalise(a, summed(a, in));
}

/// That of x, and that of residual.
Array grad_sum(Arithmetic& a, const Slice& in) {
  const Array through_norm = a.store("grad_norm", rms::grad_x(a, summed(a, in)));
  return a.add(through_norm, a.mark("passed_on", in["grad_residual_out"]));
}

Array inverse_rms_of(Arithmetic& a, const Slice& in) {
  return rms::inverse_rms_of(a, summed(a, in));
}

Array grad_weight(Arithmetic& a, const Slice& in) {
  return rms::grad_weight(a, summed(a, in), statistics_of(a, in, {inverse_rms_of}));
}

std::vector<Mistake> sum_mistakes(const Setting& /*setting*/) {
  const auto only = [](const char* input) -> Change {
    return [=](const Array& /*z*/, const Slice& seen) { return seen[input]; };
  };
  return {{"no_residual", "`residual` is not added", {{"added", only("x")}}},
          {"no_residual", "`x` is not added", {{"added", only("residual")}}},
          {"no_residual", "the rms is that of x alone", {{"squared_sum", only("x")}}}};
}

std::vector<Mistake> mistakes(const Setting& setting) {
  std::vector<Mistake> all = rms::grad_x_mistakes(setting);
  std::ranges::move(sum_mistakes(setting), std::back_inserter(all));
  all.push_back({"missing_term", "`grad_residual_out` is not added", {{"passed_on", set_to(0)}}});
  return all;
}

std::vector<Case> cases(Format /*dtype*/) {
  using enum Purpose;
  const auto both = [](const Filler& filler) {
    return std::map<std::string, Filler>{{"x", filler}, {"residual", filler}};
  };
  return rms::with_offset_cases({
      {"normal",
       typical,
       {{"rows", 32}, {"n", 1024}},
       {{"x", normal()}, {"residual", normal(2)}, {"weight", normal()}}},
      {"outliers", typical, {}, {{"residual", with_outliers}, {"weight", normal(0.1, 1)}}},
      {"tiny", values, {}, both(tiny_rows)},
      {"tiny_other_eps", values, {{"n", 768}}, both(tiny_rows), {{"eps", 1e-5}}},
      {"large_eps", values, {{"rows", 8}, {"n", 80}}, {}, {{"eps", 0.25}}},
      {"huge", values, {}, both(normal(3000))},
      {"offset", values, {}, {{"residual", normal(1, 10)}, {"weight", constant(1)}}},
      {"cancelling", values, {}, {{"x", normal(1, 64)}, {"residual", normal(1, -64)}}},
      {"massive", values, {{"rows", 8}, {"n", 4096}}, {{"residual", with_massive_first}}},
      {"zero_rows", values, {{"n", 64}}, both(with_zero_rows)},
      {"constant", values, {{"rows", 8}, {"n", 4096}}, both(constant_rows)},
      {"one_row", sizes, {{"rows", 1}, {"n", 2056}}},
      {"odd", sizes, {{"rows", 33}, {"n", 67}}},
      {"long_odd", sizes, {{"rows", 3}, {"n", 16411}}},
      {"many_rows", sizes, {{"rows", 65543}, {"n", 8}}},
  });
}

std::vector<SizeSweep> sweeps() {
  const Case plain = {.name = "",
                      .fillers = {{"x", mixed_rows}, {"residual", mixed_rows}},
                      .attributes = {{"eps", 1e-3}}};
  return {{"n", {8192, 32768}, {8192, 16384}, {plain}, "rows", 1 << 14}};
}

}  // namespace

Op add_rms_norm_op(const Features& features) {
  const std::vector<std::string> dimensions = {"rows", "n"};
  const Input passed_on = {.name = "grad_residual_out",
                           .dimensions = dimensions,
                           .role = Role::per_row,
                           .otherwise = [](const Slice& /*indices*/) { return Array(0); }};
  Op op = {
      .name = "add_rms_norm",
      .meaning = "rms_norm of x + residual, and that sum as residual_out",
      .offers = {"weight_offset"},
      .inputs = {{"x", dimensions, Role::per_row},
                 {"residual", dimensions, Role::per_row},
                 {"weight", {"n"}, Role::shared}},
      .output_dimensions = dimensions,
      .more_outputs = {{"residual_out", dimensions, Holds::tested_dtype, residual_out,
                        sum_mistakes}},
      .attributes = {{"eps", Attribute::Kind::non_negative, always(1e-6)}},
      .points = {{"squared_sum"},
                 {"scaled_sum"},
                 {"normalised"},
                 {.name = partial_sums_point, .allowed_by_default = false}},
      .recipes = {{"fused", {}},
                  {"rounded_sum", {"squared_sum", "scaled_sum"}},
                  {"llama", {"squared_sum", "scaled_sum", "normalised"}},
                  {"vllm_native", {"normalised"}},
                  {"", {"scaled_sum"}}},
      .recipes_fix_bits = true,
      .formula = add_rms_norm,
      .cases = cases,
      .sweeps = sweeps(),
      .mistakes = mistakes,
      .backward = {.gradients = {{"x", grad_sum, mistakes},
                                 {"residual", grad_sum, mistakes},
                                 {"weight", grad_weight, mistakes, Statistics{inverse_rms_of}}},
                   .points = {{"statistics"}, {"grad_normalised"}, {"products"}, {"grad_norm"}},
                   .orders = {{"squared_sum", "scaled_sum", "normalised", "grad_normalised",
                               "products", "grad_norm"},
                              {"squared_sum", "scaled_sum"},
                              {"scaled_sum"},
                              {"statistics"}},
                   .inputs = {passed_on}},
      .golden_cases = {{"normal", {{"rows", 2}}}, {"odd", {}}},
      .bench_sizes = {{"rows", 4096}, {"n", 4096}},
  };
  return rms::with_offset(std::move(op), features);
}

}  // namespace ulpgate
