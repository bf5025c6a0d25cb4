// out = softmax(scale · q kᵀ) v
#include <numbers>

#include "reference/mistake.h"

namespace ulpgate {
namespace {

/// `scores` with `hidden` wherever `is_hidden` holds of a key's distance ahead of the query.
template <class Predicate>
Array hide(const Array& scores, const Slice& in, Predicate is_hidden, double hidden = -infinity) {
  Array masked(scores.rows(), scores.cols());
  for (Index i = 0; i < scores.rows(); ++i) {
    const Index position = in.positions[static_cast<std::size_t>(i)];
    for (Index key = 0; key < scores.cols(); ++key) {
      masked(i, key) = is_hidden(key - position) ? hidden : scores(i, key);
    }
  }
  return masked;
}

Array attention(Arithmetic& a, const Slice& in) {
  const Array products = a.store("scores", a.dot(in["q"], in["k"]));
  Array scores = a.mark("scaled", a.store("scores", a.fp32(products * in.number("scale"), 2)));
  if (in.flag("causal")) {
    scores = hide(scores, in, [](Index ahead) { return ahead > 0; });
  }
  scores = a.mark("masked", scores);
  const Array top = a.mark("top", row_max(scores));
  const Array weights = a.mark("exponentials", a.exp(scores - top));
  const Array stored = a.store("weights", weights, Scale::unknown);
  const Array sum = a.row_sum(a.store("summands", weights, Scale::unknown));
  const Array total = sum * exp(a.fp32(top, 1) - top);  // it may be held as an fp32 log-sum-exp
  const Array probabilities = a.store("probabilities", stored / total, Scale::unknown);
  return a.fp32(a.dot(probabilities, transposed(in["v"])), 4);
}

Mistake other_mask(const std::string& name, const std::string& text, bool (*is_hidden)(Index),
                   double hidden = -infinity) {
  const Change change = [=](const Array& /*z*/, const Slice& seen) {
    return hide(seen["scaled"], seen, is_hidden, hidden);
  };
  return {name, text, {{"masked", change}}};
}

/// The keys and values cut to `count`, or padded to it with zeros.
std::function<void(Slice&)> with_keys(Index count) {
  return [=](Slice& in) {
    for (const char* name : {"k", "v"}) {
      Array resized(count, in[name].cols(), 0);
      std::copy_n(in[name].data(), std::min(resized.size(), in[name].size()), resized.data());
      in.inputs[name] = resized;
    }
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

void add_softmax_mistakes(const Setting& setting, std::vector<Mistake>& all) {
  const Change fp32_range = rounding_to(Format::fp32);
  const Change zero = [](const Array& z, const Slice&) { return Array(z.rows(), 1, 0); };
  const Change at_least_zero = [](const Array& z, const Slice& /*seen*/) {
    return map(z, [](double top) { return std::max(top, 0.0); });
  };
  const std::string unstable = "unstable_softmax";
  all.push_back({unstable,
                 "the largest score is not subtracted before exp",
                 {{"top", zero}, {"exponentials", fp32_range}}});
  all.push_back({unstable,
                 "the running maximum starts at 0",
                 {{"top", at_least_zero}, {"exponentials", fp32_range}}});
  for (Index block = 16; block <= 128 && block < setting.sizes.at("seq"); block *= 2) {
    const std::string when = " is not rescaled when the running maximum rises, in blocks of " +
                             std::to_string(block) + " keys";
    all.push_back({"no_rescale", "the output" + when, {{"weights", never_rescaled(block)}}});
    all.push_back({"no_rescale", "the denominator" + when, {{"summands", never_rescaled(block)}}});
  }
}

AttributeValue default_scale(const Sizes& sizes) {
  return 1 / std::sqrt(static_cast<double>(sizes.at("dim")));
}

std::vector<Mistake> mistakes(const Setting& setting) {
  using std::numbers::ln2;
  const bool causal = std::get<bool>(setting.attributes.at("causal"));
  const double scale = std::get<double>(setting.attributes.at("scale"));
  const std::string dtype(name_of(setting.storage));
  const auto scaling = [](const std::string& text, AttributeValue value) {
    return Mistake{"other_scale", text, {}, with_attribute("scale", value)};
  };
  std::vector<Mistake> all = {
      {"other_mask",
       causal ? "`causal` is ignored" : "the mask is always causal",
       {},
       with_attribute("causal", !causal)},
      scaling("`scale` is ignored, and 1 / sqrt(dim) is used", default_scale(setting.sizes)),
      scaling("the scores are not scaled", 1.0),
      scaling("the scores are scaled twice", scale * scale),
      scaling("`scale` is rounded to " + dtype, round_to(setting.storage, scale)),
      scaling("exp2 is used without the factor log2(e)", scale * ln2),
      scaling("log2(e) is taken to be 1.44", scale * 1.44 * ln2),
      {"scores",
       "`scores` may be " + dtype,
       {{"scaled", rounding_to(setting.storage)}},
       {},
       "scores"}};
  if (causal) {
    all.insert(
        all.end(),
        {other_mask("mask_edge", "each query sees the next key too", [](Index d) { return d > 1; }),
         other_mask("mask_edge", "no query sees its own key", [](Index d) { return d >= 0; }),
         other_mask("inverted_mask", "the mask is inverted", [](Index d) { return d <= 0; }),
         other_mask("inverted_mask", "the mask is transposed", [](Index d) { return d < 0; }),
         other_mask(
             "finite_mask", "masked scores are -10,000, and not minus infinity",
             [](Index d) { return d > 0; }, -1e4)});
  }
  const Index seq = setting.sizes.at("seq");
  for (const Index count : shortened(seq)) {
    all.push_back(
        {"short_sum", "it leaves out " + the_last(seq - count, "key"), {}, with_keys(count)});
  }
  for (const Index count : padded(seq)) {
    all.push_back(
        {"unmasked_padding",
         "the keys are padded to " + std::to_string(count) + " with zeros, and not masked",
         {},
         with_keys(count)});
  }
  add_softmax_mistakes(setting, all);
  return all;
}

/// Normal, but for a first channel that all tokens share. It moves every score alike.
Filler with_common_channel(double value) {
  return [=](const Draw& d) { return d.col == 0 ? value : d.normal(); };
}

/// Large partial sums with a small result.
double cancelling_halves(const Draw& d) {
  return d.normal() + (d.position < d.length / 2 ? 8 : -8);
}

/// Scores that rise with the key, so that the running maximum changes in every block.
double rising_keys(const Draw& d) {
  return 2 * (static_cast<double>(d.position) + d.uniform()) / static_cast<double>(d.length) - 1;
}

/// The first key takes nearly all the weight, as an attention sink does.
double sink_keys(const Draw& d) {
  return d.col == 0 && d.position == 0 ? 16 : d.normal() / 4;
}

/// With nothing at the sink, the output is about exp(-gap), and an error in the scale or in the
/// exponential's base grows by the gap.
double empty_at_sink(const Draw& d) {
  return d.position == 0 ? 0 : 2 + d.normal();
}

double repeated_token(const Draw& d) {
  return d.at(d.row - d.position, d.col).normal();
}

double two_valued(const Draw& d) {
  return d.uniform() < 0.5 ? 0.3 : -0.7;
}

std::map<std::string, Filler> all_three(const Filler& filler) {
  return {{"q", filler}, {"k", filler}, {"v", filler}};
}

std::vector<Case> cases(Format dtype) {
  using enum Purpose;
  const Attributes causal = {{"causal", true}};
  // As far from any value of the dtype as can be, for kernels that round the scale.
  const double awkward_scale = (1 + 0.45 * power_of_two(-layout(dtype).fraction_bits)) / 8;
  const double gap = dtype == Format::fp16 ? 8 : 24;  // exp(-gap) is a normal number
  return {
      {"normal",
       typical,
       {{"batch", 1}, {"heads", 2}, {"seq", 128}, {"dim", 64}},
       all_three(normal())},
      {"causal", typical, {}, {}, causal},
      {"peaked",
       values,
       {},
       {{"q", normal(3)}, {"k", normal(3)}},
       {{"causal", true}, {"scale", 0.11}}},
      {"flat",
       values,
       {{"seq", 100}},
       {{"q", normal(0.01)}, {"k", normal(0.01)}, {"v", normal(1, 2)}}},
      {"v_offset", values, {}, {{"v", normal(1, 8)}}},
      {"v_tiny", values, {}, {{"v", normal(1e-4)}}, causal},
      {"v_huge", values, {{"heads", 1}}, {{"q", normal(0.1)}, {"v", normal(1000, 4000)}}},
      {"high_scores", values, {}, {{"q", with_common_channel(32)}, {"k", with_common_channel(32)}}},
      {"low_scores",
       values,
       {},
       {{"q", with_common_channel(320)}, {"k", with_common_channel(-320)}},
       causal},
      {"cancelling", values, {{"seq", 256}}, {{"q", normal(0.1)}, {"v", cancelling_halves}}},
      {"awkward_scale",
       values,
       {},
       {{"q", with_common_channel(gap / 2)}, {"k", sink_keys}, {"v", empty_at_sink}},
       {{"scale", awkward_scale}}},
      {"sink",
       values,
       {{"heads", 1}, {"seq", 517}, {"dim", 16}},
       {{"q", with_common_channel(4)}, {"k", sink_keys}, {"v", normal(1, 2)}}},
      {"constant", values, {{"heads", 1}, {"seq", 200}}, all_three(constant(0.7)), causal},
      {"two_valued", values, {{"heads", 1}}, all_three(two_valued)},
      {"sparse", values, {{"heads", 1}}, all_three([](const Draw& d) { return d.sparse(0.05); })},
      {"sorted",
       values,
       {{"heads", 1}, {"seq", 200}},
       {{"q", normal(0.5, 1)}, {"k", rising_keys}, {"v", rising_keys}}},
      {"heavy_tailed",
       values,
       {{"heads", 1}},
       all_three([](const Draw& d) { return d.heavy_tailed(100); }),
       causal},
      {"repeated", values, {{"seq", 77}}, all_three(repeated_token)},
      {"short", sizes, {{"batch", 3}, {"heads", 5}, {"seq", 2}}, {}, causal},
      {"odd", sizes, {{"batch", 2}, {"heads", 3}, {"seq", 37}, {"dim", 40}}},
      {"odd_causal", sizes, {{"seq", 131}, {"dim", 17}}, {}, causal},
      {"dim_128", sizes, {{"seq", 81}, {"dim", 128}}, {}, causal},
      {"wide", sizes, {{"heads", 1}, {"seq", 19}, {"dim", 1032}}},
      {"long", sizes, {{"heads", 1}, {"seq", 2075}, {"dim", 32}}, {{"v", normal(1, 1)}}},
      {"long_causal", sizes, {{"heads", 1}, {"seq", 4133}, {"dim", 16}}, {}, causal},
      {"many_heads", sizes, {{"heads", 1031}, {"seq", 3}, {"dim", 8}}},
      {"many_batches", sizes, {{"batch", 1031}, {"heads", 1}, {"seq", 5}, {"dim", 8}}, {}, causal},
  };
}

/// As FlashAttention counts them: a causal mask spares half.
double flops(const Sizes& sizes, const Attributes& attributes) {
  const auto size = [&](const char* name) { return static_cast<double>(sizes.at(name)); };
  return (std::get<bool>(attributes.at("causal")) ? 2 : 4) * size("batch") * size("heads") *
         size("seq") * size("seq") * size("dim");
}

}  // namespace

Op attention_op() {
  const std::vector<std::string> dimensions = {"batch", "heads", "seq", "dim"};
  return {
      .name = "attention",
      .inputs = {{"q", dimensions, Role::per_row},
                 {"k", dimensions, Role::per_group},
                 {"v", dimensions, Role::per_group}},
      .output_dimensions = dimensions,
      .attributes = {{"causal", Attribute::Kind::flag, [](const Sizes&) { return false; }},
                     {"scale", Attribute::Kind::positive, default_scale}},
      .points = {{"weights"},
                 {"summands"},
                 {.name = "probabilities", .instead_of = "weights"},
                 {.name = "scores", .allowed_by_default = false},
                 {.name = "tf32", .allowed_by_default = false}},
      .recipes = {{"math", {}},
                  {"flash", {"weights"}},
                  {"eager", {"scores", "probabilities"}},
                  {"", {"weights", "summands"}},
                  {"", {"probabilities"}}},
      .formula = attention,
      .cases = cases,
      .mistakes = mistakes,
      .golden_cases = {{"normal", {{"heads", 1}}},
                       {"causal", {{"heads", 1}}},
                       {"peaked", {{"heads", 1}, {"dim", 32}}},
                       {"sink", {}},
                       {"short", {}},
                       {"odd", {}},
                       {"odd_causal", {}},
                       {"dim_128", {{"heads", 1}}}},
      .bench_sizes = {{"batch", 1}, {"heads", 16}, {"seq", 2048}, {"dim", 128}},
      .flops = flops,
  };
}

}  // namespace ulpgate
