// out = softmax(scale · q kᵀ) v, and its gradients
#include <algorithm>
#include <numbers>

#include "reference/ops/attention/parts.h"
#include "reference/ops/common/masks.h"

namespace ulpgate::attention {
namespace {

struct Scores {
  Array masked;
  Array cap_slope{};  ///< of the capped scores by the others; empty without a cap
};

Array with_bias(Arithmetic& a, const Array& scores, const Array& bias) {
  // Rounding the score of a key that the bias hides changes nothing, but might overflow.
  const Array sum = a.add(scores, bias);
  return where(equal(exp(bias), 0), sum, a.store("scores", sum));
}

/// FlashAttention adds slope · j for a causal query, and so has the errors of that larger sum.
Array with_alibi(Arithmetic& a, const Array& scores, const Slice& in) {
  const Array queries = query_positions(in);
  const Array distances = abs(a.mark("offsets", key_positions(in, scores.cols()) - queries));
  const Array penalties = a.mark("penalties", a.fp32(in["alibi_slopes"] * distances, 3));
  const Array shift = in["alibi_slopes"] * queries;
  return a.store("scores", a.fp32(scores - penalties + shift, 3) - shift);
}

Scores scores_of(Arithmetic& a, const Slice& in) {
  const Array products = a.store("scores", a.dot(in["q"], in["k"]));
  Array scores = a.store("scores", a.fp32(products * in.number("scale"), 2));
  Array cap_slope;
  if (const double cap = in.has("softcap") ? in.number("softcap") : 0; cap > 0) {
    const Array squashed =
        a.store("scores", a.tanh(a.store("scores", a.mark("over_cap", a.div(scores, cap)))));
    scores = a.store("scores", a.mark("capped", a.mul(squashed, cap)));
    cap_slope = a.mark("cap_slope", a.sub(1, a.mul(squashed, squashed)));
  }
  if (in.has("bias")) {
    scores = with_bias(a, scores, at_scored_keys(in, "bias"));
  }
  if (in.has("alibi_slopes")) {
    scores = with_alibi(a, scores, in);
  }
  return {a.mark("masked", masked(a.mark("scaled", scores), in)), cap_slope};
}

/// Hugging Face's eager attention with sinks subtracts the maximum in the scores' own dtype.
Array below_top(Arithmetic& a, const Slice& in, const Array& differences) {
  return in.has("sinks") ? a.store("scores", differences) : differences;
}

struct Softmax {
  Array largest;  ///< of each row's scores and its sink
  Array top;      ///< what the weights are relative to
  Array weights;
  Array total;
};

Softmax softmax_of(Arithmetic& a, const Slice& in) {
  const Array scores = scores_of(a, in).masked;
  Array largest = row_max(scores);
  if (in.has("sinks")) {
    largest = row_max(side_by_side({largest, in["sinks"]}));
  }
  const Array top = a.mark("top", top_of(largest));
  const Array weights = a.mark("exponentials", a.exp(below_top(a, in, scores - top)));
  const Array stored = a.store("weights", weights, Scale::unknown);
  Array sum = a.row_sum(a.store("summands", weights, Scale::unknown));
  if (in.has("sinks")) {
    sum = a.add(sum, a.mark("sink_weight", a.exp(a.fp32(in["sinks"], 2) - top)));
  }
  // It may be held as an fp32 log-sum-exp.
  return {largest, top, stored, total_of(sum, largest) * exp(a.fp32(top, 1) - top)};
}

/// A sink may shrink an output that is already rounded, and so may the other splits of a cache.
Array weighted_values(Arithmetic& a, const Slice& in, const Softmax& softmax) {
  const Array probabilities =
      a.store("probabilities", softmax.weights / softmax.total, Scale::unknown);
  const Array sums = a.fp32(a.matmul(probabilities, in["v"]), 4);
  const bool is_joined = in.has("sinks") || in.has("seq_lens");
  return is_joined ? a.store("partial_outputs", sums, Scale::unknown) : sums;
}

/// The output, and each row's log-sum-exp beside it.
Array saved_for_backward(Arithmetic& a, const Slice& in) {
  const Softmax softmax = softmax_of(a, in);
  return side_by_side({weighted_values(a, in, softmax), softmax.top + log(softmax.total)});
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

/// The backward pass computes the scores again, and has only their log-sum-exp from before.
Array probabilities_of(Arithmetic& a, const Slice& in, const Array& scores, const Array& saved) {
  return a.store("weights", a.exp(below_top(a, in, scores - a.fp32(column_range(saved, 0, 1), 4))));
}

/// The gradient of the scores that the softmax takes.
Array through_softmax(Arithmetic& a, const Slice& in, const Array& saved,
                      const Array& probabilities) {
  const Array grad_probabilities = a.store("grad_probabilities", a.dot(in["grad_out"], in["v"]));
  const Array centred = a.sub(grad_probabilities, column_range(saved, 1, 1));
  return a.store("scores", a.mul(probabilities, centred));
}

/// From that to the gradient of q kᵀ.
Array through_scale(Arithmetic& a, const Slice& in, const Scores& scores, Array grad) {
  if (scores.cap_slope.size() > 0) {
    grad = a.store("scores", a.mul(grad, scores.cap_slope));
  }
  // It may be rounded before it is scaled or after, and underflows more where it is smaller.
  const double scale = in.number("scale");
  const Array stored = a.store("grad_scores", scale < 1 ? grad * scale : grad, Scale::unknown);
  return a.mark("scaled_gradient", a.fp32(scale > 1 ? stored * scale : stored, 2));
}

Array grad_products_of(Arithmetic& a, const Slice& in, const Array& saved) {
  const Scores scores = scores_of(a, in);
  const Array probabilities = probabilities_of(a, in, scores.masked, saved);
  return through_scale(a, in, scores, through_softmax(a, in, saved, probabilities));
}

Array probabilities_again(Arithmetic& a, const Slice& in, const Array& saved) {
  return probabilities_of(a, in, scores_of(a, in).masked, saved);
}

Array grad_scores_of(Arithmetic& a, const Slice& in, const Array& saved) {
  return through_softmax(a, in, saved, probabilities_again(a, in, saved));
}

/// The sum, over the query heads that share the slice's keys, of `weights`ᵀ times their `factor`.
Array over_heads(Arithmetic& a, const Slice& in, const std::string& factor,
                 Array (*weights)(Arithmetic&, const Slice&, const Array& saved)) {
  const Index seq = std::max<Index>(in.sizes.at("seq"), 1);
  const bool has_all_keys = std::ssize(in.positions) == in["k"].rows();
  Array total = 0;
  for (Index first = 0; first < in["q"].rows(); first += seq) {
    Slice head = in;
    for (const char* name :
         {"q", "grad_out", "keep", "bias", "alibi_slopes", "sinks", "row_statistics"}) {
      if (in.has(name)) {
        head.inputs[name] = a.mark(name, row_range(in[name], first, seq));
      }
    }
    head.inputs["queries"] = a.mark("queries", transposed(numbers_below(seq)));
    a.mark("chosen_keys", Array());
    const Array saved = statistics_of(a, head, key_statistics());
    if (!has_all_keys) {
      head.inputs["chosen_keys"] = a.mark("chosen_keys", as_row(in.positions));
      head.inputs["k"] = in.own_rows("k");
      head.inputs["v"] = in.own_rows("v");
    }
    const Array part = a.matmul(transposed(weights(a, head, saved)), head[factor]);
    total = in["q"].rows() == seq ? part : a.add(total, a.store("grad_heads", part));
  }
  return total;
}

/// Each row's share of its sink's gradient, and its head.
Array sink_terms(Arithmetic& a, const Slice& in) {
  const Array saved = row_statistics(a, in);
  const Array probability = probabilities_of(a, in, in["sinks"], saved);
  const Array terms = a.store("grad_scores", a.mul(probability, column_range(saved, 1, 1)));
  const auto head = static_cast<double>(in.group % in.sizes.at("heads"));
  return side_by_side({0 - terms, Array(terms.rows(), 1, head)});
}

}  // namespace

Array out(Arithmetic& a, const Slice& in) {
  return weighted_values(a, in, softmax_of(a, in));
}

Array lse(Arithmetic& a, const Slice& in) {
  const Softmax softmax = softmax_of(a, in);
  const Array top = a.mark("added_top", a.fp32(softmax.top, 4));
  const Array natural = a.mark("natural", a.fp32(top + a.log(a.fp32(softmax.total, 8)), 4));
  const Array is_empty = equal(softmax.largest, -infinity);
  const double if_empty = in.is("empty_lse", "inf") ? infinity : -infinity;
  const Array result = where(is_empty, a.mark("if_empty", if_empty),
                             in.is("lse_base", "2") ? natural * std::numbers::log2e : natural);
  return in.is("empty_rows", "ignored") ? where(empty_rows(in, result.rows()), 0, result) : result;
}

Statistics key_statistics() {
  return {row_statistics, saved_for_backward};
}

Statistics bias_statistics() {
  const Formula terms = [](Arithmetic& a, const Slice& in) {
    return grad_scores_of(a, in, row_statistics(a, in));
  };
  return {terms, saved_for_backward, /*come_first=*/true};
}

Statistics sink_statistics() {
  return {sink_terms, saved_for_backward, /*come_first=*/true};
}

Array grad_q(Arithmetic& a, const Slice& in) {
  return a.matmul(grad_products_of(a, in, statistics_of(a, in, key_statistics())), in["k"]);
}

Array grad_k(Arithmetic& a, const Slice& in) {
  return over_heads(a, in, "q", grad_products_of);
}

Array grad_v(Arithmetic& a, const Slice& in) {
  return over_heads(a, in, "grad_out", probabilities_again);
}

Array grad_bias(Arithmetic& a, const Slice& in) {
  return grad_scores_of(a, in, statistics_of(a, in, key_statistics()));
}

Array summed_grad_bias(Arithmetic& a, const Slice& in) {
  const auto is_summed = [&](const char* dimension) {
    return in.word("bias_broadcast").find(dimension) != std::string::npos;
  };
  const Index heads = in.sizes.at("heads");
  const Index seq = in.sizes.at("seq");
  const Index kept_heads = is_summed("heads") ? 1 : heads;
  const Array parts = a.store("grad_heads", in["row_statistics"]);
  std::vector<std::vector<Array>> terms(
      static_cast<std::size_t>((is_summed("batch") ? 1 : in.sizes.at("batch")) * kept_heads));
  for (Index matrix = 0; matrix * seq < parts.rows(); ++matrix) {
    const Array own = row_range(parts, matrix * seq, seq);
    const Index place =
        (is_summed("batch") ? 0 : matrix / heads) * kept_heads + matrix % kept_heads;
    terms[static_cast<std::size_t>(place)].push_back(
        is_summed("seq") ? own : own.reshaped(1, own.size()));
  }
  std::vector<Array> stacks;
  std::ranges::transform(terms, std::back_inserter(stacks), stacked);
  const Array sums = a.column_sum(side_by_side(stacks));
  return rows_at(sums.reshaped(sums.size() / parts.cols(), parts.cols()), in.positions);
}

Array grad_sinks(Arithmetic& a, const Slice& in) {
  const Array terms = column_range(in["row_statistics"], 0, 1);
  const Array heads = column_range(in["row_statistics"], 1, 1).on_host();
  std::map<double, std::vector<Index>> rows_of_head;
  for (Index row = 0; row < heads.rows(); ++row) {
    rows_of_head[heads[row]].push_back(row);
  }
  std::vector<Array> by_head;
  by_head.reserve(rows_of_head.size());
  for (const auto& [head, rows] : rows_of_head) {
    by_head.push_back(rows_at(terms, rows));
  }
  return a.column_sum(side_by_side(by_head));
}

Array joint(Arithmetic& a, Slice in) {
  in.inputs["forward"] = saved_for_backward(a, in);
  const Array saved = row_statistics(a, in);
  const Scores scores = scores_of(a, in);
  const Array probabilities = probabilities_of(a, in, scores.masked, saved);
  const Array grad = through_scale(a, in, scores, through_softmax(a, in, saved, probabilities));
  return stacked({column_range(in["forward"], 0, in["v"].cols()), a.matmul(grad, in["k"]),
                  a.matmul(transposed(grad), in["q"]),
                  a.matmul(transposed(probabilities), in["grad_out"])});
}

}  // namespace ulpgate::attention
