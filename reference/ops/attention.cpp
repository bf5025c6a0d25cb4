// out = softmax(scale · q kᵀ) v
#include <algorithm>
#include <numbers>
#include <numeric>

#include "reference/arithmetic/replay.h"
#include "reference/cases/fillers.h"
#include "reference/ops/common/masks.h"

namespace ulpgate {
namespace {

Array scores_of(Arithmetic& a, const Slice& in) {
  const Array products = a.store("scores", a.dot(in["q"], in["k"]));
  const Array scaled =
      a.mark("scaled", a.store("scores", a.fp32(products * in.number("scale"), 2)));
  // A PyTorch function's float mask comes as a bias.
  return a.mark("masked", masked(in.has("bias") ? a.add(scaled, in["bias"]) : scaled, in));
}

struct Forward {
  Array out;
  Array log_total;
};

Forward forward(Arithmetic& a, const Slice& in) {
  const Array scores = scores_of(a, in);
  const Array largest = row_max(scores);
  const Array top = a.mark("top", top_of(largest));
  const Array weights = a.mark("exponentials", a.exp(scores - top));
  const Array stored = a.store("weights", weights, Scale::unknown);
  const Array sum = total_of(a.row_sum(a.store("summands", weights, Scale::unknown)), largest);
  const Array total = sum * exp(a.fp32(top, 1) - top);  // it may be held as an fp32 log-sum-exp
  const Array probabilities = a.store("probabilities", stored / total, Scale::unknown);
  return {a.fp32(a.matmul(probabilities, in["v"]), 4), top + log(total)};
}

Array attention(Arithmetic& a, const Slice& in) {
  return forward(a, in).out;
}

/// A masked value that is not finite stays, since it spoils the result.
void drop_keys_ahead(Slice& in) {
  const Index keys = in["k"].rows();
  const Index seen = std::clamp<Index>(in.positions.back() + causal_shift(in) + 1, 1, keys);
  const auto is_finite_beyond = [&](const char* name) {
    return are_finite(row_range(in[name], seen, keys - seen));
  };
  if (seen < keys && in.flag("causal") && !in.has("keep") && !in.is("empty_rows", "unmasked") &&
      is_finite_beyond("v") && (!in.has("grad_out") || is_finite_beyond("k"))) {
    in.inputs["k"] = row_range(in["k"], 0, seen);
    in.inputs["v"] = row_range(in["v"], 0, seen);
  }
}

/// The output, and each row's log-sum-exp beside it.
Array saved_for_backward(Arithmetic& a, const Slice& in) {
  const auto [out, log_total] = forward(a, in);
  return side_by_side({out, log_total});
}

/// Each row's log-sum-exp, and its sum of grad_out · out. FlashAttention takes that from the
/// rounded output. Its error is then common to the row, and does not cancel against an offset in q
/// or k.
Array row_statistics(Arithmetic& a, const Slice& in) {
  const Array& grad = in["grad_out"];
  const Array out = a.store("output", column_range(in["forward"], 0, grad.cols()));
  const Array row_sums = a.mark("row_sums", a.row_sum(a.mul(grad, out)));
  return side_by_side({column_range(in["forward"], grad.cols(), 1), row_sums});
}

Statistics statistics() {
  return {row_statistics, saved_for_backward};
}

/// The backward pass computes the scores again, and has only their log-sum-exp from before.
Array probabilities_of(Arithmetic& a, const Slice& in, const Array& saved) {
  const Array scores = scores_of(a, in);
  return a.store("weights", a.exp(scores - a.fp32(column_range(saved, 0, 1), 4)));
}

Array through_softmax(Arithmetic& a, const Slice& in, const Array& saved,
                      const Array& probabilities) {
  const Array grad_probabilities = a.store("grad_probabilities", a.dot(in["grad_out"], in["v"]));
  const Array centred = a.sub(grad_probabilities, column_range(saved, 1, 1));
  const Array unscaled = a.store("scores", a.mul(probabilities, centred));
  // It may be rounded before it is scaled or after, and underflows more where it is smaller.
  const double scale = in.number("scale");
  const Array stored =
      a.store("grad_scores", scale < 1 ? unscaled * scale : unscaled, Scale::unknown);
  return a.mark("scaled_gradient", a.fp32(scale > 1 ? stored * scale : stored, 2));
}

Array grad_scores_of(Arithmetic& a, const Slice& in, const Array& saved) {
  return through_softmax(a, in, saved, probabilities_of(a, in, saved));
}

Array grad_q(Arithmetic& a, const Slice& in) {
  return a.matmul(grad_scores_of(a, in, statistics_of(a, in, statistics())), in["k"]);
}

/// The sum, over the query heads that share the slice's keys, of `weights`ᵀ times their `factor`.
Array over_heads(Arithmetic& a, const Slice& in, const std::string& factor,
                 Array (*weights)(Arithmetic&, const Slice&, const Array& saved)) {
  const Index seq = in.sizes.at("seq");
  const bool has_all_keys = std::ssize(in.positions) == in["k"].rows();
  Array total = 0;
  for (Index first = 0; first < in["q"].rows(); first += seq) {
    Slice head = in;
    for (const char* name : {"q", "grad_out", "keep", "bias", "row_statistics"}) {
      if (in.has(name)) {
        head.inputs[name] = a.mark(name, row_range(in[name], first, seq));
      }
    }
    head.inputs["queries"] = a.mark("queries", transposed(numbers_below(seq)));
    a.mark("chosen_keys", Array());
    const Array saved = statistics_of(a, head, statistics());
    if (!has_all_keys) {
      head.inputs["chosen_keys"] = a.mark("chosen_keys", as_row(in.positions));
      head.inputs["k"] = in.own_rows("k");
      head.inputs["v"] = in.own_rows("v");
      if (in.has("bias")) {
        head.inputs["bias"] = columns_at(head["bias"], head["chosen_keys"]);
      }
    }
    const Array part = a.matmul(transposed(weights(a, head, saved)), head[factor]);
    total = in["q"].rows() == seq ? part : a.add(total, a.store("grad_heads", part));
  }
  return total;
}

Array grad_k(Arithmetic& a, const Slice& in) {
  return over_heads(a, in, "q", grad_scores_of);
}

Array grad_v(Arithmetic& a, const Slice& in) {
  return over_heads(a, in, "grad_out", probabilities_of);
}

Array joint(Arithmetic& a, Slice in) {
  in.inputs["forward"] = saved_for_backward(a, in);
  const Array saved = row_statistics(a, in);
  const Array probabilities = probabilities_of(a, in, saved);
  const Array grad_scores = through_softmax(a, in, saved, probabilities);
  return stacked({column_range(in["forward"], 0, in["v"].cols()), a.matmul(grad_scores, in["k"]),
                  a.matmul(transposed(grad_scores), in["q"]),
                  a.matmul(transposed(probabilities), in["grad_out"])});
}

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

AttributeValue default_scale(const Sizes& sizes) {
  return 1 / std::sqrt(static_cast<double>(sizes.at("dim")));
}

std::vector<Mistake> mistakes(const Setting& setting) {
  using std::numbers::ln2;
  const double scale = std::get<double>(setting.attributes.at("scale"));
  const std::string dtype(name_of(setting.storage));
  const auto scaling = [](const std::string& text, const AttributeValue& value) {
    return Mistake{"other_scale", text, {}, with_attribute("scale", value)};
  };
  std::vector<Mistake> all = {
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
  std::ranges::move(softmax_mistakes(setting), std::back_inserter(all));
  const Index keys = setting.sizes.at(setting.sizes.contains("keys") ? "keys" : "seq");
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

/// With a common channel in q, late keys score far above the others. A maximum that takes them in
/// where they are hidden, or a mask that only lowers them, then shows.
double large_late_keys(const Draw& d) {
  if (d.col > 0) {
    return d.normal();
  }
  return is_late_key(d.position, d.length) ? 320 : 0;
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

std::vector<Case> feature_cases() {
  using enum Purpose;
  const Attributes causal = {{"causal", true}};
  const Attributes top_left = {{"causal", true}, {"align", "top_left"}};
  const Attributes bottom_right = {{"causal", true}, {"align", "bottom_right"}};
  const Sizes small = {{"batch", 3}, {"seq", 77}, {"dim", 24}};
  const Features cross = {"cross_length"};
  const Filler right = padding_mask(false);
  return {
      {"gqa",
       typical,
       {{"batch", 2}, {"heads", 6}, {"kv_heads", 2}, {"seq", 37}, {"dim", 32}},
       {},
       causal,
       {"gqa"}},
      {"gqa_full",
       typical,
       {{"heads", 4}, {"kv_heads", 2}, {"seq", 70}, {"dim", 16}},
       {},
       {},
       {"gqa"}},
      {"one_kv_head",
       sizes,
       {{"batch", 2}, {"heads", 5}, {"kv_heads", 1}, {"seq", 19}},
       {},
       {},
       {"gqa"}},
      {"padded", values, small, {{"keep", right}}, {}, {"mask"}},
      {"padded_left", values, small, {{"keep", padding_mask(true)}}, causal, {"mask"}},
      {"ragged", values, {{"seq", 150}, {"dim", 16}}, {{"keep", ragged_mask}}, {}, {"mask"}},
      {"padded_low_scores",
       values,
       {{"batch", 2}, {"seq", 40}},
       {{"q", with_common_channel(320)}, {"k", with_common_channel(-320)}, {"keep", right}},
       {},
       {"mask"}},
      {"padded_large_hidden",
       values,
       {{"seq", 90}, {"dim", 32}},
       {{"q", with_common_channel(320)}, {"k", large_late_keys}, {"keep", early_keys_mask}},
       {},
       {"mask"}},
      {"cross", typical, {{"seq", 37}, {"keys", 150}}, {}, {}, cross},
      {"more_keys", values, {{"seq", 70}, {"keys", 201}, {"dim", 16}}, {}, bottom_right, cross},
      {"more_keys_top_left",
       values,
       {{"seq", 70}, {"keys", 131}, {"dim", 16}},
       {},
       top_left,
       cross},
      {"fewer_keys", values, {{"seq", 150}, {"keys", 67}, {"dim", 16}}, {}, bottom_right, cross},
      {"fewer_keys_top_left",
       values,
       {{"seq", 131}, {"keys", 37}, {"dim", 16}},
       {},
       top_left,
       cross},
      {"decode", sizes, {{"seq", 1}, {"keys", 2075}, {"dim", 32}}, {}, bottom_right, cross},
      {"gqa_decode",
       sizes,
       {{"batch", 2}, {"heads", 42}, {"kv_heads", 2}, {"seq", 1}, {"keys", 133}, {"dim", 16}},
       {},
       bottom_right,
       {"gqa", "cross_length"}},
      {"all_features",
       sizes,
       {{"batch", 2}, {"heads", 4}, {"kv_heads", 2}, {"seq", 21}, {"keys", 75}, {"dim", 16}},
       {{"keep", ragged_mask}},
       bottom_right,
       {"gqa", "mask", "cross_length"}},
  };
}

std::vector<Case> backward_only_cases() {
  using enum Purpose;
  const Sizes longer = {{"heads", 1}, {"seq", 384}, {"dim", 16}};
  return {
      {"qk_offset", values, {}, {{"q", normal(1, 4)}, {"k", normal(1, 4)}}},
      // Large partial sums with a small result, over the keys and then over the queries.
      {"cancelling_keys",
       values,
       longer,
       {{"q", normal(0.1)}, {"k", normal(1, 4)}, {"v", cancelling_halves}}},
      {"cancelling_queries",
       values,
       longer,
       {{"q", normal(0.25, 2)}, {"k", normal(0.1)}, {"grad_out", cancelling_halves}}},
  };
}

std::vector<Case> plain_cases(Format dtype) {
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
      // A key that pads the last tile scores 0, far above all the real ones.
      {"low_scores_odd",
       values,
       {{"heads", 1}, {"seq", 77}},
       {{"q", with_common_channel(640)}, {"k", with_common_channel(-640)}}},
      {"large_hidden",
       values,
       {{"heads", 1}, {"seq", 150}, {"dim", 32}},
       {{"q", with_common_channel(320)}, {"k", large_late_keys}},
       causal},
  };
}

std::vector<Case> cases(Format dtype) {
  std::vector<Case> all = plain_cases(dtype);
  std::ranges::move(feature_cases(), std::back_inserter(all));
  return all;
}

void settle(Sizes& sizes) {
  if (sizes.contains("kv_heads")) {
    sizes["kv_heads"] = std::gcd(sizes.at("heads"), sizes.at("kv_heads"));
  }
}

/// As FlashAttention counts them: a causal mask spares half of a square.
double flops(const Sizes& sizes, const Attributes& attributes) {
  const auto size = [&](const char* name) { return static_cast<double>(sizes.at(name)); };
  const double seq = size("seq");
  const double keys = sizes.contains("keys") ? size("keys") : seq;
  double scores = seq * keys;
  if (std::get<bool>(attributes.at("causal"))) {
    const Index shift = causal_shift({{}, attributes, {}, sizes});
    const double triangle = std::min(seq, keys) * std::min(seq, keys) / 2;
    const bool sees_the_rest = shift > 0 || (shift == 0 && seq > keys);
    scores = sees_the_rest ? scores - triangle : triangle;
  }
  return 4 * size("batch") * size("heads") * scores * size("dim");
}

std::vector<SizeSweep> sweeps() {
  // With a mean in v, a key that is dropped or added changes the whole row.
  const auto both_masks = [](const std::string& prefix, const Sizes& sizes,
                             const Features& features) {
    const Case full = {.name = prefix,
                       .sizes = sizes,
                       .fillers = {{"v", normal(1, 1)}, {"keep", ragged_mask}},
                       .attributes = {{"scale", 0.3}},
                       .features = features};
    Case causal = full;
    causal.attributes["causal"] = true;
    if (features.contains("cross_length")) {
      causal.attributes["align"] = "bottom_right";
    }
    return std::vector{full, causal};
  };
  const Sizes narrow = {{"heads", 1}, {"dim", 16}};
  const Sizes grouped = {{"heads", 2}, {"kv_heads", 2}, {"seq", 19}, {"dim", 16}};
  const Sizes cross = {{"heads", 1}, {"keys", 128}, {"dim", 16}};
  return {{"seq", {1024, 4096}, {256, 2048}, both_masks("", narrow, {}), "heads", 64},
          {"dim",
           {256, 2048},
           {256, 2048},
           both_masks("", {{"heads", 1}, {"seq", 35}}, {}),
           "batch",
           32},
          {"keys", {2048, 8192}, {512, 4096}, both_masks("", cross, {"cross_length"}), "seq", 1024},
          {"seq", {0, 2048}, {0, 512}, both_masks("mask_", narrow, {"mask"}), "batch", 16},
          {"heads", {32, 128}, {0, 64}, both_masks("gqa_", grouped, {"gqa"})}};
}

}  // namespace

Op attention_op(const Features& features) {
  const std::string heads = features.contains("gqa") ? "kv_heads" : "heads";
  const std::string keys = features.contains("cross_length") ? "keys" : "seq";
  const std::vector<std::string> dimensions = {"batch", "heads", "seq", "dim"};
  Op op = {
      .name = "attention",
      .meaning = "softmax(scale · q kᵀ) v; a row with no key gives zeros",
      .offers = {"gqa", "mask", "cross_length"},
      .inputs = {{"q", dimensions, Role::per_row},
                 {"k", {"batch", heads, keys, "dim"}, Role::per_group},
                 {"v", {"batch", heads, keys, "dim"}, Role::per_group}},
      .output_dimensions = dimensions,
      .size_rule = {{{"kv_heads", "heads"}, {"keys", "seq"}},
                    settle,
                    "heads is a multiple of kv_heads"},
      .attributes = {{"causal", Attribute::Kind::flag, always(false)},
                     {"scale", Attribute::Kind::positive, default_scale},
                     empty_rows_attribute()},
      .points = {{"weights"},
                 {"summands"},
                 {.name = "probabilities", .instead_of = "weights"},
                 {.name = "scores", .allowed_by_default = false},
                 {.name = "tf32", .allowed_by_default = false},
                 {.name = partial_sums_point, .allowed_by_default = false}},
      .recipes = {{"math", {}},
                  {"flash", {"weights"}},
                  {"eager", {"scores", "probabilities"}},
                  {"", {"weights", "summands"}},
                  {"", {"probabilities"}}},
      .formula = attention,
      .cases = cases,
      .sweeps = sweeps(),
      .mistakes = mistakes,
      .precedents = {{"tf32", "Triton's tl.dot, and cuBLAS where PyTorch's allow_tf32 is set"},
                     {"scores", "attention written with matmul and softmax in PyTorch"},
                     {"empty_rows_unmasked", "cuDNN's attention"}},
      .backward = {.gradients = {{"q", grad_q, gradient_mistakes},
                                 {"k", grad_k, gradient_mistakes, statistics()},
                                 {"v", grad_v, gradient_mistakes, statistics()}},
                   .points = {{"output"}, {"grad_probabilities"}, {"grad_scores"}, {"grad_heads"}},
                   .orders = {{"weights", "output", "grad_scores", "grad_heads"},
                              {"weights", "grad_probabilities", "grad_heads"},
                              {"output"}},
                   .smaller = {{"long", {{"seq", 531}, {"dim", 16}}},
                               {"long_causal", {{"seq", 1031}, {"dim", 8}}},
                               {"sink", {{"seq", 261}}},
                               {"many_heads", {{"heads", 259}}},
                               {"many_batches", {{"batch", 259}}}},
                   .left_out = {"v_huge"},
                   .more_cases = backward_only_cases(),
                   .joint = features.contains("gqa") ? nullptr : joint},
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
      .trim = drop_keys_ahead,
      .ignored_rows = ignored_empty_rows,
  };
  if (features.contains("mask")) {
    op.inputs.push_back(
        {"keep", {"batch", "heads", "seq", keys}, Role::per_row, Holds::flags, true});
  }
  if (features.contains("cross_length")) {
    op.attributes.push_back(
        {"align", Attribute::Kind::word, always("top_left"), {"top_left", "bottom_right"}});
  }
  return op;
}

}  // namespace ulpgate
