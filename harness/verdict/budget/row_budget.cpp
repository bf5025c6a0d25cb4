#include "harness/verdict/budget/row_budget.h"

#include <algorithm>
#include <cmath>

#include "reference/arithmetic/product.h"
#include "reference/numbers/random.h"
#include "reference/numbers/reduce.h"
#include "reference/numbers/vectorise.h"

namespace ulpgate {
namespace {

void add_each(std::vector<Sample>& sums, const std::vector<Sample>& more) {
  sums.resize(std::max(sums.size(), more.size()));
  for (std::size_t i = 0; i < more.size(); ++i) {
    sums[i] += more[i];
  }
}

/// Each element's largest distance from the reference, over `results`. It is NaN if any is.
ULPGATE_VECTORISED std::vector<double> farthest(const std::vector<Array>& results, Index row,
                                                std::span<const double> reference) {
  std::vector<double> distances(reference.size());
  for (const Array& result : results) {
    const std::span<const double> values = result.row(row);
    for (std::size_t j = 0; j < reference.size(); ++j) {
      distances[j] = larger(distances[j], std::abs(values[j] - reference[j]));
    }
  }
  return distances;
}

ULPGATE_VECTORISED std::vector<double> variances(const std::vector<Array>& results, Index row,
                                                 std::span<const double> reference) {
  std::vector<double> means(reference.size());
  for (const Array& result : results) {
    const std::span<const double> values = result.row(row);
    for (std::size_t j = 0; j < reference.size(); ++j) {
      means[j] += (values[j] - reference[j]) * (values[j] - reference[j]) / noise_replays;
    }
  }
  return means;
}

/// A row's elements, laid out so that loops over them vectorise. Those that are not judged have no
/// precision.
class Columns {
 public:
  explicit Columns(const std::vector<RowBudget::Element>& elements)
      : all_(3, std::ssize(elements)) {
    for (Index j = 0; const RowBudget::Element& element : elements) {
      all_(0, j) = element.kind == RowBudget::Kind::judged ? element.reference : 0;
      all_(1, j) = element.drift;
      all_(2, j++) = element.precision;
    }
  }
  [[nodiscard]] Index size() const { return all_.cols(); }
  [[nodiscard]] const double* reference() const { return all_.row(0).data(); }
  [[nodiscard]] const double* drift() const { return all_.row(1).data(); }
  [[nodiscard]] const double* precision() const { return all_.row(2).data(); }

