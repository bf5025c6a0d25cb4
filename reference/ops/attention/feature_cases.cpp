// The typical case of any of attention's features together, and the suite that is made from those.
#include <algorithm>

#include "reference/cases/fillers.h"
#include "reference/ops/attention/parts.h"

namespace ulpgate::attention {
namespace {

using enum Purpose;

/// From 2^-1 to 2^-8 as usual, but not in the order that a kernel could compute for itself.
double slopes(const Draw& d) {
  return std::ldexp(0.6 + 0.4 * d.uniform(), -1 - static_cast<int>(d.col * 3 % 8));
}

/// What `more` has takes the place of what `each` has.
void overlay(Case& each, Case more) {
  more.sizes.merge(each.sizes);
  more.fillers.merge(each.fillers);
  more.attributes.merge(each.attributes);
  each = std::move(more);
}

/// What a feature adds to a typical case. The later ones in the op's list come on top.
Case part_for(const std::string& feature) {
  const Attributes bottom_right = {{"align", "bottom_right"}};
  const std::map<std::string, Case> parts = {
      {"gqa", {"", values, {{"heads", 4}, {"kv_heads", 2}}}},
      {"mask", {"", values, {}, {{"keep", ragged_mask}}}},
      {"cross_length", {"", values, {{"keys", 109}, {"key_tokens", 200}}, {}, bottom_right}},
      {"window", {"", values, {}, {}, {{"window", IntegerPair{20, 7}}}}},
      // Large enough to feel a model's own cap.
      {"softcap", {"", values, {}, {{"q", normal(4)}, {"k", normal(2)}}, {{"softcap", 6.0}}}},
      {"bias", {"", values, {}, {{"bias", normal(2)}}}},
      {"alibi", {"", values, {}, {{"alibi_slopes", slopes}}}},
      {"sinks", {"", values, {}, {{"sinks", normal(1.5, 3)}}}},
      {"lse", {}},
      {"value_dim", {"", values, {{"value_dim", 24}}}},
      {"varlen",
       {"", values, {{"batch", 4}, {"tokens", 109}}, packed({37, 1, 5, 66}, {37, 1, 5, 66})}},
      {"paged",
       {"",
        values,
        {{"batch", 4}, {"seq", 5}, {"pages", 29}, {"page_size", 16}, {"max_pages", 6}},
        cached({43, 96, 17, 70}),
        bottom_right}}};
  return parts.at(feature);
}

/// The typical case of its features, with these changes.
Case varied(Case changes) {
  Case each = case_with(changes.features);
  overlay(each, std::move(changes));
  if (each.features.contains("varlen") && !each.features.contains("cross_length")) {
    each.sizes["key_tokens"] = each.sizes.at("tokens");
  }
  return each;
}

/// The typical case, and those in which kernels take other paths: with few queries as in decoding,
/// and with no causal mask and more queries than keys.
void add_paths(const Features& features, std::vector<Case>& all) {
  const std::string name = name_of(features);
  all.push_back(case_with(features));
  all.push_back(varied(
      {name + "_short", sizes, {{"seq", 3}, {"keys", 600}, {"tokens", 9}}, {}, {}, features}));
  all.push_back(varied({name + "_uncausal",
                        values,
                        {{"keys", 37}, {"key_tokens", 60}},
                        {},
                        {{"causal", false}},
                        features}));
}

/// Each of the features here alone, with each other one, and as a decoder has it.
std::vector<Case> combined_cases() {
  const std::vector<std::string> names = offers();
  const Sizes longer = {{"batch", 1}, {"heads", 1}, {"seq", 600}, {"dim", 16}};
  std::vector<Case> all;
  for (auto feature = std::ranges::find(names, "window"); feature != names.end(); ++feature) {
    for (const std::string& earlier : std::span(names.begin(), feature + 1)) {
      const Features pair = {earlier, *feature};
      if (std::ranges::count(clashes(), pair) == 0 && pair != Features{"cross_length", "paged"}) {
        add_paths(pair, all);
      }
    }
    if (*feature != "varlen" && *feature != "paged") {
      add_paths({"gqa", "cross_length", *feature}, all);
      all.push_back(varied({*feature + "_long_causal", sizes, longer, {}, {}, {*feature}}));
    }
  }
  return all;
}

/// The same case on packed sequences, or on a cache: one of its own lengths, and a shorter one.
Case laid_out(Case each, const std::string& layout) {
  const Index seq = each.sizes.at("seq");
  const Index keys = each.features.contains("cross_length") ? each.sizes.at("keys") : seq;
  const Lengths of_queries = {seq / 3 + 1, seq};
  const Lengths of_keys = {keys / 3 + 1, keys};
  const Index max_pages = (keys + 15) / 16;
  each.name = layout + "+" + each.name;
  each.features.insert(layout);
  Case laid = {.name = each.name,
               .purpose = each.purpose,
               .sizes = {{"batch", 2}},
               .features = each.features};
  if (layout == "paged") {
    laid.features.erase("cross_length");
    laid.sizes.insert({{"page_size", 16}, {"max_pages", max_pages}, {"pages", 2 * max_pages + 3}});
    laid.fillers = cached(of_keys);
    laid.attributes["align"] = "bottom_right";
  } else {
    laid.sizes.insert({{"tokens", total_of(of_queries)}, {"key_tokens", total_of(of_keys)}});
    laid.fillers = packed(of_queries, of_keys);
  }
  overlay(each, std::move(laid));
  return each;
}

}  // namespace

Case case_with(const Features& features) {
  // With a mean in v, a key that is dropped or added changes the whole row.
  Case each = {"",
               typical,
               {{"batch", 2}, {"seq", 70}, {"dim", 32}},
               {{"v", normal(1, 1)}},
               {{"causal", true}}};
  for (const std::string& feature : offers()) {
    if (features.contains(feature)) {
      overlay(each, part_for(feature));
    }
  }
  if (!features.contains("cross_length") && features.contains("varlen")) {
    each.sizes["key_tokens"] = each.sizes.at("tokens");
  } else if (features.contains("varlen") && !features.contains("paged")) {
    each.fillers["cu_seqlens_k"] = offsets({37, 80, 12, 71}, "key_tokens");
  }
  each.name = name_of(features);
  each.purpose = typical;
  each.features = features;
  return each;
}

std::vector<Case> feature_cases() {
  std::vector<Case> all = combined_cases();
  for (const Case& edge : edge_cases()) {
    const Case each = all.emplace_back(varied(edge));
    // A kernel may take nothing but such sequences, and must meet these edges too.
    const auto has = [&](const char* feature) { return each.features.contains(feature); };
    if (!has("varlen") && !has("paged") && !has("bias") && each.sizes.at("seq") <= 300) {
      all.insert(all.end(), {laid_out(each, "varlen"), laid_out(each, "paged")});
    }
  }
  return all;
}

std::vector<SizeSweep> feature_sweeps() {
  const auto of = [](const std::string& feature, Sizes narrower) {
    narrower.insert({{"heads", 1}, {"dim", 16}});
    Case causal = case_with({feature});
    overlay(causal, {.name = feature + "_", .sizes = narrower, .features = {feature}});
    Case full = causal;
    full.attributes["causal"] = false;
    return std::vector{causal, full};
  };
  return {{"seq", {0, 512}, {0, 256}, of("window", {{"batch", 1}})},
          {"value_dim", {0, 512}, {0, 256}, of("value_dim", {{"seq", 21}})},
          {"tokens", {0, 2048}, {0, 512}, of("varlen", {})},
          {"dim", {0, 256}, {0, 256}, of("varlen", {})},
          {"max_pages", {0, 256}, {}, of("paged", {{"seq", 1}, {"pages", 1100}})},
          {"dim", {0, 256}, {}, of("paged", {})}};
}

}  // namespace ulpgate::attention
