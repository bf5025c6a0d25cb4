// Each token's top_k experts by softmax or sigmoid of its logits, and their scores as weights
#include <algorithm>
#include <numeric>

#include "reference/arithmetic/replay.h"
#include "reference/cases/fillers.h"
#include "reference/mistake.h"

namespace ulpgate {
namespace {

/// 1 at the expert that each token has in that place of its list.
Array chosen_in(const Slice& in, Index place) {
  return equal(column_range(in["experts"], place, 1), numbers_below(in["logits"].cols()));
}

/// From a column for each expert to one for each place in the list.
Array at_chosen(const Slice& in, const Array& values) {
  std::vector<Array> columns;
  columns.reserve(static_cast<std::size_t>(in["experts"].cols()));
  for (Index place = 0; place < in["experts"].cols(); ++place) {
    columns.push_back(row_totals(where(chosen_in(in, place), values, 0)));
  }
  return side_by_side(columns);
}

/// The other way, with zeros for the other experts.
Array by_expert(const Slice& in, const Array& values) {
  Array all = 0;
  for (Index place = 0; place < values.cols(); ++place) {
    all = all + where(chosen_in(in, place), column_range(values, place, 1), 0);
  }
  return all;
}

/// From some of the slice's logits to their scores.
std::function<Array(const Array&)> scorer(Arithmetic& a, const Slice& in) {
  if (in.is("scoring", "sigmoid")) {
    return [&a](const Array& logits) { return a.store("scores", a.sigmoid(logits)); };
  }
  const Array top = a.mark("top", row_max(in["logits"]));
  const auto powers = [&a, top](const Array& z) { return a.mark("exponentials", a.exp(z - top)); };
  const Array total = a.mark("total", a.row_sum(powers(in["logits"])));
  return [=, &a](const Array& logits) { return a.store("scores", a.div(powers(logits), total)); };
}

Array weights_of(Arithmetic& a, const Slice& in, const Array& chosen) {
  return in.flag("renormalize") ? a.div(chosen, a.mark("chosen_total", a.row_sum(chosen))) : chosen;
}

Array weights(Arithmetic& a, const Slice& in) {
  return weights_of(a, in, scorer(a, in)(at_chosen(in, in["logits"])));
}

/// The best first, and of equals the lowest.
Array best_experts(Arithmetic& /*a*/, const Slice& in) {
  const Array logits = map(in["logits"], [](double z) { return std::isnan(z) ? infinity : z; });
  Array experts(logits.rows(), in.integer("top_k"));
  std::vector<Index> order(static_cast<std::size_t>(logits.cols()));
  for (Index row = 0; row < logits.rows(); ++row) {
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(),
                             [&](Index expert) { return logits(row, expert); });
    std::copy_n(order.begin(), experts.cols(), experts.row(row).begin());
  }
  return experts;
}

/// How far a chosen expert scores below the best that is left out. They may come in any order, and
/// scores that fp32 cannot tell apart are a tie.
Array shortfall(Arithmetic& a, const Slice& in) {
  const Array logits = a.mark("ranked", in["logits"]);
  const Array times_chosen = by_expert(in, in["experts"] * 0 + 1);
  const auto scores_of = scorer(a, in);
  const Array own = scores_of(at_chosen(in, logits));
  const Array rival = scores_of(row_max(where(times_chosen, -infinity, logits)));
  const Array below = map(rival - own, [](double gap) { return gap < 0 ? 0 : gap; });
  return where(equal(at_chosen(in, times_chosen), 1), below, infinity);
}

/// Each expert's score times the gradient of that score.
Array products_of(Arithmetic& a, const Slice& in) {
  const auto scores_of = scorer(a, in);
  Array grad = in["grad_out"];
  if (in.flag("renormalize")) {
    const Array chosen = scores_of(at_chosen(in, in["logits"]));
    // As the backward pass of a softmax over the chosen logits does.
    const Array weights = a.store("output", weights_of(a, in, chosen));
    const Array along = a.mark("along", a.row_sum(a.store("products", a.mul(grad, weights))));
    grad = a.div(a.store("products", a.fp32(grad, 4), Scale::unknown) - a.fp32(along, 4),
                 a.row_sum(chosen));
    grad = a.store("output", grad, Scale::unknown);
  }
  return a.mul(by_expert(in, grad), scores_of(in["logits"]));
}

/// Renormalised products sum to zero, so a kernel may leave that sum out. The errors of the two
/// terms then do not cancel, and each gets its own.
Array grad_logits(Arithmetic& a, const Slice& in) {
  const Array scores = scorer(a, in)(in["logits"]);
  const Array products = products_of(a, in);
  if (in.is("scoring", "sigmoid")) {
    return a.mul(products, a.sub(1, scores));
  }
  const Array row_sums = a.mark("row_sums", a.row_sum(products_of(a, in)));
  return a.sub(a.fp32(products, 2), a.fp32(scores * row_sums, 3));
}

std::vector<Mistake> mistakes(const Setting& setting) {
  const bool renormalises = std::get<bool>(setting.attributes.at("renormalize"));
  const bool is_sigmoid = setting.attributes.at("scoring") == AttributeValue("sigmoid");
  const Change narrow = rounding_to(setting.storage);
  const std::string dtype(name_of(setting.storage));
  return {
      {"other_weights",
       renormalises ? "`renormalize` is ignored" : "the weights are always renormalised",
       {},
       with_attribute("renormalize", !renormalises)},
      {"other_weights",
       is_sigmoid ? "the scores are a softmax" : "the scores are sigmoids",
       {},
       with_attribute("scoring", is_sigmoid ? "softmax" : "sigmoid")},
      {"unstable_softmax",
       "the largest logit is not subtracted before exp",
       {{"top", set_to(0)}, {"exponentials", rounding_to(Format::fp32)}}},
      {"no_upcast", "the softmax's sum is held in " + dtype, {{"total", narrow}}},
      {"missing_term", "the chosen scores' sum is taken for a constant", {{"along", set_to(0)}}},
      {"missing_term", "the softmax's sum is taken for a constant", {{"row_sums", set_to(0)}}}};
}

std::vector<Mistake> ranking_mistakes(const Setting& setting) {
  const auto ranked_by = [](const std::string& text, const Change& change) {
    return Mistake{"other_ranking", text, {{"ranked", change}}};
  };
  std::vector<Mistake> all = {
      ranked_by("it chooses the lowest logits", [](const Array& z, const Slice&) { return 0 - z; }),
      ranked_by("logits are compared in bf16", rounding_to(Format::bf16))};
  const Index experts = setting.sizes.at("experts");
  for (const Index count : shortened(experts)) {
    all.push_back(ranked_by(
        "it leaves out " + the_last(experts - count, "expert"), [=](const Array& z, const Slice&) {
          return where(first_columns(Array(1, experts, 1), count), z, -infinity);
        }));
  }
  return all;
}

void derive(Sizes& sizes, const Attributes& attributes) {
  sizes["top_k"] = std::get<std::int64_t>(attributes.at("top_k"));
  sizes["experts"] = std::max(sizes.at("experts"), sizes.at("top_k"));
}

Attributes routed(std::int64_t top_k, const char* scoring, bool renormalises) {
  return {{"top_k", top_k}, {"scoring", scoring}, {"renormalize", renormalises}};
}

double few_values(const Draw& d) {
  return d.row % 8 == 0 ? 1.5 : std::floor(4 * d.uniform());
}

/// Every other token has only eight experts to choose from.
double with_masked_experts(const Draw& d) {
  return d.row % 2 == 0 && (d.col + d.row) % d.cols >= 8 ? -infinity : d.normal();
}

/// All other probabilities underflow to zero.
double one_far_ahead(const Draw& d) {
  return d.normal() + (d.col == d.row % d.cols ? 120 : 0);
}

double heavy_last(const Draw& d) {
  return d.normal() + (d.col == d.cols - 1 && d.row % 2 == 0 ? 3 : 0);
}

std::vector<Case> cases(Format /*dtype*/) {
  using enum Purpose;
  const Attributes plain = routed(4, "softmax", false);
  const Attributes qwen = routed(8, "softmax", true);
  const Attributes deepseek = routed(8, "sigmoid", true);
  return {
      {"normal", typical, {{"tokens", 96}, {"experts", 64}}, {{"logits", normal(2)}}, plain},
      {"renormalised", values, {}, {}, qwen},
      {"sigmoid", values, {}, {}, routed(6, "sigmoid", false)},
      {"sigmoid_renormalised", values, {{"experts", 256}}, {}, deepseek},
      {"ties", values, {}, {{"logits", few_values}}, qwen},
      {"near_ties", values, {}, {{"logits", normal(0.004)}}, plain},
      {"sigmoid_near_ties", values, {}, {{"logits", normal(1, 5)}}, deepseek},
      {"saturated", values, {}, {{"logits", normal(12)}}, routed(4, "sigmoid", false)},
      {"high_logits", values, {}, {{"logits", normal(2, 100)}}, plain},
      {"low_logits", values, {{"experts", 60}}, {{"logits", normal(1, -12)}}, plain},
      {"low_sigmoids", values, {{"experts", 60}}, {{"logits", normal(1, -12)}}, deepseek},
      {"one_far_ahead", values, {}, {{"logits", one_far_ahead}}, plain},
      {"masked_experts", values, {}, {{"logits", with_masked_experts}}, qwen},
      {"top_one", sizes, {{"experts", 16}}, {}, routed(1, "softmax", false)},
      {"all_experts", sizes, {{"experts", 8}}, {}, routed(8, "sigmoid", true)},
      {"large_k", sizes, {{"tokens", 24}, {"experts", 160}}, {}, routed(40, "softmax", true)},
      {"odd", sizes, {{"tokens", 33}, {"experts", 67}}, {}, routed(5, "softmax", true)},
      {"many_experts", sizes, {{"tokens", 24}, {"experts", 1031}}, {}, plain},
      {"many_tokens", sizes, {{"tokens", 65543}, {"experts", 4}}, {}, routed(2, "softmax", true)},
  };
}

std::vector<SizeSweep> sweeps() {
  const auto with = [](const Attributes& attributes) {
    return Case{.name = "", .fillers = {{"logits", heavy_last}}, .attributes = attributes};
  };
  return {{"experts",
           {512, 1024},
           {0, 1024},
           {with(routed(2, "softmax", false)), with(routed(3, "sigmoid", true))},
           "tokens",
           1 << 12}};
}

}  // namespace

