// out = softmax(scale · x), with zeros where it is masked
#include <numbers>

#include "reference/arithmetic/replay.h"
#include "reference/cases/fillers.h"
#include "reference/ops/common/masks.h"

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

/// Kernels save the rounded output, and not x. PyTorch rounds grad_out · out, and uses it twice.
Array grad_x(Arithmetic& a, const Slice& in) {
  const Array out = a.store("output", softmax(a, in));
  const Array products = a.store("products", a.mul(in["grad_out"], out));
  const Array row_sums = a.mark("row_sums", a.row_sum(products));
  const Array grad_scores = a.fp32(a.fp32(products, 2) - a.fp32(out * row_sums, 3), 2);
  return a.mark("gradient", a.fp32(a.store("grad_scores", grad_scores) * in.number("scale"), 2));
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

/// A maximum that takes in hidden scores, or a mask that only lowers them, then shows.
Filler large_where_hidden(bool is_causal) {
  return [=](const Draw& d) {
    const bool is_hidden = is_causal ? d.col > d.position : is_late_key(d.col, d.cols);
    const double height = d.position % 2 == 0 ? 200 : 30000;
    return d.normal() + (is_hidden ? height : 0);
  };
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
      {"low_scores_odd", values, {{"seq", 77}}, {{"x", normal(16, -60000)}}, {{"scale", 2.0}}},
      {"large_hidden",
       values,
       {{"heads", 1}, {"seq", 150}},
       {{"x", large_where_hidden(true)}},
       {{"causal", true}}},
      {"padded_large_hidden",
       values,
       small,
       {{"x", large_where_hidden(false)}, {"keep", early_keys_mask}},
       {},
       {"mask"}},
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

std::vector<SizeSweep> sweeps() {
  // Some rows would overflow exp, and some underflow it.
  const Filler x = [](const Draw& d) {
    return 4 * d.normal() + std::array{0.0, 256.0, 0.0, -256.0}.at(d.position % 4);
  };
  const Case full = {.name = "", .fillers = {{"x", x}}, .attributes = {{"scale", 0.6}}};
  Case causal = full;
  causal.attributes["causal"] = true;
  const auto with_mask = [](Case each) {
    each.name = "mask_";
    each.fillers["keep"] = ragged_mask;
    each.features = {"mask"};
    return each;
  };
  return {{"seq", {1024, 4096}, {512, 2048}, {full, causal}, "heads", 128},
          {"seq", {0, 2048}, {0, 1024}, {with_mask(full), with_mask(causal)}, "batch", 64}};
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
                     {"causal", Attribute::Kind::flag, always(false)},
                     empty_rows_attribute()},
      .points = {{.name = "scores", .allowed_by_default = false},
                 {.name = partial_sums_point, .allowed_by_default = false}},
      .recipes = {{"fused", {}}, {"eager", {"scores"}}},
      .recipes_fix_bits = true,
      .formula = softmax,
      .cases = cases,
      .sweeps = sweeps(),
      .mistakes = mistakes,
      .precedents = {{"empty_rows_nan", "PyTorch's softmax"}},
      .backward = {.gradients = {{"x", grad_x, mistakes}},
                   .points = {{"output"}, {"products"}, {"grad_scores"}},
                   .orders = {{"output", "grad_scores"}},
                   .recipes = {{"fused", {"output"}},
                               {"pytorch", {"output", "products", "grad_scores"}}},
                   .precedents = {{partial_sums_point,
                                   "Liger's softmax, whose backward pass has no upcast"}}},
      .golden_cases = {{"normal", {{"heads", 1}, {"seq", 40}}},
                       {"odd", {}},
                       {"ragged", {{"seq", 24}}}},
      .bench_sizes = {{"batch", 1}, {"heads", 16}, {"seq", 1024}},
      .ignored_rows = ignored_empty_rows,
  };
  if (features.contains("mask")) {
    op.inputs.push_back({"keep", dimensions, Role::per_row, Holds::flags, true});
  }
  return op;
}

}  // namespace ulpgate
