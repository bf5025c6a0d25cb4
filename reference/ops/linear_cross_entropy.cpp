// out = cross_entropy(x weightᵀ, target), for each token or as their sum or mean
#include "reference/arithmetic/replay.h"
#include "reference/cases/fillers.h"
#include "reference/ops/common/loss.h"

namespace ulpgate {
namespace {

using loss::targets;

double counted_tokens(const Slice& in) {
  const Array counted = loss::counted_rows(in).on_host();
  return row_totals(counted.reshaped(1, counted.size()))[0];
}

void count_tokens(Slice& in) {
  if (!in.has("divisor")) {
    in.attributes["divisor"] = in.is("reduction", "mean") ? counted_tokens(in) : 1;
  }
}

/// Each token's log-sum-exp, and its loss beside it.
Array per_token(Arithmetic& a, const Slice& in) {
  const Array logits = a.store("logits", a.dot(in["x"], in["weight"]));
  const Array log_total = loss::log_total_of(a, logits);
  return side_by_side({log_total, loss::of_rows(a, in, logits, log_total)});
}

Statistics statistics() {
  const Formula unchanged = [](Arithmetic& /*a*/, const Slice& in) { return in["forward"]; };
  return {unchanged, per_token, /*come_first=*/true};
}

Array losses(Arithmetic& a, const Slice& in) {
  return column_range(per_token(a, in), 1, 1);
}

Array total_loss(Arithmetic& a, const Slice& in) {
  return a.column_sum(a.div(column_range(in["row_statistics"], 1, 1), in.number("divisor")));
}

/// Liger rounds it before `grad_out` is known, and eager code after.
Array grad_logits(Arithmetic& a, const Slice& in, const Array& slopes) {
  const Array unscaled = a.store("unscaled", a.div(slopes, in.number("divisor")));
  const Array scaled = a.store("grad_logits", a.mul(unscaled, a.mark("incoming", in["grad_out"])));
  return where(a.mark("counted", loss::counted_rows(in)), scaled, 0);
}

Array grad_x(Arithmetic& a, const Slice& in) {
  const Array logits = a.store("logits", a.dot(in["x"], in["weight"]));
  const Array slopes =
      loss::slopes(a, in, logits, loss::log_total_of(a, logits), numbers_below(logits.cols()));
  return a.store("gradients", a.matmul(grad_logits(a, in, slopes), in["weight"]), Scale::unknown);
}

Array grad_weight(Arithmetic& a, const Slice& in) {
  const Array logits = a.store("logits", a.dot(in["x"], in.own_rows("weight")));
  const Array log_total = column_range(in["row_statistics"], 0, 1);
  const Array slopes = loss::slopes(a, in, logits, log_total, as_row(in.positions));
  return a.store("gradients", a.matmul(transposed(grad_logits(a, in, slopes)), in["x"]),
                 Scale::unknown);
}

std::string find_bad_target(const Slice& in) {
  if (in.is("reduction", "mean") && counted_tokens(in) == 0) {
    return "every target is ignore_index, so there is no mean";
  }
  return loss::find_bad_target(in);
}

std::vector<Mistake> mistakes(const Setting& setting) {
  std::vector<Mistake> all = loss::mistakes(setting);
  all.insert(all.end(),
             {{"divisor",
               "the mean counts the ignored tokens too",
               {},
               with_attribute("divisor", static_cast<double>(setting.sizes.at("tokens")))},
              {"divisor", "the sum is not divided", {}, with_attribute("divisor", 1.0)},
              {"missing_term", "`grad_out` is taken to be 1", {{"incoming", set_to(1)}}}});
  return all;
}

void adapt(Op& op, const Slice& given) {
  if (!given.is("reduction", "none")) {
    op.output_dimensions = {};
    op.output_role = Role::shared;
    op.formula = total_loss;
    op.statistics = statistics();
    op.size_rule.batch = std::vector<std::string>();
  }
}

Filler weights(double scale) {
  return [=](const Draw& d) { return scale * d.normal() * d.fan_in_scale(); };
}

/// With a first channel that all tokens and classes share, every logit moves alike.
std::map<std::string, Filler> shifted(double shift) {
  return {{"x", [](const Draw& d) { return d.col == 0 ? 8 : d.normal(); }},
          {"weight", [=](const Draw& d) { return d.col == 0 ? shift / 8 : weights(4)(d); }}};
}

/// The first and the last class have a large share of the sum.
double heavy_ends(const Draw& d) {
  return weights(d.row == 0 || d.row == d.rows - 1 ? 8 : 2)(d);
}

std::vector<Case> cases(Format /*dtype*/) {
  using enum Purpose;
  const auto reduced = [](const char* reduction, double smoothing = 0) {
    return Attributes{{"reduction", reduction}, {"label_smoothing", smoothing}};
  };
  const Attributes none = reduced("none");
  const Filler some_ignored = targets(-100);
  // As a masked prompt is, so that whole chunks count for nothing.
  const Filler late_only = [](const Draw& d) {
    return 3 * d.col < 2 * d.cols - 2 ? -100 : targets()(d);
  };
  return {
      {"normal",
       typical,
       {{"tokens", 48}, {"k", 64}, {"vocab", 520}},
       {{"x", normal()}, {"weight", weights(2)}, {"target", targets()}}},
      {"each_token", typical, {}, {{"target", some_ignored}}, none},
      {"ignored", values, {}, {{"target", some_ignored}}},
      {"summed", values, {}, {{"target", some_ignored}}, reduced("sum")},
      {"smoothed", values, {}, {{"target", some_ignored}}, reduced("mean", 0.1)},
      {"smoothed_each",
       values,
       {},
       {{"x", normal(1, 1)}, {"target", some_ignored}},
       reduced("none", 0.3)},
      {"ignored_class", values, {}, {{"target", targets(0)}}, {{"ignore_index", std::int64_t{0}}}},
      {"prompt", values, {{"tokens", 400}, {"k", 32}, {"vocab", 200}}, {{"target", late_only}}},
      {"peaked", values, {}, {{"weight", weights(12)}}, none},
      {"flat", values, {}, {{"weight", weights(0.05)}}, none},
      {"high_logits", values, {}, shifted(96), none},
      {"low_logits", values, {{"vocab", 523}}, shifted(-104), none},
      {"one_token", sizes, {{"tokens", 1}}},
      {"odd",
       sizes,
       {{"tokens", 33}, {"k", 27}, {"vocab", 67}},
       {{"target", some_ignored}},
       reduced("none", 0.1)},
      {"deep", sizes, {{"tokens", 9}, {"k", 2056}, {"vocab", 40}}, {}, none},
      {"large_vocabulary", sizes, {{"tokens", 5}, {"k", 8}, {"vocab", 66001}}, {}, none},
      // Kernels cut the tokens into more chunks, the more classes there are for each channel.
      {"many_chunks", sizes, {{"tokens", 512}, {"k", 8}, {"vocab", 1024}}, {{"x", normal(1, 1)}}},
      {"many_tokens",
       sizes,
       {{"tokens", 4133}, {"k", 16}, {"vocab", 24}},
       {{"x", normal(1, 1)}, {"target", some_ignored}}},
  };
}

std::vector<SizeSweep> sweeps() {
  const auto both = [](const Sizes& sizes) {
    const Case mean = {
        .name = "", .sizes = sizes, .fillers = {{"weight", heavy_ends}, {"target", targets(-100)}}};
    Case each = mean;
    each.attributes = {{"reduction", "none"}, {"label_smoothing", 0.2}};
    return std::vector{each, mean};
  };
  return {{"vocab", {1024, 32768}, {0, 8192}, both({{"k", 16}, {"tokens", 12}})},
          {"tokens", {0, 2048}, {0, 2048}, both({{"k", 16}, {"vocab", 100}})},
          {"k", {0, 1024}, {0, 1024}, both({{"tokens", 12}, {"vocab", 100}})}};
}

double flops(const Sizes& sizes, const Attributes& /*attributes*/) {
  const auto size = [&](const char* name) { return static_cast<double>(sizes.at(name)); };
  return 2 * size("tokens") * size("k") * size("vocab");
}

}  // namespace

Op linear_cross_entropy_op(const Features& /*features*/) {
  std::vector<Attribute> attributes = loss::attributes();
  attributes.push_back(
      {"reduction", Attribute::Kind::word, always("mean"), {"none", "sum", "mean"}});
  return {
      .name = "linear_cross_entropy",
      .meaning =
          "cross_entropy of x weightᵀ: each token's, their sum, or the mean of those not ignored",
      .inputs = {{"x", {"tokens", "k"}, Role::per_row},
                 {"weight", {"vocab", "k"}, Role::per_group},
                 {"target", {"tokens"}, Role::per_row, Holds::indices}},
      .output_dimensions = {"tokens"},
      .output_holds = Holds::fp32,
      .size_rule = {.batch = std::vector<std::string>{"tokens"}},
      .find_bad_index = find_bad_target,
      .attributes = attributes,
      .points = {{"logits"},
                 {.name = "tf32", .allowed_by_default = false},
                 {.name = partial_sums_point, .allowed_by_default = false}},
      .recipes = {{"fused", {}}, {"liger", {"logits"}}},
      .formula = losses,
      .precompute = count_tokens,
      .cases = cases,
      .sweeps = sweeps(),
      .mistakes = mistakes,
      .precedents = {{"tf32", "Triton's tl.dot, and cuBLAS where PyTorch's allow_tf32 is set"}},
      .backward = {.gradients = {{"x", grad_x, mistakes},
                                 {"weight", grad_weight, mistakes, statistics()}},
                   .points = {{"unscaled"},
                              {"grad_logits"},
                              {"gradients"},
                              {.name = "probabilities", .allowed_by_default = false}},
                   .orders = {{"logits"},
                              {"logits", "unscaled"},
                              {"logits", "grad_logits"},
                              {"grad_logits"}},
                   .precedents = {{partial_sums_point,
                                   "Liger, which adds each chunk to a 16-bit grad_weight"}},
                   .smaller = {{"large_vocabulary", {{"vocab", 33001}}}}},
      .golden_cases = {{"normal", {}}, {"odd", {}}},
      .bench_sizes = {{"tokens", 1024}, {"k", 2048}, {"vocab", 32000}},
      .flops = flops,
      .adapt = adapt,
  };
}

}  // namespace ulpgate
