#include "reference/masks.h"

namespace ulpgate {
namespace {

using Hides = bool (*)(Index ahead);

/// `is_hidden` is given a key's distance ahead of the query.
Array mask(const Array& scores, const Slice& in, Hides is_hidden, double hidden = -infinity) {
  Array kept = in.has("keep") ? where(in["keep"], scores, hidden) : scores;
  if (!in.flag("causal")) {
    return kept;
  }
  const bool ends_meet =
      in.has("align") && in.attributes.at("align") == AttributeValue("bottom_right");
  const Index shift = ends_meet ? in.sizes.at("keys") - in.sizes.at("seq") : 0;
  Array result(scores.rows(), scores.cols());
  for (Index i = 0; i < scores.rows(); ++i) {
    const Index position = in.positions[static_cast<std::size_t>(i)] + shift;
    for (Index key = 0; key < scores.cols(); ++key) {
      result(i, key) = is_hidden(key - position) ? hidden : kept(i, key);
    }
  }
  return result;
}

bool is_ahead(Index ahead) {
  return ahead > 0;
}

Mistake other_mask(const std::string& name, const std::string& text, Hides is_hidden,
                   double hidden = -infinity) {
  const Change change = [=](const Array& /*z*/, const Slice& seen) {
    return mask(seen["scaled"], seen, is_hidden, hidden);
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

Array masked(const Array& scores, const Slice& in) {
  return mask(scores, in, is_ahead);
}

Array top_of(const Array& scores) {
  return map(row_max(scores), [](double top) { return top == -infinity ? 0 : top; });
}

Array total_of(const Array& sum, const Array& scores) {
  return sum + map(row_max(scores), [](double top) { return top == -infinity ? 1.0 : 0.0; });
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
      other_mask("finite_mask", "masked scores are -10,000, and not minus infinity", is_ahead,
                 -1e4),
      {"unstable_softmax",
       "the largest score is not subtracted before exp",
       {{"top", set_to(0)}, {"exponentials", fp32_range}}},
      {"unstable_softmax",
       "the running maximum starts at 0",
       {{"top", at_least_zero}, {"exponentials", fp32_range}}}};
  if (causal) {
    all.insert(
        all.end(),
        {other_mask("mask_edge", "each query sees the next key too", [](Index d) { return d > 1; }),
         other_mask("mask_edge", "no query sees its own key", [](Index d) { return d >= 0; }),
         other_mask("inverted_mask", "the mask is inverted", [](Index d) { return d <= 0; }),
         other_mask("inverted_mask", "the mask is transposed", [](Index d) { return d < 0; })});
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
