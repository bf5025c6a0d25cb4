#include "reference/ops/common/loss.h"

namespace ulpgate::loss {

Array counted_rows(const Slice& in) {
  const auto ignored = static_cast<double>(in.integer("ignore_index"));
  return 1 - equal(in["target"], ignored);
}

Array log_total_of(Arithmetic& a, const Array& logits) {
  const Array top = a.mark("top", row_max(logits));
  const Array total = a.row_sum(a.mark("exponentials", a.exp(a.fp32(logits, 1) - top)));
  // Shards' and blocks' sums are rescaled when they are joined.
  return a.mark("log_total", a.fp32(top + a.log(a.fp32(total, 8)), 2));
}

Array of_rows(Arithmetic& a, const Slice& in, const Array& logits, const Array& log_total) {
  const double smoothing = in.number("label_smoothing");
  const Array one_hot = equal(in["target"], numbers_below(logits.cols()));
  const Array chosen = row_max(where(one_hot, logits, -infinity));
  Array loss = a.sub(log_total, a.fp32(chosen, 2));
  if (smoothing > 0) {
    // Some kernels sum the logits, and some the log-probabilities. It has the errors of both.
    const Array of_logits = a.fp32(a.row_mean(logits), 3) - Arithmetic().row_mean(logits);
    const Array spread = a.mark("spread", a.row_mean(log_total - logits) + of_logits);
    loss = a.fp32(loss * (1 - smoothing) + a.fp32(spread * smoothing, 3), 4);
  }
  return where(a.mark("counted", counted_rows(in)), loss, 0);
}

Array slopes(Arithmetic& a, const Slice& in, const Array& logits, const Array& log_total,
             const Array& classes) {
  const double smoothing = in.number("label_smoothing");
  const Array probabilities = a.store("probabilities", a.exp(a.fp32(logits, 1) - log_total));
  const Array uniform = a.mark("uniform", smoothing / static_cast<double>(in.sizes.at("vocab")));
  const Array wanted = a.fp32(equal(in["target"], classes) * (1 - smoothing) + uniform, 4);
  return a.sub(probabilities, wanted);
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

std::vector<Attribute> attributes() {
  return {{"ignore_index", Attribute::Kind::integer, always(std::int64_t{-100})},
          {"label_smoothing", Attribute::Kind::share, always(0.0)}};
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

Index target_of(Index row, Index vocab) {
  const auto any =
      static_cast<Index>(random_bits(0, static_cast<std::uint64_t>(row)) >> 1U) % vocab;
  const Index edge = row % 8 == 1 ? 0 : vocab - 1;
  return row % 4 == 1 ? edge : any;
}

Filler targets(std::optional<Index> ignored) {
  return [=](const Draw& d) {
    const Index vocab = d.sizes->at("vocab");
    return static_cast<double>(ignored && d.col % 3 == 2 ? *ignored : target_of(d.col, vocab));
  };
}

}  // namespace ulpgate::loss
