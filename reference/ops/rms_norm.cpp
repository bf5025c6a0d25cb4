// out = x / sqrt(mean(x²) + eps) · weight
#include "reference/arithmetic/replay.h"
#include "reference/cases/fillers.h"
#include "reference/mistake.h"

namespace ulpgate {
namespace {

Array inverse_rms_of(Arithmetic& a, const Slice& in) {
  const Array& x = in["x"];
  const Array sum = a.mark("sum", a.row_sum(a.mark("squares", a.mul(x, x))));
  const Array mean_square = a.mark("mean_square", sum / static_cast<double>(x.cols()));
  return a.mark("inverse_rms", a.rsqrt(mean_square + in.number("eps")));
}

Array factor_of(Arithmetic& a, const Slice& in) {
  return in.has("weight_offset")
             ? a.store("factor", a.add(in["weight"], in.number("weight_offset")))
             : in["weight"];
}

// Llama rounds the normalised value before the weight multiply; fused kernels don't.
Array rms_norm(Arithmetic& a, const Slice& in) {
  const Array normalised = a.store("normalised", a.mul(in["x"], inverse_rms_of(a, in)));
  return a.mul(normalised, factor_of(a, in));
}

Array grad_x(Arithmetic& a, const Slice& in) {
  const Array inverse_rms = a.store("statistics", inverse_rms_of(a, in));
  const Array normalised = a.store("normalised", a.mul(in["x"], inverse_rms));
  const Array weighted = a.store("grad_normalised", a.mul(in["grad_out"], factor_of(a, in)));
  const Array along = a.mark("along", a.fp32(a.row_mean(a.mul(weighted, normalised)), 4));
  return a.mul(a.sub(weighted, a.mul(normalised, along)), inverse_rms);
}

Array grad_weight(Arithmetic& a, const Slice& in) {
  const Array inverse_rms = a.store("statistics", statistics_of(a, in, {inverse_rms_of}));
  const Array normalised = a.store("normalised", a.mul(in["x"], inverse_rms));
  return a.column_sum(a.store("products", a.mul(in["grad_out"], normalised)));
}

Array with_eps_outside(const Array& /*z*/, const Slice& seen) {
  return 1 / (sqrt(seen["mean_square"]) + seen.number("eps"));
}

Array with_eps_as_floor(const Array& /*z*/, const Slice& seen) {
  return map(seen["mean_square"],
             [eps = seen.number("eps")](double x) { return 1 / std::sqrt(std::max(x, eps)); });
}

Array centred(const Array& x) {
  return x - Arithmetic().row_sum(x) / static_cast<double>(x.cols());
}

/// Each of `lanes` threads sums its share of a row in `format`.
Change summing_in(Format format, Index lanes) {
  return [=](const Array& /*z*/, const Slice& seen) {
    const Array& squares = seen["squares"];
    Array totals(squares.rows(), lanes, 0);
    for (Index i = 0; i < squares.size(); ++i) {
      double& total = totals(i / squares.cols(), i % squares.cols() % lanes);
      total = round_to(format, total + squares[i]);
    }
    return Arithmetic().row_sum(totals);
  };
}

void add_missing_upcasts(Format storage, std::vector<Mistake>& all) {
  const std::string dtype(name_of(storage));
  const Change narrow = rounding_to(storage);
  const Change root = [=](const Array& /*z*/, const Slice& seen) {
    return narrow(1 / sqrt(narrow(seen["mean_square"] + seen.number("eps"), seen)), seen);
  };
  all.push_back({"no_upcast",
                 "x is never converted to fp32, so that every step rounds to " + dtype,
                 {{"squares", narrow}, {"mean_square", narrow}, {"inverse_rms", root}}});
  all.push_back({"no_upcast", "the squares are taken in " + dtype, {{"squares", narrow}}});
  all.push_back({"no_upcast", "the mean square is held in " + dtype, {{"mean_square", narrow}}});
  all.push_back({"no_upcast", "1 / rms is held in " + dtype, {{"inverse_rms", narrow}}});
  for (const Index lanes : {1, 32, 64, 128, 256}) {
    all.push_back(
        {"no_upcast", "the squares are summed in " + dtype, {{"sum", summing_in(storage, lanes)}}});
  }
}

std::vector<Mistake> mistakes(const Setting& setting) {
  const Index n = setting.sizes.at("n");
  const auto dividing_by = [](Index count) -> Change {
    return
        [=](const Array&, const Slice& seen) { return seen["sum"] / static_cast<double>(count); };
  };
  const Change deviations = [](const Array& /*z*/, const Slice& seen) {
    return centred(seen["x"]) * centred(seen["x"]);
  };
  std::vector<Mistake> all = {
      {"eps_outside", "eps is added outside the square root", {{"inverse_rms", with_eps_outside}}},
      {"eps_as_floor", "eps is a floor, and is not added", {{"inverse_rms", with_eps_as_floor}}},
      {"other_eps", "eps is left out", {}, with_attribute("eps", 0.0)},
      {"other_eps",
       "eps is added to the sum, before it is divided by n",
       {},
       [n](Slice& in) { in.attributes["eps"] = in.number("eps") / static_cast<double>(n); }},
      {"variance", "the variance is taken for the mean square", {{"squares", deviations}}},
      {"variance",
       "x is centred, as in layer_norm",
       {},
       [](Slice& in) { in.inputs["x"] = centred(in["x"]); }},
      {"divisor", "the sum is divided by n - 1", {{"mean_square", dividing_by(n - 1)}}},
      {"divisor", "the sum is not divided by n", {{"mean_square", dividing_by(1)}}},
      {"weight_offset",
       "the factor is 1 + weight, as in Gemma",
       {},
       [](Slice& in) { in.inputs["weight"] = in["weight"] + 1; }},
      {"weight_offset", "`weight_offset` is ignored", {}, with_attribute("weight_offset", 0.0)},
      {"no_weight", "the weight is left out", {}, [](Slice& in) { in.inputs["weight"] = 1; }}};
  for (const int exponent : {-12, -8, -7, -6, -5, -4, -3}) {
    all.push_back({"other_eps",
                   "eps is 1e" + std::to_string(exponent),
                   {},
                   with_attribute("eps", std::pow(10, exponent))});
  }
  for (const Index count : padded(n)) {
    all.push_back({"divisor",
                   "the sum is divided by the padded width, " + std::to_string(count),
                   {{"mean_square", dividing_by(count)}}});
  }
  for (const Index count : shortened(n)) {
    all.push_back(
        {"short_sum",
         "the sum leaves out " + the_last(n - count, "column"),
         {{"squares", [=](const Array& z, const Slice&) { return first_columns(z, count); }}}});
  }
  for (const Format format : {Format::bf16, Format::fp16}) {
    all.push_back(
        {"narrow_cast",
         "`weight` goes through " + std::string(name_of(format)),
         {},
         [=](Slice& in) { in.inputs["weight"] = rounding_to(format)(in["weight"], in); }});
  }
  if (setting.storage != Format::fp32) {
    add_missing_upcasts(setting.storage, all);
  }
  return all;
}

std::vector<Mistake> grad_x_mistakes(const Setting& setting) {
  std::vector<Mistake> all = mistakes(setting);
  all.push_back({"missing_term", "1 / rms is taken for a constant", {{"along", set_to(0)}}});
  return all;
}

std::vector<Case> cases(Format /*dtype*/) {
  using enum Purpose;
  return {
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
      // Small weights, whose low bits a rounded 1 + weight loses.
      {"weight_offset",
       typical,
       {},
       {{"weight", normal(0.1)}},
       {{"weight_offset", 1.0}},
       {"weight_offset"}},
      {"other_offset", values, {{"n", 67}}, {}, {{"weight_offset", -0.3}}, {"weight_offset"}},
  };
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
      .formula = rms_norm,
      .cases = cases,
      .sweeps = sweeps(),
      .mistakes = mistakes,
      .backward = {.gradients = {{"x", grad_x, grad_x_mistakes},
                                 {"weight", grad_weight, mistakes, Statistics{inverse_rms_of}}},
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
  if (features.contains("weight_offset")) {
    op.attributes.push_back({"weight_offset", Attribute::Kind::real, always(0.0)});
    op.points.push_back({.name = "factor", .allowed_by_default = false});
  }
  return op;
}

}  // namespace ulpgate
