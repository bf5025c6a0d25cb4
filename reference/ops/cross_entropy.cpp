// out = log(sum(exp(logits))) - (1 - smoothing) · logits[target] - smoothing · mean(logits)
#include "reference/arithmetic/replay.h"
#include "reference/cases/fillers.h"
#include "reference/ops/common/loss.h"

namespace ulpgate {
namespace {

using loss::target_of;
using loss::targets;

Array cross_entropy(Arithmetic& a, const Slice& in) {
  return loss::of_rows(a, in, in["logits"], loss::log_total_of(a, in["logits"]));
}

Array grad_logits(Arithmetic& a, const Slice& in) {
  const Array& logits = in["logits"];
  const Array log_total = loss::log_total_of(a, logits);
  const Array unscaled =
      a.store("unscaled", loss::slopes(a, in, logits, log_total, numbers_below(logits.cols())));
  return where(a.mark("counted", loss::counted_rows(in)), a.mul(unscaled, in["grad_out"]), 0);
}

/// The target's probability is near 1, so the loss and its gradient are small differences.
double confident(const Draw& d) {
  return d.normal() + (d.col == target_of(d.row, d.cols) ? 9 + static_cast<double>(d.row % 6) : 0);
}

/// The end of a padded vocabulary, and now and then its start, is masked.
double with_minus_infinity(const Draw& d) {
  const bool is_masked = 8 * d.col > 7 * d.cols || (d.row % 2 == 0 && 2 * d.col < d.cols);
  return is_masked && d.col != target_of(d.row, d.cols) ? -infinity : d.normal();
}

/// The rows that are ignored hold far larger logits than the others.
double large_where_ignored(const Draw& d) {
  return d.normal() * (d.row % 3 == 2 ? 8000 : 2);
}

/// Shards whose largest logits lie far apart.
double sloped(const Draw& d) {
  return d.normal() + (d.row % 2 == 0 ? 12 : -12) * d.ascending();
}

std::vector<Case> cases(Format /*dtype*/) {
  using enum Purpose;
  const Attributes smoothed = {{"label_smoothing", 0.1}};
  const auto sharded = [](std::int64_t shards, double smoothing) {
    return Attributes{{"shards", shards}, {"label_smoothing", smoothing}};
  };
  const Filler some_ignored = targets(-100);
  return {
      {"normal",
       typical,
       {{"rows", 32}, {"vocab", 1000}},
       {{"logits", normal(2)}, {"target", targets()}}},
      {"smoothed", typical, {}, {{"logits", normal(2, 1)}, {"target", some_ignored}}, smoothed},
      {"ignored", values, {}, {{"target", some_ignored}}},
      {"ignored_class", values, {}, {{"target", targets(0)}}, {{"ignore_index", std::int64_t{0}}}},
      {"other_ignore_index",
       values,
       {},
       {{"target", targets(-1)}},
       {{"ignore_index", std::int64_t{-1}}, {"label_smoothing", 0.3}}},
      {"confident", values, {}, {{"logits", confident}}},
      {"peaked", values, {}, {{"logits", normal(40)}}},
      {"high_logits", values, {}, {{"logits", normal(2, 128)}}, smoothed},
      {"low_logits", values, {}, {{"logits", normal(2, -300)}}},
      {"minus_infinity", values, {}, {{"logits", with_minus_infinity}}},
      {"constant", values, {}, {{"logits", constant_rows}}, smoothed},
      {"sloped", values, {{"rows", 8}, {"vocab", 4099}}, {{"logits", sloped}}},
      {"two_classes", sizes, {{"rows", 257}, {"vocab", 2}}, {}, smoothed},
      {"odd", sizes, {{"rows", 33}, {"vocab", 67}}, {{"target", some_ignored}}, smoothed},
      {"large_vocabulary", sizes, {{"rows", 3}, {"vocab", 66001}}, {}, smoothed},
      {"many_rows", sizes, {{"rows", 65543}, {"vocab", 3}}},
      {"long_minus_infinity",
       sizes,
       {{"rows", 6}, {"vocab", 66001}},
       {{"logits", with_minus_infinity}}},
      {"large_ignored",
       values,
       {},
       {{"logits", large_where_ignored}, {"target", some_ignored}},
       smoothed},
      {"shards", typical, {}, {{"target", some_ignored}}, sharded(4, 0), {"shards"}},
      {"smoothed_shards", typical, {}, {{"logits", sloped}}, sharded(8, 0.1), {"shards"}},
      {"uneven_shards",
       sizes,
       {{"vocab", 67}},
       {{"logits", with_minus_infinity}},
       sharded(3, 0),
       {"shards"}},
  };
}

/// The first or the last class has a large share of the sum. Some rows would overflow exp.
double heavy_ends(const Draw& d) {
  const bool is_heavy = d.col == (d.row % 2 == 0 ? d.cols - 1 : 0);
  return (is_heavy ? 5 : 2 * d.normal()) + (d.row % 4 == 1 ? 96 : 0);
}

std::vector<SizeSweep> sweeps() {
  const Case plain = {.name = "", .fillers = {{"logits", heavy_ends}, {"target", targets(-100)}}};
  const Case smoothed = {
      .name = "",
      .fillers = {{"logits", heavy_ends}, {"target", targets(1)}},
      .attributes = {{"label_smoothing", 0.2}, {"ignore_index", std::int64_t{1}}}};
  Case sharded = smoothed;
  sharded.name = "shards_";
  sharded.attributes["shards"] = std::int64_t{2};
  sharded.features = {"shards"};
  return {{"vocab", {8192, 65536}, {8192, 65536}, {plain, smoothed}, "rows", 1 << 15},
          {"vocab", {0, 16384}, {0, 16384}, {sharded}, "rows", 1 << 14}};
}

}  // namespace

Op cross_entropy_op(const Features& features) {
  Op op = {
      .name = "cross_entropy",
      .meaning = "each row's loss, as PyTorch's with no reduction; 0 for an ignored row",
      .offers = {"shards"},
      .inputs = {{"logits", {"rows", "vocab"}, Role::per_row},
                 {"target", {"rows"}, Role::per_row, Holds::indices}},
      .output_dimensions = {"rows"},
      .output_holds = Holds::fp32,
      .find_bad_index = loss::find_bad_target,
      .attributes = loss::attributes(),
      .points = {{.name = partial_sums_point, .allowed_by_default = false}},
      .recipes = {},
      .formula = cross_entropy,
      .cases = cases,
      .sweeps = sweeps(),
      .mistakes = loss::mistakes,
      // A rounded probability near 1 loses all of the target's gradient.
      .backward = {.gradients = {{"logits", grad_logits, loss::mistakes}},
                   .points = {{"unscaled"},
                              {.name = "probabilities", .allowed_by_default = false}}},
      .golden_cases = {{"normal", {}}, {"smoothed", {}}, {"odd", {}}, {"smoothed_shards", {}}},
      .bench_sizes = {{"rows", 1024}, {"vocab", 32000}},
  };
  if (features.contains("shards")) {
    op.attributes.push_back({"shards", Attribute::Kind::count, always(std::int64_t{1})});
  }
  return op;
}

}  // namespace ulpgate
