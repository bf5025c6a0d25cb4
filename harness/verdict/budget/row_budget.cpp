#include "harness/verdict/budget/row_budget.h"

#include <algorithm>
#include <cmath>

#include "reference/backend/elementwise.h"

namespace ulpgate {
namespace {

/// The noisy replays, and the reference.
constexpr Index gram_side = noise_replays + 1;

void add_each(std::vector<Sample>& sums, const std::vector<Sample>& more) {
  sums.resize(std::max(sums.size(), more.size()));
  for (std::size_t i = 0; i < more.size(); ++i) {
    sums[i] += more[i];
  }
}

/// Each element's largest distance from the reference, over `results`. It is NaN if any is.
Array farthest(const std::vector<Array>& results, const Array& reference) {
  Array distances = 0;
  for (const Array& result : results) {
    distances = elementwise(functions::Farthest(), distances, result, reference);
  }
  return distances;
}

Array variances(const std::vector<Array>& noisy, const Array& reference) {
  static_assert(noise_replays % 4 == 0);
  Array squares = 0;
  for (std::size_t i = 0; i < noise_replays; i += 4) {
    squares = elementwise(functions::AddSquares(), squares, reference, noisy.at(i), noisy.at(i + 1),
                          noisy.at(i + 2), noisy.at(i + 3));
  }
  return squares * (1.0 / noise_replays);
}

/// The quantile is slow beside a short row, and every row of a tensor asks for the same two.
double cached_deviations(double comparisons) {
  thread_local std::map<double, double> known;
  const auto [entry, is_new] = known.try_emplace(comparisons);
  if (is_new) {
    entry->second = deviations_allowed(comparisons);
  }
  return entry->second;
}

/// For each gram: an estimate of tr(C²) for the errors' correlations C, and the bias's variance.
Array moments_of(const Array& grams) {
  // For two different replays a and b, (a · b)² estimates tr(C²).
  static const auto weights = [] {
    Array pairs(gram_side, gram_side, 0);
    Array biases(gram_side, gram_side, 0);
    for (Index a = 0; a < noise_replays; ++a) {
      std::fill_n(pairs.row(a).begin(), a, 2.0 / (noise_replays * (noise_replays - 1)));
      biases(noise_replays, a) = 1.0 / noise_replays;
    }
    return std::pair(pairs.reshaped(1, pairs.size()), biases.reshaped(1, biases.size()));
  }();
  return reduce_rows(functions::WeightedSquares(), grams, weights.first, weights.second).on_host();
}

/// The limits for one of `comparisons` such groups of elements.
Limits limits_from(const Spread& spread, double trace_of_square, double bias_variance,
                   double comparisons) {
  if (spread.count == 0) {
    return {};
  }
  // A correct rounding order's own errors are the least that must be allowed.
  double rms = std::sqrt(noise_replays / (noise_replays - 2.0));  // the deviations are estimates
  double bias = 0;
  for (const Sample& sample : spread.permitted) {
    rms = std::max(rms, std::sqrt(sample.squares / spread.count));
    bias = std::max(bias, std::abs(sample.bias) + spread.drift_bias);
  }
  // Drift can also tip every tie of the last rounding one way.
  for (const Sample& sample : spread.drifted) {
    bias = std::max(bias, std::abs(sample.bias));
  }
  return {spread.count, rms * rms_allowed(spread.count, trace_of_square, comparisons),
          bias + cached_deviations(comparisons) * std::sqrt(bias_variance),
          std::max(spread.loss, 0.0)};
}

std::vector<Sample> samples_of(const RowBudgets& budgets, const Array& values) {
  const Array sums = reduce_rows(functions::SampleTerms{layout(budgets.dtype)}, values,
                                 budgets.reference, budgets.drifts, budgets.precisions)
                         .on_host();
  std::vector<Sample> samples;
  samples.reserve(static_cast<std::size_t>(sums.cols()));
  for (Index row = 0; row < sums.cols(); ++row) {
    samples.push_back({sums(0, row), sums(1, row)});
  }
  return samples;
}

Array grams_of(const RowBudgets& budgets, const std::vector<Array>& noisy, const Array& half_ulps) {
  std::vector<Array> vectors;
  vectors.reserve(gram_side);
  for (const Array& result : noisy) {
    const functions::Normalise normalise{layout(budgets.dtype),
                                         random_bits(vectors.size(), UINT64_MAX)};
    vectors.push_back(
        elementwise(normalise, result, budgets.reference, budgets.precisions, half_ulps));
  }
  vectors.push_back(elementwise(functions::Gain(), budgets.reference, budgets.precisions));
  return grams(side_by_side(vectors), gram_side);
}

}  // namespace

Sample& Sample::operator+=(const Sample& other) {
  squares += other.squares;
  bias += other.bias;
  return *this;
}

Spread& Spread::operator+=(const Spread& other) {
  count += other.count;
  gram = gram + other.gram;
  add_each(permitted, other.permitted);
  add_each(drifted, other.drifted);
  drift_bias += other.drift_bias;
  loss += other.loss;
  signal += other.signal;
  return *this;
}

double Limits::rms_share(const Sample& sample) const {
  return sample.squares == 0 ? 0 : std::sqrt(sample.squares / count) / rms;
}

double Limits::bias_share(const Sample& sample) const {
  return sample.bias == 0 ? 0 : std::abs(sample.bias) / (bias + (sample.bias < 0 ? loss : 0));
}

Spread RowSpreads::pooled(const Array& chosen) const {
  Spread total;
  for (Index row = 0; row < chosen.size(); ++row) {
    if (chosen[row] != 0) {
      total += rows[static_cast<std::size_t>(row)];
    }
  }
  total.gram = product(chosen, grams, Terms::down_columns).on_host();
  return total;
}

Limits limits_of(const Spread& spread) {
  const Array moments = moments_of(spread.gram);
  return limits_from(spread, moments[0], moments[1], 1);
}

RowBudgets::RowBudgets(const Replays& replays, Format output_dtype, Index all_rows,
                       RowSpreads& spreads)
    : dtype(output_dtype), reference(replays.reference) {
  const Layout format = layout(dtype);
  const Array& lossy = replays.lossy.size() == 0 ? reference : replays.lossy;
  // An fp64 output is still the result of fp32 arithmetic.
  const functions::Bound bound{
      format, dtype == Format::fp64 ? layout(Format::fp32) : format,
      cached_deviations(static_cast<double>(all_rows) * static_cast<double>(reference.cols())),
      replays.saturates ? format.largest : infinity};
  Array half_ulps;
  std::tie(kinds, bounds, drifts, precisions, half_ulps) = std::tuple_cat(elementwise(
      bound, reference, farthest(replays.drifted, reference),
      farthest(replays.permitted, reference), variances(replays.noisy, reference), lossy));

  spreads = {std::vector<Spread>(static_cast<std::size_t>(reference.rows())),
             grams_of(*this, replays.noisy, half_ulps)};
  for (const auto& [results, samples] :
       {std::pair(&replays.permitted, &Spread::permitted), {&replays.drifted, &Spread::drifted}}) {
    for (const Array& result : *results) {
      for (std::size_t place = 0; const Sample& sample : samples_of(*this, result)) {
        (spreads.rows[place++].*samples).push_back(sample);
      }
    }
  }
  using functions::Survey;
  const Array sums =
      reduce_rows(Survey{format}, kinds, reference, drifts, precisions, lossy).on_host();
  const Array moments = moments_of(spreads.grams);
  for (Index place = 0; Spread & spread : spreads.rows) {
    spread.count = sums(Survey::judged, place);
    spread.drift_bias = sums(Survey::drift_bias, place);
    spread.loss = sums(Survey::loss, place);
    spread.signal = sums(Survey::signal, place);
    rows.push_back(
        {limits_from(spread, moments(0, place), moments(1, place), static_cast<double>(all_rows)),
         static_cast<Index>(sums(Survey::undecidable, place)),
         sums(Survey::substantial, place) > 0});
    ++place;
  }
}

RowBudgets RowBudgets::row(Index place) const {
  RowBudgets one;
  one.dtype = dtype;
  for (const auto member : arrays) {
    one.*member = row_range(this->*member, place, 1);
  }
  one.rows = {rows.at(static_cast<std::size_t>(place))};
  return one;
}

Array RowBudgets::shares(const Array& values) const {
  return elementwise(functions::Share{layout(dtype)}, values, kinds, reference, bounds);
}

std::vector<RowUse> RowBudgets::use(const Array& values) const {
  const Array largest = row_max(shares(values)).on_host();
  std::vector<RowUse> uses;
  for (const Sample& sample : samples_of(*this, values)) {
    uses.push_back({largest[std::ssize(uses)], sample});
  }
  return uses;
}

double RowBudgets::mean_error_in_ulp(const Array& values) const {
  const Array sums = reduce_all(functions::MeanError{layout(dtype)}, values, reference, precisions);
  return sums[1] == 0 ? 0 : sums[0] / sums[1];
}

}  // namespace ulpgate
