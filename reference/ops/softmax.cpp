// out = softmax(scale · x), with zeros where it is masked
#include <numbers>

#include "reference/fillers.h"
#include "reference/masks.h"

namespace ulpgate {
namespace {

Array softmax(Arithmetic& a, const Slice& in) {
  const Array scaled = a.mark("scaled", a.store("scores", in["x"] * in.number("scale")));
  const Array scores = a.mark("masked", masked(scaled, in));
  const Array largest = row_max(scores);
  const Array top = a.mark("top", top_of(largest));
  // Each element has errors of its own, which those of the sum do not cancel.
  const auto weights = [&] { return a.mark("exponentials", a.exp(a.fp32(scores, 3) - top)); };
  const Array total = a.mark("total", total_of(a.row_sum(weights()), largest));
  return a.div(weights(), total);
}

/// Kernels save the rounded output, and not x.
Array grad_x(Arithmetic& a, const Slice& in) {
  const Array out = a.store("output", softmax(a, in));
  const Array row_sums = a.mark("row_sums", a.row_sum(a.mul(in["grad_out"], out)));
  const Array centred = a.sub(a.fp32(in["grad_out"], 2), a.fp32(row_sums, 2));
  return a.mark("gradient",
                a.fp32(a.store("grad_scores", a.mul(out, centred)) * in.number("scale"), 2));
}

std::vector<Mistake> mistakes(const Setting& setting) {
  const double scale = std::get<double>(setting.attributes.at("scale"));
  const std::string dtype(name_of(setting.storage));
  const Change narrow = rounding_to(setting.storage);
  const Change unscaled = [=](const Array& z, const Slice& /*seen*/) { return z / scale; };
  const auto scaling = [](const std::string& text, double value) {
    return Mistake{"other_scale", text, {}, with_attribute("scale", value)};
  };
  std::vector<Mistake> all = softmax_mistakes(setting);
  all.insert(
      all.end(),
      {scaling("`scale` is ignored", 1),
       scaling("`scale` divides", 1 / scale),
       scaling("`scale` is rounded to " + dtype, round_to(setting.storage, scale)),
       scaling("exp2 is used without the factor log2(e)", scale * std::numbers::ln2),
       {"no_upcast", "the sum is held in " + dtype, {{"total", narrow}}},
       {"no_upcast", "the exponentials are held in " + dtype, {{"exponentials", narrow}}},
       {"missing_term", "the rows' sums of grad_out · out are left out", {{"row_sums", set_to(0)}}},
       {"other_scale", "the gradient is not scaled", {{"gradient", unscaled}}}});
  return all;
}

/// As an additive mask leaves them. The first key always stays.
double with_minus_infinity(const Draw& d) {
  return d.col > 0 && d.uniform() < 0.3 ? -infinity : d.normal();
}

double rising(const Draw& d) {
  return 12 * d.ascending();
}

std::vector<Case> cases(Format dtype) {
  using enum Purpose;
  const Attributes causal = {{"causal", true}, {"scale", 0.37}};
  // As far from any value of the dtype as can be, for kernels that round the scale.
  const double awkward_scale = (1 + 0.45 * power_of_two(-layout(dtype).fraction_bits)) / 8;
  const Sizes small = {{"batch", 3}, {"seq", 45}};
  const Filler right = padding_mask(false);
  return {
      {"normal", typical, {{"batch", 1}, {"heads", 2}, {"seq", 96}}, {{"x", normal(2)}}},
      {"causal", typical, {}, {{"x", normal(4)}}, causal},
      {"peaked", values, {}, {{"x", normal(24)}}, {{"scale", awkward_scale}}},
      {"flat", values, {}, {{"x", normal(0.01)}}},
      {"high_scores", values, {}, {{"x", normal(4, 128)}}},
      {"low_scores", values, {}, {{"x", normal(16, -12800)}}, {{"causal", true}}},
      {"minus_infinity", values, {}, {{"x", with_minus_infinity}}},
      {"constant", values, {{"seq", 77}}, {{"x", constant_rows}}, causal},
      {"rising", values, {{"heads", 1}, {"seq", 200}}, {{"x", rising}}},
      {"odd", sizes, {{"batch", 2}, {"heads", 3}, {"seq", 19}}, {}, causal},
      {"long", sizes, {{"heads", 1}, {"seq", 1063}}},
      {"many_heads", sizes, {{"heads", 1031}, {"seq", 3}}, {}, causal},
      {"many_batches", sizes, {{"batch", 1031}, {"heads", 1}, {"seq", 2}}},
      {"padded", values, small, {{"keep", right}}, {{"scale", 0.37}}, {"mask"}},
      {"padded_left", values, small, {{"keep", padding_mask(true)}}, causal, {"mask"}},
      {"ragged", values, {}, {{"keep", ragged_mask}}, {}, {"mask"}},
      {"padded_low_scores",
       values,
       small,
       {{"x", normal(16, -12800)}, {"keep", right}},
       {},
       {"mask"}},
  };
}

}  // namespace

Op softmax_op(const Features& features) {
  const std::vector<std::string> dimensions = {"batch", "heads", "seq", "seq"};
  Op op = {
      .name = "softmax",
      .meaning = "softmax(scale · x), with zeros where it is masked",
      .offers = {"mask"},
      .inputs = {{"x", dimensions, Role::per_row}},
      .output_dimensions = dimensions,
      .attributes = {{"scale", Attribute::Kind::positive, always(1.0)},
                     {"causal", Attribute::Kind::flag, always(false)}},
      .points = {{.name = "scores", .allowed_by_default = false}},
      .recipes = {{"fused", {}}, {"eager", {"scores"}}},
      .recipes_fix_bits = true,
      .formula = softmax,
      .cases = cases,
      .mistakes = mistakes,
      .backward = {.gradients = {{"x", grad_x, mistakes}},
                   .points = {{"output"}, {"grad_scores"}},
                   .orders = {{"output"}}},
      .golden_cases = {{"normal", {{"heads", 1}, {"seq", 40}}},
                       {"odd", {}},
                       {"ragged", {{"seq", 24}}}},
      .bench_sizes = {{"batch", 1}, {"heads", 16}, {"seq", 1024}},
  };
  if (features.contains("mask")) {
    op.inputs.push_back({"keep", dimensions, Role::per_row, Holds::flags, true});
  }
  return op;
}

}  // namespace ulpgate
