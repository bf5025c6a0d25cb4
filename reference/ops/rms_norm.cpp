// out = x / sqrt(mean(x²) + eps) · weight
#include "reference/op.h"

namespace ulpgate {
namespace {

// Llama rounds the normalised value before the weight multiply; fused kernels don't.
Array rms_norm(Arithmetic& a, const Slice& in) {
  const Array& x = in["x"];
  const Array mean_square = a.row_sum(a.mul(x, x)) / static_cast<double>(x.cols());
  const Array normalised = a.store("normalised", a.mul(x, a.rsqrt(mean_square + in.number("eps"))));
  return a.mul(normalised, in["weight"]);
}

/// Rows from about 1e-5 to 1e-1, so that eps goes from deciding the result to hardly mattering.
double tiny(const Draw& d) {
  return std::ldexp(d.normal(), static_cast<int>(d.row % 14) - 17);
}

double with_outliers(const Draw& d) {
  return d.normal() * (d.col == 3 || d.col == d.cols - 1 ? 300 : 1);
}

/// One value so large that an accumulator which has met it drops the rest.
double with_massive_first(const Draw& d) {
  return d.col == 0 ? 1000 * (1 + static_cast<double>(d.row % 8)) : d.normal();
}

double constant_rows(const Draw& d) {
  return d.at(d.row, 0).normal();
}

double two_valued_rows(const Draw& d) {
  return d.at(d.row, d.uniform() < 0.5 ? 0 : 1).normal();
}

std::vector<Case> cases(Format /*dtype*/) {
  using enum Purpose;
  return {
      {"normal", typical, {{"rows", 32}, {"n", 1024}}, {{"x", normal()}, {"weight", normal()}}},
      {"outliers", typical, {}, {{"x", with_outliers}, {"weight", normal(0.1, 1)}}},
      {"tiny", values, {}, {{"x", tiny}}},
      {"tiny_other_eps", values, {{"n", 768}}, {{"x", tiny}}, {{"eps", 1e-5}}},
      {"large_eps", values, {{"rows", 8}, {"n", 80}}, {}, {{"eps", 0.25}}},
      {"huge", values, {}, {{"x", normal(3000)}}},
      {"offset", values, {}, {{"x", normal(1, 10)}, {"weight", constant(1)}}},
      {"massive", values, {{"rows", 8}, {"n", 4096}}, {{"x", with_massive_first}}},
      {"zero_rows",
       values,
       {{"n", 64}},
       {{"x", [](const Draw& d) { return d.row % 3 == 1 ? 0 : d.normal(); }}}},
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
  };
}

}  // namespace

Op rms_norm_op() {
  return {
      .name = "rms_norm",
      .inputs = {{"x", {"rows", "n"}, Role::per_row}, {"weight", {"n"}, Role::shared}},
      .output_dimensions = {"rows", "n"},
      .attributes = {{"eps", Attribute::Kind::non_negative, [](const Sizes&) { return 1e-6; }}},
      .points = {{"normalised"}},
      .recipes = {{"fused", {}}, {"llama", {"normalised"}}},
      .recipes_fix_bits = true,
      .formula = rms_norm,
      .cases = cases,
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
}

}  // namespace ulpgate
