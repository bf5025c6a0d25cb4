#include "harness/verdict/screening.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "harness/base/parallel.h"
#include "harness/verdict/replays.h"

namespace ulpgate {
namespace {

constexpr std::size_t suspects_per_measure = 8;

/// A row's RMS error, largest error and bias, each over its noise, and its largest error in ULP.
/// The RMS alone misses single wrong elements; all but the last miss wrong small ones.
using Scores = std::array<double, 4>;

Scores score_row(std::span<const double> values, std::span<const double> reference, double noise,
                 const Layout& format) {
  double squares = 0;
  double largest = 0;
  double bias = 0;
  double largest_ulps = 0;
  for (std::size_t j = 0; j < values.size(); ++j) {
    if (!std::isfinite(values[j]) || !std::isfinite(reference[j])) {
      if (ulp_distance(format, values[j], reference[j]) != 0) {
        return {infinity, infinity, infinity, infinity};
      }
      continue;
    }
    const double error = values[j] - reference[j];
    squares += error * error;
    largest = std::max(largest, std::abs(error));
    bias += reference[j] < 0 ? -error : error;
    largest_ulps = std::max(largest_ulps, std::abs(error) / ulp_at(format, reference[j]));
  }
  if (std::isnan(noise)) {  // something overflows, which only the full budget can place
    return {infinity, 0, 0, largest_ulps};
  }
  noise = std::max(noise, std::numeric_limits<double>::min());
  return {std::sqrt(squares) / noise, largest / noise, std::abs(bias) / noise, largest_ulps};
}

}  // namespace

double rms_noise(std::span<const double> noisy, std::span<const double> reference,
                 const Layout& format) {
  double squares = 0;
  for (std::size_t j = 0; j < noisy.size(); ++j) {
    if (std::isfinite(reference[j])) {
      const double error = noisy[j] - reference[j];
      const double ulp = ulp_at(format, reference[j]);
      squares += error * error + ulp * ulp / 12;
    }
  }
  return std::sqrt(squares / static_cast<double>(noisy.size()));
}

Screening screen(const Slicer& slicer, const Points& allowed) {
  const Problem& problem = slicer.problem();
  const Roundings roundings = noisiest_roundings(problem, allowed);
  Screening screening{Array(slicer.rows(), slicer.cols()),
                      std::vector<double>(static_cast<std::size_t>(slicer.rows()))};
  const std::vector<Rows> blocks = slicer.blocks(slicer.all_rows());
  parallel_for(blocks.size(), [&](std::size_t number) {
    const Rows& block = blocks[number];
    const Slice slice = slicer.slice(block);
    Survey survey(Care::rough);
    const Array reference = problem.op->formula(survey, slice);
    Noise noise(survey, roundings, 0, number);
    const Array noisy = problem.op->formula(noise, slice);
    scatter(reference, block, screening.reference);
    for (std::size_t i = 0; i < block.size(); ++i) {
      const auto row = static_cast<Index>(i);
      screening.row_noise[static_cast<std::size_t>(block[i])] =
          rms_noise(noisy.row(row), reference.row(row), layout(problem.dtype));
    }
  });
  return screening;
}

Rows suspect_rows(const Screening& screening, const Tensor& out) {
  std::vector<Scores> scores(screening.row_noise.size());
  parallel_for(scores.size(), [&](std::size_t number) {
    const auto row = static_cast<Index>(number);
    scores[number] = score_row(out.slice(row, 1).row(0), screening.reference.row(row),
                               screening.row_noise[number], layout(out.format()));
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
  // One row from each of `wanted` equal stretches.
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
