// out = log(sum(exp(logits))) - (1 - smoothing) · logits[target] - smoothing · mean(logits)
#include "reference/arithmetic/replay.h"
#include "reference/cases/fillers.h"
#include "reference/mistake.h"

namespace ulpgate {
namespace {

/// 1 for each row that is not ignored.
Array counted_rows(const Slice& in) {
  const auto ignored = static_cast<double>(in.integer("ignore_index"));
  return 1 - equal(in["target"], ignored);
}

Array one_hot(const Slice& in) {
  return equal(in["target"], numbers_below(in["logits"].cols()));
}

Array log_total_of(Arithmetic& a, const Array& logits) {
  const Array top = a.mark("top", row_max(logits));
  const Array total = a.row_sum(a.mark("exponentials", a.exp(a.fp32(logits, 1) - top)));
  // Shards' and blocks' sums are rescaled when they are joined.
  return a.mark("log_total", a.fp32(top + a.log(a.fp32(total, 8)), 2));
}

Array cross_entropy(Arithmetic& a, const Slice& in) {
  const Array& logits = in["logits"];
  const double smoothing = in.number("label_smoothing");
  const Array log_total = log_total_of(a, logits);
  const Array chosen = row_max(where(one_hot(in), logits, -infinity));
  Array loss = a.sub(log_total, a.fp32(chosen, 2));
  if (smoothing > 0) {
    // Some kernels sum the logits, and some the log-probabilities. It has the errors of both.
    const Array of_logits = a.fp32(a.row_mean(logits), 3) - Arithmetic().row_mean(logits);
    const Array spread = a.mark("spread", a.row_mean(log_total - logits) + of_logits);
    loss = a.fp32(loss * (1 - smoothing) + a.fp32(spread * smoothing, 3), 4);
  }
  return where(a.mark("counted", counted_rows(in)), loss, 0);
}

Array grad_logits(Arithmetic& a, const Slice& in) {
  const Array& logits = in["logits"];
  const double smoothing = in.number("label_smoothing");
  const Array log_total = log_total_of(a, logits);
  const Array probabilities = a.store("probabilities", a.exp(a.fp32(logits, 1) - log_total));
  const Array uniform = a.mark("uniform", smoothing / static_cast<double>(logits.cols()));
  const Array wanted = a.fp32(one_hot(in) * (1 - smoothing) + uniform, 4);
  const Array unscaled = a.store("unscaled", a.sub(probabilities, wanted));
  return where(a.mark("counted", counted_rows(in)), a.mul(unscaled, in["grad_out"]), 0);
}

std::string find_bad_target(const Slice& in) {
  const auto vocab = static_cast<double>(in.sizes.at("vocab"));
  const Array counted = counted_rows(in);
  for (Index row = 0; row < counted.size(); ++row) {
    if (const double target = in["target"][row];
        counted[row] != 0 && (target < 0 || target >= vocab)) {
      return "target[" + std::to_string(row) + "] is neither ignore_index nor a class below " +
             std::to_string(in.sizes.at("vocab"));
    }
  }
  return "";
}

std::vector<Mistake> mistakes(const Setting& setting) {
  const Index vocab = setting.sizes.at("vocab");
  const double smoothing = std::get<double>(setting.attributes.at("label_smoothing"));
  const std::string dtype(name_of(setting.storage));
  const Change narrow = rounding_to(setting.storage);
  const auto over = [=](Index classes) {
    const auto count = static_cast<double>(classes);
    return with_attribute("label_smoothing", smoothing * count / (count - 1));
  };
  std::vector<Mistake> all = {
      {"other_smoothing",
       "`label_smoothing` is ignored",
       {},
       with_attribute("label_smoothing", 0.0)},
      {"other_smoothing", "the smoothing is spread over the other classes alone", {}, over(vocab)},
      {"missing_term",
       "the smoothing's share of each class is left out",
       {{"spread", set_to(0)}, {"uniform", set_to(0)}}},
      {"not_ignored",
       "only negative targets are ignored",
       {{"counted",
         [](const Array&, const Slice& seen) {
           return map(seen["target"], [](double target) { return target < 0 ? 0.0 : 1.0; });
         }}}},
      {"unstable_softmax",
       "the largest logit is not subtracted before exp",
       {{"top", set_to(0)}, {"exponentials", rounding_to(Format::fp32)}}},
      {"no_upcast", "the log-sum-exp is held in " + dtype, {{"log_total", narrow}}},
      {"no_upcast", "the exponentials are held in " + dtype, {{"exponentials", narrow}}}};
  if (const auto shards = setting.attributes.find("shards"); shards != setting.attributes.end()) {
    const auto count = std::get<std::int64_t>(shards->second);
    const Index width = (vocab + count - 1) / count;
    const double ratio = static_cast<double>(vocab) / static_cast<double>(width);
    const Change local_mean = [=](const Array& /*z*/, const Slice& seen) {
      return Arithmetic().row_mean(first_columns(seen["log_total"] - seen["logits"], width)) *
             ratio;
    };
    const Change local_share = [=](const Array& z, const Slice& /*seen*/) { return z * ratio; };
    all.push_back({"local_vocabulary",
                   "the smoothing is over one shard's vocabulary",
                   {{"spread", local_mean}, {"uniform", local_share}}});
  }
  for (const Index count : shortened(vocab)) {
    all.push_back({"short_sum",
                   "the sum leaves out " + the_last(vocab - count, "logit"),
                   {{"exponentials",
                     [=](const Array& z, const Slice&) { return first_columns(z, count); }}}});
  }
  return all;
}

/// A function of the row alone, so that logits can know it. The first and last classes come up
/// often.
Index target_of(Index row, Index vocab) {
  const auto any =
      static_cast<Index>(random_bits(0, static_cast<std::uint64_t>(row)) >> 1U) % vocab;
  const Index edge = row % 8 == 1 ? 0 : vocab - 1;
  return row % 4 == 1 ? edge : any;
}

/// Every third row has `ignored`, if there is one.
Filler targets(std::optional<Index> ignored = {}) {
  return [=](const Draw& d) {
    const Index vocab = d.sizes->at("vocab");
    return static_cast<double>(ignored && d.col % 3 == 2 ? *ignored : target_of(d.col, vocab));
  };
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
      .find_bad_index = find_bad_target,
      .attributes = {{"ignore_index", Attribute::Kind::integer, always(std::int64_t{-100})},
                     {"label_smoothing", Attribute::Kind::share, always(0.0)}},
      .points = {{.name = partial_sums_point, .allowed_by_default = false}},
      .recipes = {},
      .formula = cross_entropy,
      .cases = cases,
      .sweeps = sweeps(),
      .mistakes = mistakes,
      // A rounded probability near 1 loses all of the target's gradient.
      .backward = {.gradients = {{"logits", grad_logits, mistakes}},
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
