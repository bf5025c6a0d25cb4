#include "harness/verdict/tests/emulated_kernels.h"

#include <algorithm>
#include <numeric>

namespace ulpgate::testing {
namespace {

using Floats = std::vector<float>;

float sum_pairwise(std::span<const float> terms) {
  const std::size_t half = terms.size() / 2;
  return half == 0 ? terms[0] : sum_pairwise(terms.first(half)) + sum_pairwise(terms.subspan(half));
}

float sum(const Floats& terms, SumOrder order) {
  if (order == SumOrder::forward) {
    return std::accumulate(terms.begin(), terms.end(), 0.0F);
  }
  if (order == SumOrder::backward) {
    return std::accumulate(terms.rbegin(), terms.rend(), 0.0F);
  }
  std::array<float, 4> lanes{};
  for (std::size_t i = 0; i < terms.size(); ++i) {
    lanes[i % lanes.size()] += terms[i];
  }
  return order == SumOrder::lanes ? sum_pairwise(lanes) : sum_pairwise(terms);
}

class Emulator {
 public:
  Emulator(const Problem& problem, const Variant& variant) : problem_(problem), variant_(variant) {
    for (const auto& [name, tensor] : problem.inputs) {
      const Array values = tensor.slice(0, tensor.rows());
      for (Index i = 0; i < values.rows(); ++i) {
        rows_[name].emplace_back(values.row(i).begin(), values.row(i).end());
      }
    }
  }

  [[nodiscard]] Floats rms_norm(Index row) const {
    Floats x = at("x", row);
    const float inverse = 1 / std::sqrt(dot(x, x) / static_cast<float>(x.size()) + number("eps"));
    std::ranges::transform(x, at("weight", 0), x.begin(), [&](float value, float weight) {
      return stored(value * inverse) * weight;
    });
    return x;
  }

  [[nodiscard]] Floats attention(Index row) const {
    const Index seq = problem_.sizes.at("seq");
    const Index first = row - row % seq;
    const Index end = std::get<bool>(problem_.attributes.at("causal")) ? row + 1 : first + seq;
    Floats sums(at("q", row).size());
    float top = -std::numeric_limits<float>::infinity();
    float total = 0;
    for (Index start = first; start < end; start += variant_.key_block) {
      Floats scores;
      for (Index key = start; key < std::min(start + variant_.key_block, end); ++key) {
        scores.push_back(dot(at("q", row), at("k", key)) * number("scale"));
      }
      const float new_top = std::max(top, std::ranges::max(scores));
      const float factor = std::exp(top - new_top);
      top = new_top;
      total *= factor;
      std::ranges::for_each(sums, [&](float& each) { each *= factor; });
      Index key = start;
      for (const float score : scores) {
        const float weight = std::exp(score - top);
        const float factor_of_v = stored(weight);
        total += variant_.order == SumOrder::backward ? factor_of_v : weight;
        std::ranges::transform(sums, at("v", key++), sums.begin(), [&](float sofar, float value) {
          return sofar + factor_of_v * value;
        });
      }
    }
    std::ranges::for_each(sums, [&](float& each) { each /= total; });
    return sums;
  }

  [[nodiscard]] Floats swiglu_mlp(Index row) const {
    Floats hidden;
    for (Index unit = 0; unit < problem_.sizes.at("i"); ++unit) {
      const float gate = stored(dot(at("x", row), at("w_gate", unit)));
      const float up = stored(dot(at("x", row), at("w_up", unit)));
      hidden.push_back(stored(stored(gate / (1 + std::exp(-gate))) * up));
    }
    Floats out;
    for (const Floats& weights : rows_.at("w_down")) {
      out.push_back(dot(hidden, weights));
    }
    return out;
  }

 private:
  [[nodiscard]] const Floats& at(const std::string& name, Index row) const {
    return rows_.at(name)[static_cast<std::size_t>(row)];
  }
  [[nodiscard]] float number(const std::string& name) const {
    return static_cast<float>(std::get<double>(problem_.attributes.at(name)));
  }
  [[nodiscard]] float stored(float x) const {
    return variant_.rounds_inside ? static_cast<float>(round_to(problem_.dtype, x)) : x;
  }
  [[nodiscard]] float dot(Floats a, const Floats& b) const {
    std::ranges::transform(a, b, a.begin(), std::multiplies());
    return sum(a, variant_.order);
  }

  const Problem& problem_;
  Variant variant_;
  std::map<std::string, std::vector<Floats>> rows_;
};

}  // namespace

Tensor emulate(const Problem& problem, const Variant& variant) {
  const std::map<std::string, Floats (Emulator::*)(Index) const> kernels = {
      {"rms_norm", &Emulator::rms_norm},
      {"attention", &Emulator::attention},
      {"swiglu_mlp", &Emulator::swiglu_mlp}};
  const Emulator emulator(problem, variant);
  Tensor out(problem.dtype, shape_of(problem.op->output_dimensions, problem.sizes));
  for (Index row = 0; row < out.rows(); ++row) {
    const Floats values = (emulator.*kernels.at(problem.op->name))(row);
    out.write(row * out.cols(), std::vector<double>(values.begin(), values.end()));
  }
  return out;
}

Problem stress_problem(const std::string& op, const std::string& name, Format dtype,
                       const Sizes& sizes, std::uint64_t seed) {
  for (Case each : stress_cases(*find_op(op), dtype)) {
    if (each.name == name) {
      for (const auto& [dimension, size] : sizes) {
        each.sizes.at(dimension) = size;
      }
      return generate_problem(*find_op(op), each, dtype, seed);
    }
  }
  throw std::invalid_argument("no case " + name);
}

Tensor altered(const Tensor& tensor, const std::function<double(double, Index)>& change) {
  std::vector<double> values(static_cast<std::size_t>(tensor.size()));
  tensor.read(0, values);
  Index flat = 0;
  for (double& value : values) {
    value = change(value, flat++);
  }
  Tensor result(tensor.format(), tensor.shape());
  result.write(0, values);
  return result;
}

}  // namespace ulpgate::testing
