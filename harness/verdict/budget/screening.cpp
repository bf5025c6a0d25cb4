#include "harness/verdict/budget/screening.h"

#include <algorithm>
#include <set>

#include "harness/verdict/budget/element_bounds.h"
#include "harness/verdict/budget/row_flags.h"
#include "reference/backend/elementwise.h"

namespace ulpgate {
namespace {

using functions::Screen;

constexpr std::size_t suspects_per_measure = 8;
constexpr std::size_t measures = functions::signature_of<functions::Scores>.results;
/// Of a row's RMS noise, in a generous bound.
constexpr double generous_noises = 32;

using Ranking = std::vector<std::pair<double, Index>>;

struct ScreenedBlock {
  UlpCounts comparison;
  std::array<Ranking, measures> rankings;
  Rows open;
};

Rows most_suspect(const std::vector<ScreenedBlock>& blocks) {
  std::set<Index> suspects;
  for (std::size_t measure = 0; measure < measures; ++measure) {
    Ranking all;
    for (const ScreenedBlock& block : blocks) {
      std::ranges::copy(block.rankings.at(measure), std::back_inserter(all));
    }
    const std::size_t count = std::min(suspects_per_measure, all.size());
    std::ranges::partial_sort(all, all.begin() + static_cast<Index>(count), std::less(),
                              [](const auto& each) { return std::pair(-each.first, each.second); });
    for (const auto& [score, row] : std::span(all).first(count)) {
      suspects.insert(row);
    }
  }
  return {suspects.begin(), suspects.end()};
}

}  // namespace

Screened screen_output(const ReplaySource& source, const Tensor& out, double allowed_ulp,
                       bool clears) {
  const OutputForm form = source.form();
  const BoundEstimates estimates(form);
  const std::vector<Rows> blocks = source.blocks(rows_from(0, form.rows()));
  std::vector<ScreenedBlock> results(blocks.size());
  for_each_on(form.backend, blocks.size(), [&](std::size_t number) {
    const Rows& block = blocks[number];
    ScreenedBlock& result = results[number];
    const Screening screening = source.screen(block, /*is_quick=*/true);
    const Array values = out.gather(block);
    result.comparison = compare_block(form.dtype, block, values, screening.expected,
                                      screening.reference, allowed_ulp);
    const Array sums = reduce_rows(Screen{layout(form.dtype), estimates.first_weight()}, values,
                                   screening.reference, screening.noisy);
    const auto scores = elementwise(
        functions::Scores{static_cast<double>(form.cols())}, column_of(sums, Screen::largest),
        column_of(sums, Screen::largest_ulp), column_of(sums, Screen::squares),
        column_of(sums, Screen::bias), column_of(sums, Screen::variance));
    std::ranges::transform(scores, result.rankings.begin(),
                           [&](const Array& each) { return worst_of_runs(block, each); });
    // A few rows are replayed more cheaply later, with those of other blocks.
    const std::size_t tolerated = block.size() / 4;
    result.open = rows_above(block, column_of(sums, Screen::excess), 0);
    if (clears && result.open.size() > tolerated) {
      result.open = estimates.rows_left_open(block, screening, values, tolerated);
    }
  });

  Screened all{{}, most_suspect(results), {}, {}};
  for (std::size_t number = 0; const ScreenedBlock& result : results) {
    all.comparison += result.comparison;
    std::ranges::copy(result.open, std::back_inserter(all.open));
    if (std::ranges::max(result.rankings[1]).first >= generous_noises) {
      all.gross.push_back(blocks[number]);
    }
    ++number;
  }
  std::ranges::sort(all.open);
  return all;
}

Array generous_shares(Format dtype, const Screening& screening, const Array& values) {
  const Layout format = layout(dtype);
  const Array sums = reduce_rows(Screen{format, 0}, values, screening.reference, screening.noisy);
  Array shares(values.rows(), values.cols());
  for (Index row = 0; row < values.rows(); ++row) {
    const double noise =
        std::sqrt(sums(Screen::variance, row) / static_cast<double>(values.cols()));
    for (Index col = 0; col < values.cols(); ++col) {
      const double value = values(row, col);
      const double expected = screening.reference(row, col);
      shares(row, col) = std::isfinite(value) && std::isfinite(expected)
                             ? std::abs(value - expected) /
                                   (generous_noises * noise + 8 * ulp_at(format, expected))
                             : ulp_distance(format, value, round_to(format, expected));
    }
  }
  return shares;
}

}  // namespace ulpgate
