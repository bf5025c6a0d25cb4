// out = x / sqrt(mean(x²) + eps) · weight
#include "reference/arithmetic/replay.h"
#include "reference/cases/fillers.h"
#include "reference/ops/common/rms.h"

namespace ulpgate {
namespace {

Array grad_weight(Arithmetic& a, const Slice& in) {
  return rms::grad_weight(a, in, statistics_of(a, in, {rms::inverse_rms_of}));
}

std::vector<Case> cases(Format /*dtype*/) {
  using enum Purpose;
  return rms::with_offset_cases({
      {"normal", typical, {{"rows", 32}, {"n", 1024}}, {{"x", normal()}, {"weight", normal()}}},
      {"outliers", typical, {}, {{"x", with_outliers}, {"weight", normal(0.1, 1)}}},
      {"tiny", values, {}, {{"x", tiny_rows}}},
      {"tiny_other_eps", values, {{"n", 768}}, {{"x", tiny_rows}}, {{"eps", 1e-5}}},
      {"large_eps", values, {{"rows", 8}, {"n", 80}}, {}, {{"eps", 0.25}}},
      {"huge", values, {}, {{"x", normal(3000)}}},
      {"offset", values, {}, {{"x", normal(1, 10)}, {"weight", constant(1)}}},
      {"massive", values, {{"rows", 8}, {"n", 4096}}, {{"x", with_massive_first}}},
      {"zero_rows", values, {{"n", 64}}, {{"x", with_zero_rows}}},
      {"constant", values, {{"rows", 8}, {"n", 4096}}, {{"x", constant_rows}}},
      {"two_valued", values, {{"n", 781}}, {{"x", two_valued_rows}, {"weight", constant(1.3)}}},
      {"sparse", values, {{"n", 517}}, {{"x", [](const Draw& d) { return d.sparse(0.01); }}}},
      {"sorted", values, {{"rows", 16}}, {{"x", &Draw::ascending}}},
      {"heavy_tailed", values, {}, {{"x", [](const Draw& d) { return d.heavy_tailed(1e4); }}}},
      {"repeated", values, {}, {{"x", [](const Draw& d) { return d.at(0, d.col).normal(); }}}},
      {"one_column", sizes, {{"rows", 65}, {"n", 1}}},
      {"one_row", sizes, {{"rows", 1}, {"n", 2056}}},
      {"narrow", sizes, {{"rows", 257}, {"n", 17}}},
      {"odd", sizes, {{"rows", 33}, {"n", 67}}},
      {"long", sizes, {{"rows", 8}, {"n", 8192}}},
      {"long_odd", sizes, {{"rows", 3}, {"n", 16411}}},
      {"many_rows", sizes, {{"rows", 65543}, {"n", 8}}},
  });
}

std::vector<SizeSweep> sweeps() {
  const Case plain = {.name = "", .fillers = {{"x", mixed_rows}}, .attributes = {{"eps", 1e-3}}};
  Case offset = plain;
  offset.name = "offset_";
  offset.attributes["weight_offset"] = 1.0;
  offset.features = {"weight_offset"};
  return {{"n", {8192, 32768}, {8192, 16384}, {plain}, "rows", 1 << 14},
          {"n", {0, 16384}, {0, 8192}, {offset}, "rows", 1 << 13}};
}

}  // namespace

Op rms_norm_op(const Features& features) {
  Op op = {
      .name = "rms_norm",
      .meaning = "x / sqrt(mean(x²) + eps) · (weight + weight_offset)",
      .offers = {"weight_offset"},
      .inputs = {{"x", {"rows", "n"}, Role::per_row}, {"weight", {"n"}, Role::shared}},
      .output_dimensions = {"rows", "n"},
      .attributes = {{"eps", Attribute::Kind::non_negative, always(1e-6)}},
      .points = {{"normalised"}, {.name = partial_sums_point, .allowed_by_default = false}},
      .recipes = {{"fused", {}}, {"llama", {"normalised"}}},
      .recipes_fix_bits = true,
      .formula = rms::normalise,
      .cases = cases,
      .sweeps = sweeps(),
      .mistakes = rms::mistakes,
      .backward = {.gradients = {{"x", rms::grad_x, rms::grad_x_mistakes},
                                 {"weight", grad_weight, rms::mistakes,
                                  Statistics{rms::inverse_rms_of}}},
                   .points = {{"statistics"}, {"grad_normalised"}, {"products"}},
                   .orders = {{"normalised", "grad_normalised", "products"}, {"statistics"}}},
      .golden_cases = {{"normal", {{"rows", 16}}},
                       {"outliers", {{"rows", 4}}},
                       {"tiny", {{"rows", 14}, {"n", 256}}},
                       {"huge", {{"rows", 4}}},
                       {"one_row", {}},
                       {"narrow", {}},
                       {"odd", {}},
                       {"long", {{"rows", 1}}}},
      .bench_sizes = {{"rows", 4096}, {"n", 4096}},
  };
  return rms::with_offset(std::move(op), features);
}

}  // namespace ulpgate
