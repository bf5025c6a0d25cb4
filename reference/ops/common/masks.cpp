#include "reference/ops/common/masks.h"

#include <algorithm>

namespace ulpgate {
namespace {

/// The keys that are hidden, by their distance ahead of the query.
struct Hidden {
  Index nearest;
  Index farthest;
};
constexpr Index endless = Index{1} << 60U;
constexpr Hidden ahead = {1, endless};

Array mask(const Array& scores, const Slice& in, Hidden keys, double hidden = -infinity) {
  Array kept = in.has("keep") ? where(in["keep"], scores, hidden) : scores;
  if (!in.flag("causal")) {
    return kept;
  }
  Array result(scores.rows(), scores.cols());
  for (Index i = 0; i < scores.rows(); ++i) {
    const Index position = in.positions.at(static_cast<std::size_t>(i)) + causal_shift(in);
    const auto place = [&](Index distance) {
      return result.row(i).begin() + std::clamp<Index>(position + distance, 0, scores.cols());
    };
    std::ranges::copy(kept.row(i), result.row(i).begin());
    std::fill(place(keys.nearest), place(keys.farthest + 1), hidden);
  }
  return result;
}

Mistake other_mask(const std::string& name, const std::string& text, Hidden keys,
                   double hidden = -infinity) {
  const Change change = [=](const Array& /*z*/, const Slice& seen) {
    Slice in = seen;
    // The rows of a key's gradient are not those of the scores, so its formula marks theirs.
    if (seen.has("queries")) {
      const std::span<const double> queries = seen["queries"].row(0);
      in.positions.assign(queries.begin(), queries.end());
    }
    return mask(seen["scaled"], in, keys, hidden);
  };
  return {name, text, {{"masked", change}}};
}

/// `kept`, with the rows of `others` in place of those that have no key.
Array with_empty_rows(const Array& kept, const Array& others) {
  const Array largest = row_max(kept);
  Array result = kept * 1;
  for (Index i = 0; i < result.rows(); ++i) {
    if (largest[i] == -infinity) {
      std::ranges::copy(others.row(i), result.row(i).begin());
    }
  }
  return result;
}

Mistake empty_rows_scored(const std::string& name, const std::string& text, double score) {
  const Change change = [=](const Array& z, const Slice& /*seen*/) {
    return with_empty_rows(z, Array(z.rows(), z.cols(), score));
  };
  return {
      .name = name, .text = text, .changes = {{"masked", change}}, .setting = "empty_rows=ignored"};
}

std::function<void(Slice&)> with_keep(double (*change)(double)) {
  return [=](Slice& in) {
    if (in.has("keep")) {
      in.inputs["keep"] = map(in["keep"], change);
    }
  };
}

}  // namespace

Index causal_shift(const Slice& in) {
  return in.is("align", "bottom_right") ? in.sizes.at("keys") - in.sizes.at("seq") : 0;
}

Attribute empty_rows_attribute() {
  return {"empty_rows", Attribute::Kind::word, nullptr, {"zeros", "unmasked", "ignored"}};
}

std::vector<Index> ignored_empty_rows(const Slice& in) {
  std::vector<Index> rows;
  if (in.is("empty_rows", "ignored")) {
    const Index keys = in.sizes.at(in.sizes.contains("keys") ? "keys" : "seq");
    const Array largest = row_max(mask(Array(std::ssize(in.positions), keys, 0), in, ahead));
    for (Index i = 0; i < largest.size(); ++i) {
      if (largest[i] == -infinity) {
        rows.push_back(i);
      }
    }
  }
  return rows;
}

Array masked(const Array& scores, const Slice& in) {
  const Array kept = mask(scores, in, ahead);
  return in.is("empty_rows", "unmasked") ? with_empty_rows(kept, scores) : kept;
}

Array top_of(const Array& largest) {
  return map(largest, [](double top) { return top == -infinity ? 0 : top; });
}

Array total_of(const Array& sum, const Array& largest) {
  return sum + map(largest, [](double top) { return top == -infinity ? 1.0 : 0.0; });
}

std::vector<Mistake> softmax_mistakes(const Setting& setting) {
  const bool causal = std::get<bool>(setting.attributes.at("causal"));
  const Change fp32_range = rounding_to(Format::fp32);
  const Change at_least_zero = [](const Array& z, const Slice& /*seen*/) {
    return map(z, [](double top) { return std::max(top, 0.0); });
  };
  std::vector<Mistake> all = {
      {"other_mask",
       causal ? "`causal` is ignored" : "the mask is always causal",
       {},
       with_attribute("causal", !causal)},
      {"other_mask", "`keep` is ignored", {}, with_keep([](double) { return 1.0; })},
      {"inverted_mask",
       "true in `keep` means masked, as in Megatron",
       {},
       with_keep([](double flag) { return 1 - flag; })},
      {.name = "empty_rows_unmasked",
       .text = "a row with no key is treated as unmasked",
       .prepare = with_attribute("empty_rows", "unmasked"),
       .setting = "empty_rows=unmasked"},
      empty_rows_scored("empty_rows_uniform", "a row with no key weighs all keys alike", 0),
      empty_rows_scored("empty_rows_nan", "a row with no key gives NaN", not_a_number),
      other_mask("finite_mask", "masked scores are -10,000, and not minus infinity", ahead, -1e4),
      {"unstable_softmax",
       "the largest score is not subtracted before exp",
       {{"top", set_to(0)}, {"exponentials", fp32_range}}},
      {"unstable_softmax",
       "the running maximum starts at 0",
       {{"top", at_least_zero}, {"exponentials", fp32_range}}}};
  if (causal) {
    all.insert(all.end(),
               {other_mask("mask_edge", "each query sees the next key too", {2, endless}),
                other_mask("mask_edge", "no query sees its own key", {0, endless}),
                other_mask("inverted_mask", "the mask is inverted", {-endless, 0}),
                other_mask("inverted_mask", "the mask is transposed", {-endless, -1})});
  }
  if (const auto align = setting.attributes.find("align"); align != setting.attributes.end()) {
    const std::string other =
        align->second == AttributeValue("top_left") ? "bottom_right" : "top_left";
    all.push_back(
        {"other_alignment", "the mask is aligned " + other, {}, with_attribute("align", other)});
  }
  return all;
}

}  // namespace ulpgate