 private:
  Array all_;
};

ULPGATE_VECTORISED Sample sample_of(const Columns& columns, const double* values) {
  const double* reference = columns.reference();
  const double* drift = columns.drift();
  const double* precision = columns.precision();
  const auto error_at = [=](Index j) {
    const double error = values[j] - reference[j];
    return std::abs(error) < infinity ? error : 0;
  };
  const auto square_at = [=](Index j) {
    const double beyond_drift = larger(0, std::abs(error_at(j)) - drift[j]) * precision[j];
    return beyond_drift * beyond_drift;
  };
  const auto bias_at = [=](Index j) {
    return reference[j] * precision[j] * error_at(j) * precision[j];
  };
  return {sum_over(columns.size(), square_at), sum_over(columns.size(), bias_at)};
}

/// Writes the errors of a noisy replay, after its last rounding, and returns their bias.
ULPGATE_VECTORISED double normalise(const Columns& columns, const double* values,
                                    const double* last_rounding, const double* last_noise,
                                    double* errors) {
  const double* reference = columns.reference();
  const double* precision = columns.precision();
  for (Index j = 0, size = columns.size(); j < size; ++j) {
    const double error = values[j] - reference[j] + last_rounding[j] * last_noise[j];
    errors[j] = precision[j] != 0 ? error * precision[j] : 0;
  }
  return sum_over(columns.size(), [=](Index j) { return errors[j] * reference[j] * precision[j]; });
}

ULPGATE_VECTORISED Array rounded_to(Layout format, const Array& values) {
  return map(values, [format](double x) { return round_to(format, x); });
}

/// What a short accumulator may add to an element.
double loss_at(const Replays& replays, Index row, Index col) {
  return replays.lossy.size() == 0 ? 0 : replays.lossy(row, col) - replays.reference(row, col);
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

}  // namespace

Sample& Sample::operator+=(const Sample& other) {
  squares += other.squares;
  bias += other.bias;
  return *this;
}

Spread& Spread::operator+=(const Spread& other) {
  count += other.count;
  gram = gram + other.gram;
  std::ranges::transform(noisy_bias, other.noisy_bias, noisy_bias.begin(), std::plus());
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

Limits limits_of(const Spread& spread, double comparisons) {
  if (spread.count == 0) {
    return {};
  }
  // For two different replays a and b, (a · b)² estimates tr(C²).
  double trace_of_square = 0;
  for (Index a = 0; a < noise_replays; ++a) {
    for (Index b = 0; b < a; ++b) {
      trace_of_square += spread.gram(a, b) * spread.gram(a, b);
    }
  }
  trace_of_square /= noise_replays * (noise_replays - 1) / 2.0;
  double bias_variance = 0;
  for (const double bias : spread.noisy_bias) {
    bias_variance += bias * bias / noise_replays;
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

RowBudget::RowBudget(const Replays& replays, Index row, Format dtype, Index all_rows, Spread& pool)
    : dtype_(dtype) {
  std::vector<double> last_rounding;
  bound_elements(replays, row, all_rows, last_rounding);
  const Spread spread = measure_spread(replays, row, last_rounding);
  limits_ = limits_of(spread, static_cast<double>(all_rows));
  pool += spread;
}

void RowBudget::bound_elements(const Replays& replays, Index row, Index all_rows,
                               std::vector<double>& last_rounding) {
  const Layout format = layout(dtype_);
  const std::span<const double> reference = replays.reference.row(row);
  const std::vector<double> drift = farthest(replays.drifted, row, reference);
  const std::vector<double> by_recipe = farthest(replays.permitted, row, reference);
  const std::vector<double> variance = variances(replays.noisy, row, reference);
  const double deviations =
      cached_deviations(static_cast<double>(all_rows) * static_cast<double>(reference.size()));
  // An fp64 output is still the result of fp32 arithmetic.
  const Layout last_format = dtype_ == Format::fp64 ? layout(Format::fp32) : format;

  elements_.resize(reference.size());
  last_rounding.resize(reference.size());
  for (std::size_t j = 0; j < reference.size(); ++j) {
    Element& element = elements_[j];
    element.reference = reference[j];
    const double size = std::abs(reference[j]);
    const double deviation = std::sqrt(variance[j]);
    const double loss = std::abs(loss_at(replays, row, static_cast<Index>(j)));
    const double reach = drift[j] + loss + by_recipe[j] + deviations * deviation;
    const bool is_held = replays.saturates && std::isfinite(reach) && size <= format.largest;
    const double top = is_held ? std::min(size + reach, format.largest) : size + reach;
    if (!std::isfinite(size)) {
      element.kind = Kind::non_finite;
    } else if (!std::isfinite(round_to(format, top))) {
      const bool certain = size > reach && !std::isfinite(round_to(format, size - reach));
      element.kind = certain ? Kind::overflows : Kind::undecidable;
    } else {
      last_rounding[j] = ulp_at(last_format, size + deviation) / 2;
      element.bound = reach + ulp_at(last_format, top) / 2;
      element.drift = drift[j] + loss;
      element.precision = 1 / std::sqrt(variance[j] + last_rounding[j] * last_rounding[j] / 3);
    }
  }
}

Spread RowBudget::measure_spread(const Replays& replays, Index row,
                                 const std::vector<double>& last_rounding) const {
  const auto cols = static_cast<Index>(elements_.size());
  Spread spread;
  for (Index col = 0; const Element& element : elements_) {
    const double loss = loss_at(replays, row, col++);
    if (element.kind == Kind::judged) {
      const double gain = std::abs(element.reference) * element.precision;
      spread.count += 1;
      spread.drift_bias += gain * (element.drift - std::abs(loss)) * element.precision;
      spread.loss -= element.reference * element.precision * loss * element.precision;
      spread.signal += gain * gain;
    }
  }

  Array normalised(noise_replays, cols);
  const Columns columns(elements_);
  for (std::size_t i = 0; i < noise_replays; ++i) {
    const Array values = row_range(replays.noisy[i], row, 1);
    const Array last_noise = rounding_noise(values, layout(dtype_), random_bits(i, UINT64_MAX));
    spread.noisy_bias.at(i) = normalise(columns, values.data(), last_rounding.data(),
                                        last_noise.data(), &normalised(static_cast<Index>(i), 0));
  }
  spread.gram = product(normalised, normalised);

  const auto sample_rounded = [&](const Array& result) {
    return sample_of(columns, rounded_to(layout(dtype_), row_range(result, row, 1)).data());
  };
  std::ranges::transform(replays.permitted, std::back_inserter(spread.permitted), sample_rounded);
  std::ranges::transform(replays.drifted, std::back_inserter(spread.drifted), sample_rounded);
  return spread;
}

Sample RowBudget::sample(std::span<const double> values) const {
  return sample_of(Columns(elements_), values.data());
}

double RowBudget::share(std::size_t col, double value) const {
  const Element& element = elements_[col];
  switch (element.kind) {
    case Kind::judged:
      return std::isfinite(value) ? std::abs(value - element.reference) / element.bound : infinity;
    case Kind::undecidable:
      return 0;
    default:
      return ulp_distance(layout(dtype_), value, round_to(dtype_, element.reference));
  }
}

double RowBudget::mean_error_in_ulp(std::span<const double> values) const {
  double errors = 0;
  double ulps = 0;
  for (std::size_t col = 0; const Element& element : elements_) {
    const double error =
        (values[col++] - element.reference) * std::copysign(1.0, element.reference);
    if (element.kind == Kind::judged && std::isfinite(error)) {
      errors += error;
      ulps += ulp_at(layout(dtype_), element.reference);
    }
  }
  return ulps == 0 ? 0 : errors / ulps;
}

bool RowBudget::is_within_bounds(std::span<const double> values) const {
  for (std::size_t col = 0; col < values.size(); ++col) {
    if (share(col, values[col]) > 1) {
      return false;
    }
  }
  return true;
}

}  // namespace ulpgate
