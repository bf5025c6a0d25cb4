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

Array hide(const Array& scores, const Slice& in, Hidden keys, double hidden) {
  return elementwise(functions::HideKeys{keys.nearest, keys.farthest, hidden}, scores,
                     query_positions(in), key_positions(in, scores.cols()));
}

Array within_window(Array scores, const Slice& in, double hidden) {
  const auto [left, right] = in.pair("window");
  if (left >= 0) {
    const double nearest_behind =
        static_cast<double>(left) + (in.is("window_start", "exclusive") ? 0 : 1);
    scores = hide(scores, in, {-infinity, -nearest_behind}, hidden);
  }
  return right < 0 ? scores : hide(scores, in, {static_cast<double>(right) + 1, infinity}, hidden);
}

Array mask(Array scores, const Slice& in, Hidden keys, double hidden = -infinity) {
  if (in.sizes.contains("keys") && in.sizes.at("keys") == 0) {
    return {scores.rows(), scores.cols(), hidden};
  }
  if (in.has("keep")) {
    scores = where(at_scored_keys(in, "keep"), scores, hidden);
  }
  if (in.has("window")) {
    scores = within_window(scores, in, hidden);
  }
  return in.flag("causal") ? hide(scores, in, keys, hidden) : scores;
}

Mistake other_mask(const std::string& name, const std::string& text, Hidden keys,
                   double hidden = -infinity) {
  const Change change = [=](const Array& /*z*/, const Slice& seen) {
    return mask(seen["scaled"], seen, keys, hidden);
  };
  return {name, text, {{"masked", change}}};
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

void add_window_mistakes(IntegerPair window, std::vector<Mistake>& all) {
  const auto [left, right] = window;
  const auto add = [&](const char* name, const char* text, IntegerPair other) {
    all.push_back({name, text, {}, with_attribute("window", other)});
  };
  add("other_mask", "`window` is ignored", {-1, -1});
  add("other_mask", "the window's ends are swapped", {right, left});
  if (left >= 0) {
    all.push_back(following("window_start", "the window's first key is left out", "window_start",
                            "exclusive"));
    add("mask_edge", "the window starts a key too early", {left + 1, right});
  }
  if (right >= 0) {
    add("other_mask", "the window's right end is ignored", {left, -1});
    add("mask_edge", "the window ends a key too late", {left, right + 1});
  }
  if (right > 0) {
    add("mask_edge", "the window ends a key too early", {left, right - 1});
  }
}

}  // namespace

Index causal_shift(const Slice& in) {
  return in.is("align", "bottom_right") ? in.sizes.at("keys") - in.sizes.at("seq") : 0;
}

Index key_count(const Sizes& sizes) {
  return sizes.at(sizes.contains("keys") ? "keys" : "seq");
}

Array query_positions(const Slice& in) {
  return (in.has("queries") ? in["queries"] : transposed(as_row(in.positions))) +
         static_cast<double>(causal_shift(in));
}

Array key_positions(const Slice& in, Index count) {
  return has_chosen_keys(in) ? in["chosen_keys"] : numbers_below(count);
}

Array at_scored_keys(const Slice& in, const std::string& input) {
  return has_chosen_keys(in) ? columns_at(in[input], in["chosen_keys"]) : in[input];
}

Attribute empty_rows_attribute() {
  return {"empty_rows", Attribute::Kind::word, nullptr, {"zeros", "unmasked", "ignored"}};
}

Array empty_rows(Slice in, Index rows) {
  in.inputs.erase("chosen_keys");
  // Without a window, a causal query that sees any key sees the first.
  Index keys = in.has("window") ? std::max<Index>(key_count(in.sizes), 1) : 1;
  keys = in.has("keep") ? in["keep"].cols() : keys;
  const Array scores = in.has("bias") ? in["bias"] : Array(rows, keys, 0);
  return equal(row_max(mask(scores, in, ahead)), -infinity);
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
    all.push_back({.name = "other_alignment",
                   .text = "the mask is aligned " + other,
                   .prepare = with_attribute("align", other)});
  }
  if (setting.attributes.contains("window")) {
    add_window_mistakes(std::get<IntegerPair>(setting.attributes.at("window")), all);
  }
  return all;
}

}  // namespace ulpgate
