#include "reference/ops/common/masks.h"

#include <algorithm>

#include "reference/backend/elementwise.h"

namespace ulpgate {
namespace {

/// The keys that are hidden, by their distance ahead of the query.
struct Hidden {
  double nearest;
  double farthest;
};
constexpr Hidden ahead = {1, infinity};

bool has_chosen_keys(const Slice& in) {
  return in.has("chosen_keys") && in["chosen_keys"].size() > 0;
}

Array mask(const Array& scores, const Slice& in, Hidden keys, double hidden = -infinity) {
  Array kept = scores;
  if (in.has("keep")) {
    kept = where(has_chosen_keys(in) ? columns_at(in["keep"], in["chosen_keys"]) : in["keep"],
                 scores, hidden);
  }
  if (!in.flag("causal")) {
    return kept;
  }
  const auto shift = static_cast<double>(causal_shift(in));
  return elementwise(
      functions::HideKeys{keys.nearest + shift, keys.farthest + shift, hidden}, kept,
      in.has("queries") ? in["queries"] : transposed(as_row(in.positions)),
      has_chosen_keys(in) ? view_of(in["chosen_keys"]) : places_in(1, scores.cols()));
}

Mistake other_mask(const std::string& name, const std::string& text, Hidden keys,
                   double hidden = -infinity) {
  const Change change = [=](const Array& /*z*/, const Slice& seen) {
    return mask(seen["scaled"], seen, keys, hidden);
  };
  return {name, text, {{"masked", change}}};
}

/// 1 for each of `rows` queries whose keys are all hidden.
Array empty_rows(Slice in, Index rows) {
  in.inputs.erase("chosen_keys");
  // A causal query that sees any key sees the first.
  const Array zeros(rows, in.has("keep") ? in["keep"].cols() : 1, 0);
  return equal(row_max(mask(zeros, in, ahead)), -infinity);
}

/// `kept`, with `others` in the rows that have no key.
Array with_empty_rows(const Array& kept, const Slice& in, const Array& others) {
  return where(has_chosen_keys(in) ? empty_rows(in, kept.rows()) : equal(row_max(kept), -infinity),
               others, kept);
}

Mistake empty_rows_scored(const std::string& name, const std::string& text, double score) {
  const Change change = [=](const Array& z, const Slice& seen) {
    return seen.is("empty_rows", "unmasked") ? z : with_empty_rows(z, seen, score);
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
    const Array is_empty = empty_rows(in, std::ssize(in.positions)).on_host();
    for (Index i = 0; i < is_empty.size(); ++i) {
      if (is_empty[i] != 0) {
        rows.push_back(i);
      }
    }
  }
  return rows;
}

Array masked(const Array& scores, const Slice& in) {
  const Array kept = mask(scores, in, ahead);
  return in.is("empty_rows", "unmasked") ? with_empty_rows(kept, in, scores) : kept;
}

Array top_of(const Array& largest) {
  return where(equal(largest, -infinity), 0, largest);
}

Array total_of(const Array& sum, const Array& largest) {
  return sum + equal(largest, -infinity);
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
               {other_mask("mask_edge", "each query sees the next key too", {2, infinity}),
                other_mask("mask_edge", "no query sees its own key", {0, infinity}),
                other_mask("inverted_mask", "the mask is inverted", {-infinity, 0}),
                other_mask("inverted_mask", "the mask is transposed", {-infinity, -1})});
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
