#include "harness/verdict/budget/screening.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "harness/base/parallel.h"
#include "harness/verdict/budget/replays.h"
#include "reference/numbers/reduce.h"
#include "reference/numbers/vectorise.h"

namespace ulpgate {
namespace {

constexpr std::size_t suspects_per_measure = 8;

/// A row's RMS error, largest error and bias, each over its noise, and its largest error in ULP.
/// The RMS alone misses single wrong elements; all but the last miss wrong small ones.
using Scores = std::array<double, 4>;

/// Overwrites `values`.
ULPGATE_VECTORISED Scores score_row(double* values, const double* reference, Index count,
                                    double noise, Layout format) {
  double* errors = values;  // positive away from zero
  for (Index j = 0; j < count; ++j) {
    const double error = values[j] - reference[j];
    const double unmatched = is_same(values[j], reference[j]) ? 0 : infinity;
    const double outward = reference[j] < 0 ? -error : error;
    errors[j] = std::abs(error) < infinity ? outward : unmatched;
  }
  const double largest = max_over(count, [=](Index j) { return std::abs(errors[j]); });
  if (largest == infinity) {
    return {infinity, infinity, infinity, infinity};
  }
  const double largest_ulps =
      max_over(count, [=](Index j) { return std::abs(errors[j]) / ulp_at(format, reference[j]); });
  if (std::isnan(noise)) {  // something overflows, which only the full budget can place
    return {infinity, 0, 0, largest_ulps};
  }
  const double squares = sum_over(count, [=](Index j) { return errors[j] * errors[j]; });
  const double bias = sum_over(count, [=](Index j) { return errors[j]; });
  noise = std::max(noise, std::numeric_limits<double>::min());
  return {std::sqrt(squares) / noise, largest / noise, std::abs(bias) / noise, largest_ulps};
}

ULPGATE_VECTORISED double summed_variance(const double* noisy, const double* reference, Index count,
                                          Layout format) {
  return sum_over(count, [=](Index j) {
    const double error = noisy[j] - reference[j];
    const double ulp = ulp_at(format, reference[j]);
    const double variance = error * error + ulp * ulp * (1.0 / 12);
    return std::abs(reference[j]) < infinity ? variance : 0;
  });
}

}  // namespace

void Screening::set_noise(Index row, std::span<const double> noisy, std::span<const double> exact,
                          const Layout& format) {
  const Index cols = std::ssize(noisy);
  row_noise[static_cast<std::size_t>(row)] = std::sqrt(
      summed_variance(noisy.data(), exact.data(), cols, format) / static_cast<double>(cols));
  std::ranges::transform(noisy, exact, errors.begin() + row * cols, [](double value, double right) {
    return static_cast<float>(value - right);
  });
}

Screening screen(const Slicer& slicer, const Points& allowed) {
  const Problem& problem = slicer.problem();
  const Roundings roundings = noisiest_roundings(*problem.op, storage_format(problem), allowed);
  Screening screening(slicer.rows(), slicer.cols());
  screening.reference = slicer.sweep([&](const Slice& slice, Index first_row) {
    ExactRun survey(Care::rough);
    Array reference = problem.op->formula(survey, slice);
    Noise noise(survey, roundings, 0, static_cast<std::uint64_t>(first_row));
    const Array noisy = problem.op->formula(noise, slice);
    for (Index row = 0; row < reference.rows(); ++row) {
      screening.set_noise(first_row + row, noisy.row(row), reference.row(row),
                          layout(problem.dtype));
    }
    return reference;
  });
  return screening;
}

Rows suspect_rows(const Screening& screening, const Tensor& out) {
  std::vector<Scores> scores(screening.row_noise.size());
  parallel_for(scores.size(), [&](std::size_t number) {
    const auto row = static_cast<Index>(number);
    scores[number] = score_row(out.slice(row, 1).data(), screening.reference.row(row).data(),
                               out.cols(), screening.row_noise[number], layout(out.format()));
  });
  std::vector<std::size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  const auto last =
      order.begin() + static_cast<Index>(std::min(suspects_per_measure, order.size()));
  std::set<Index> suspects;
  for (std::size_t measure = 0; measure < Scores().size(); ++measure) {
    std::ranges::partial_sort(order, last, std::less(), [&](std::size_t row) {
      return std::pair(-scores[row].at(measure), row);
    });
    suspects.insert(order.begin(), last);
  }
  return {suspects.begin(), suspects.end()};
}

RowSample sample_rows(Index rows, Index width, Index group) {
  const Index wanted = std::clamp<Index>((1 << 17) / width, 48, 512);
  if (rows <= 2 * wanted) {
    Rows all(static_cast<std::size_t>(rows));
    std::iota(all.begin(), all.end(), 0);
    return {all, {}};
  }
  // One row from each of `wanted` equal parts.
  RowSample sample;
  for (Index i = 0; i < wanted; ++i) {
    const Index first = i * rows / wanted;
    const auto length = static_cast<std::uint64_t>((i + 1) * rows / wanted - first);
    sample.random.push_back(
        first + static_cast<Index>(random_bits(0, static_cast<std::uint64_t>(i)) % length));
  }
  for (const Index row : std::set<Index>{0, 1, group - 1, rows - group, rows - 2, rows - 1}) {
    if (!std::ranges::binary_search(sample.random, row)) {
      sample.edges.push_back(row);
    }
  }
  return sample;
}

}  // namespace ulpgate
