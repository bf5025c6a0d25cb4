// Known ways of getting attention wrong. Those of its masks are in common/masks.cpp.
#include <algorithm>
#include <numbers>

#include "reference/ops/attention/parts.h"
#include "reference/ops/common/masks.h"

namespace ulpgate::attention {
namespace {

using std::numbers::ln2;

/// The keys and values cut to `count`, or padded to it with zeros.
std::function<void(Slice&)> with_keys(Index count) {
  return [=](Slice& in) {
    for (const char* name : {"k", "v"}) {
      Array cut(count, in[name].cols(), 0);
      std::copy_n(in[name].data(), std::min(cut.size(), in[name].size()), cut.data());
      in.inputs[name] = cut;
    }
    in.inputs.erase("keep");
  };
}

/// Each block of weights stays relative to the largest score up to its own end.
Change never_rescaled(Index block) {
  return [=](const Array& /*z*/, const Slice& seen) {
    const Array& scores = seen["masked"];
    Array weights(scores.rows(), scores.cols());
    for (Index i = 0; i < scores.rows(); ++i) {
      double top = -infinity;
      for (Index first = 0; first < scores.cols(); first += block) {
        const Index end = std::min(first + block, scores.cols());
        top = std::max(top, *std::max_element(&scores.row(i)[first], scores.row(i).data() + end));
        for (Index key = first; key < end; ++key) {
          weights(i, key) = std::exp(scores(i, key) - top);
        }
      }
    }
    return weights;
  };
}

void add_rescaling_mistakes(Index keys, std::vector<Mistake>& all) {
  for (Index block = 16; block <= 128 && block < keys; block *= 2) {
    const std::string when = " is not rescaled when the running maximum rises, in blocks of " +
                             std::to_string(block) + " keys";
    all.push_back({"no_rescale", "the output" + when, {{"weights", never_rescaled(block)}}});
    all.push_back({"no_rescale", "the denominator" + when, {{"summands", never_rescaled(block)}}});
  }
}

/// It sees only the keys of whole tiles, or all but the last if a tile is 1.
Change without_tail(Index tile) {
  return [=](const Array& z, const Slice& seen) {
    const Index keys = key_count(seen.sizes);
    const auto end = static_cast<double>(tile == 1 ? keys - 1 : keys / tile * tile);
    const auto is_seen = [=](double key) { return key < end ? 1.0 : 0.0; };
    return where(map(key_positions(seen, z.cols()), is_seen), z, -infinity);
  };
}

void add_length_mistakes(const Setting& setting, std::vector<Mistake>& all) {
  const Features& features = setting.features;
  if (features.contains("varlen") || features.contains("paged") || features.contains("bias")) {
    all.push_back(
        {"short_sum", "it leaves out each sequence's last key", {{"masked", without_tail(1)}}});
    for (const Index tile : {16, 32, 64, 128}) {
      all.push_back({"short_sum",
                     "it leaves out the keys past the last whole " + std::to_string(tile),
                     {{"masked", without_tail(tile)}}});
    }
    add_rescaling_mistakes(std::numeric_limits<Index>::max(), all);
    return;
  }
  const Index keys = key_count(setting.sizes);
  for (const Index count : shortened(keys)) {
    all.push_back(
        {"short_sum", "it leaves out " + the_last(keys - count, "key"), {}, with_keys(count)});
  }
  for (const Index count : padded(keys)) {
    all.push_back(
        {"unmasked_padding",
         "the keys are padded to " + std::to_string(count) + " with zeros, and not masked",
         {},
         with_keys(count)});
  }
  add_rescaling_mistakes(keys, all);
}

std::function<void(Slice&)> scaling(const std::string& input, double factor) {
  return with_input(input, [=](const Array& z) { return z * factor; });
}

void add_softcap_mistakes(double cap, double scale, std::vector<Mistake>& all) {
  const Change clamped = [=](const Array& /*z*/, const Slice& seen) {
    return map(seen["over_cap"], [=](double z) { return cap * std::clamp(z, -1.0, 1.0); });
  };
  const Change overflowing = [](const Array& z, const Slice& seen) {
    return where(equal(rounding_to(Format::fp32)(exp(2 * seen["over_cap"]), seen), infinity),
                 not_a_number, z);
  };
  const Change lowered = [=](const Array& z, const Slice& /*seen*/) {
    return where(equal(z, -infinity), -cap, z);
  };
  const auto capping = [](const char* text, double other) {
    return Mistake{"other_cap", text, {}, with_attribute("softcap", other)};
  };
  all.insert(
      all.end(),
      {capping("`softcap` is ignored", 0),
       capping("the scores are capped before they are scaled", cap * scale),
       capping("the scores are capped after the factor log2(e)", cap * ln2),
       {"other_cap", "the scores are clamped, with no tanh", {{"capped", clamped}}},
       {"finite_mask", "the mask comes before the cap, which lifts it", {{"masked", lowered}}},
       {"exp_overflow",
        "tanh is a quotient of exponentials, which overflow",
        {{"capped", overflowing}}},
       {"missing_term", "the gradient leaves out the cap's slope", {{"cap_slope", set_to(1)}}}});
}

void add_bias_mistakes(const std::string& input, double scale, std::vector<Mistake>& all) {
  const std::string name = input == "sinks" ? "other_sinks" : "other_bias";
  const std::string own = "`" + input + "` ";
  all.insert(all.end(),
             {{name,
               own + "is ignored",
               {},
               with_input(input,
                          [=](const Array& z) {
                            return set_to(input == "sinks" ? -infinity : 0)(z, {});
                          })},
              {name, own + "is multiplied by `scale`", {}, scaling(input, scale)},
              {name, own + "lacks the factor log2(e) that exp2 needs", {}, scaling(input, ln2)},
              {name, own + "has the wrong sign", {}, scaling(input, -1)}});
}

void add_feature_mistakes(const Setting& setting, std::vector<Mistake>& all) {
  const double scale = std::get<double>(setting.attributes.at("scale"));
  if (setting.features.contains("softcap")) {
    add_softcap_mistakes(std::get<double>(setting.attributes.at("softcap")), scale, all);
  }
  if (setting.features.contains("bias")) {
    add_bias_mistakes("bias", scale, all);
  }
  if (setting.features.contains("alibi")) {
    const Change signed_distance = [](const Array& /*z*/, const Slice& seen) {
      return 0 - seen["alibi_slopes"] * seen["offsets"];
    };
    const Change unshifted = [](const Array& z, const Slice& seen) {
      return z + static_cast<double>(causal_shift(seen));
    };
    add_bias_mistakes("alibi_slopes", scale, all);
    all.insert(
        all.end(),
        {{"other_bias", "later keys gain by their distance", {{"penalties", signed_distance}}},
         {"other_bias", "the distances ignore `align`", {{"offsets", unshifted}}},
         {"no_upcast",
          "slope · distance is held in " + std::string(name_of(setting.storage)),
          {{"penalties", rounding_to(setting.storage)}}}});
  }
  if (setting.features.contains("sinks")) {
    add_bias_mistakes("sinks", scale, all);
    for (const int splits : {2, 3, 4, 8, 16}) {
      const Change repeated = [=](const Array& z, const Slice&) { return z * splits; };
      all.push_back(
          {"other_sinks",
           "the sink is counted " + std::to_string(splits) + " times, as once for each split",
           {{"sink_weight", repeated}}});
    }
  }
}

}  // namespace

std::vector<Mistake> mistakes(const Setting& setting) {
  const double scale = std::get<double>(setting.attributes.at("scale"));
  const std::string dtype(name_of(setting.storage));
  const auto with_scale = [](const std::string& text, const AttributeValue& value) {
    return Mistake{"other_scale", text, {}, with_attribute("scale", value)};
  };
  std::vector<Mistake> all = {
      with_scale("`scale` is ignored, and 1 / sqrt(dim) is used", default_scale(setting.sizes)),
      with_scale("the scores are not scaled", 1.0),
      with_scale("the scores are scaled twice", scale * scale),
      with_scale("`scale` is rounded to " + dtype, round_to(setting.storage, scale)),
      with_scale("exp2 is used without the factor log2(e)", scale * ln2),
      with_scale("log2(e) is taken to be 1.44", scale * 1.44 * ln2),
      {"scores",
       "`scores` may be " + dtype,
       {{"scaled", rounding_to(setting.storage)}},
       {},
       "scores"}};
  std::ranges::move(softmax_mistakes(setting), std::back_inserter(all));
  if (setting.features.contains("value_dim")) {
    all.push_back(with_scale("`scale` is 1 / sqrt(value_dim)",
                             default_scale({{"dim", setting.sizes.at("value_dim")}})));
  }
  add_length_mistakes(setting, all);
  add_feature_mistakes(setting, all);
  return all;
}

std::vector<Mistake> lse_mistakes(const Setting& setting) {
  std::vector<Mistake> all = mistakes(setting);
  all.insert(all.end(),
             {following("lse_base", "`lse` is to base 2", "lse_base", "2"),
              following("empty_lse", "a row with no key has +inf", "empty_lse", "inf"),
              {.name = "empty_lse_zero",
               .text = "a row with no key has 0",
               .changes = {{"if_empty", set_to(0)}},
               .setting = "empty_rows=ignored"},
              {"missing_term", "the largest score is not added back", {{"added_top", set_to(0)}}}});
  if (setting.features.contains("alibi")) {
    const Change shifted = [](const Array& z, const Slice& seen) {
      return z + seen["alibi_slopes"] * query_positions(seen);
    };
    all.push_back({"shifted_lse",
                   "a causal query adds slope · j, which shifts its `lse`",
                   {{"natural", shifted}}});
  }
  return all;
}

std::vector<Mistake> gradient_mistakes(const Setting& setting) {
  const Change unscaled = [](const Array& z, const Slice& seen) {
    return z / seen.number("scale");
  };
  std::vector<Mistake> all = softmax_mistakes(setting);
  all.push_back(
      {"missing_term", "the rows' sums of grad_out · out are left out", {{"row_sums", set_to(0)}}});
  all.push_back({"other_scale", "the gradient is not scaled", {{"scaled_gradient", unscaled}}});
  add_feature_mistakes(setting, all);
  return all;
}

std::vector<Mistake> optional_gradient_mistakes(const Setting& setting, const std::string& input) {
  const double scale = std::get<double>(setting.attributes.at("scale"));
  const Change scaled = [=](const Array& z, const Slice& /*seen*/) { return z * scale; };
  std::vector<Mistake> all = gradient_mistakes(setting);
  all.push_back({"other_scale", "the gradient is multiplied by `scale`", {{result_place, scaled}}});
  all.push_back({.name = "no_gradient",
                 .text = "`" + input + "` is taken for a constant",
                 .changes = {{result_place, set_to(0)}},
                 .setting = input + "_gradient=ignored"});
  return all;
}

}  // namespace ulpgate::attention
