#include "reference/ops/common/rms.h"

#include "reference/cases/fillers.h"

namespace ulpgate::rms {
namespace {

Array factor_of(Arithmetic& a, const Slice& in) {
  return in.has("weight_offset")
             ? a.store("factor", a.add(in["weight"], in.number("weight_offset")))
             : in["weight"];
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

}  // namespace

Array inverse_rms_of(Arithmetic& a, const Slice& in) {
  const Array& x = in[in.has("squared_x") ? "squared_x" : "x"];
  const Array sum = a.mark("sum", a.row_sum(a.mark("squares", a.mul(x, x))));
  const Array mean_square = a.mark("mean_square", sum / static_cast<double>(x.cols()));
  return a.mark("inverse_rms", a.rsqrt(mean_square + in.number("eps")));
}

// Llama rounds the normalised value before the weight multiply; fused kernels don't.
Array normalise(Arithmetic& a, const Slice& in) {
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

Array grad_weight(Arithmetic& a, const Slice& in, const Array& inverse_rms) {
  const Array normalised =
      a.store("normalised", a.mul(in["x"], a.store("statistics", inverse_rms)));
  return a.column_sum(a.store("products", a.mul(in["grad_out"], normalised)));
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

Op with_offset(Op op, const Features& features) {
  if (features.contains("weight_offset")) {
    op.attributes.push_back({"weight_offset", Attribute::Kind::real, always(0.0)});
    op.points.push_back({.name = "factor", .allowed_by_default = false});
  }
  return op;
}

std::vector<Case> with_offset_cases(std::vector<Case> cases) {
  using enum Purpose;
  const std::vector<Case> more = {
      // Small weights, whose low bits a rounded 1 + weight loses.
      {"weight_offset",
       typical,
       {},
       {{"weight", normal(0.1)}},
       {{"weight_offset", 1.0}},
       {"weight_offset"}},
      {"other_offset", values, {{"n", 67}}, {}, {{"weight_offset", -0.3}}, {"weight_offset"}},
  };
  cases.insert(cases.end(), more.begin(), more.end());
  return cases;
}

}  // namespace ulpgate::rms