Op moe_route_op(const Features& /*features*/) {
  const std::vector<std::string> dimensions = {"tokens", "top_k"};
  return {
      .name = "moe_route",
      .meaning = "the scores of each token's top_k experts, and those experts, in any order",
      .inputs = {{"logits", {"tokens", "experts"}, Role::per_row}},
      .output = "weights",
      .output_dimensions = dimensions,
      .output_holds = Holds::fp32,
      .output_may_hold = Holds::tested_dtype,
      .more_outputs = {{"experts", dimensions, Holds::int32, best_experts, ranking_mistakes,
                        shortfall}},
      .size_rule = {.text = "each token has top_k of the experts",
                    .derived = {"top_k"},
                    .derive = derive},
      .attributes = {{"top_k", Attribute::Kind::count, always(std::int64_t{2})},
                     {"scoring", Attribute::Kind::word, always("softmax"), {"softmax", "sigmoid"}},
                     {"renormalize", Attribute::Kind::flag, always(false)}},
      .points = {{.name = "scores", .allowed_by_default = false},
                 {.name = partial_sums_point, .allowed_by_default = false}},
      .recipes = {{"fused", {}}, {"eager", {"scores"}}},
      .formula = weights,
      .cases = cases,
      .sweeps = sweeps(),
      .mistakes = mistakes,
      .precedents = {{"scores", "DeepSeek's and vLLM's Python routers"}},
      .backward = {.gradients = {{"logits", grad_logits, mistakes}},
                   .points = {{"output"}, {"products"}},
                   .left_out = {"one_far_ahead", "saturated"},
                   .grad_out_holds = Holds::tested_dtype},
      .golden_cases = {{"normal", {}}, {"odd", {}}},
      .bench_sizes = {{"tokens", 16384}, {"experts", 128}},
  };
}

}  // namespace ulpgate
