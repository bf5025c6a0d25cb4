#include "reference/masks.h"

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

std::function<void(Slice&)> with_keep(double (*change)(double)) {
  return [=](Slice& in) {
    if (in.has("keep")) {
      in.inputs["keep"] = map(in["keep"], change);
    }
  };
}

}  // namespace

Index causal_shift(const Slice& in) {
  const bool ends_meet =
      in.has("align") && in.attributes.at("align") == AttributeValue("bottom_right");
  return ends_meet ? in.sizes.at("keys") - in.sizes.at("seq") : 0;
}

Array masked(const Array& scores, const Slice& in) {
  return mask(scores, in, ahead);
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
