#include "harness/verdict/budget/element_bounds.h"

#include <algorithm>

#include "harness/base/parallel.h"
#include "harness/verdict/budget/statistics.h"
#include "reference/numbers/vectorise.h"

namespace ulpgate {
namespace {

/// A variance is estimated as if there were this many more replays with no error, so that one
/// replay which happens to be far off does not clear a wrong element.
constexpr double prior_replays = 3;

/// How far each value lies beyond the last rounding and the first estimate of its noise. It is NaN
/// where a correct kernel may overflow, and such a row is a suspect of the screening.
ULPGATE_VECTORISED void find_excess(Layout format, const double* reference, const float* noise,
                                    double noise_weight, Index count, double* values) {
  for (Index j = 0; j < count; ++j) {
    const double error = std::abs(values[j] - reference[j]);
    const double unmatched = is_same(values[j], round_to(format, reference[j])) ? 0 : infinity;
    const double beyond_rounding =
        error < infinity ? error - ulp_at(format, reference[j]) / 2 : unmatched;
    values[j] = beyond_rounding - noise_weight * std::abs(noise[j]);
  }
}

struct OpenElement {
  Index row = 0;  ///< within its block
  Index col = 0;
  double reference = 0;
  double error = 0;      ///< beyond the last rounding
  double squares = 0;    ///< of its noisy replays' errors
  double by_recipe = 0;  ///< the largest error of a permitted order
};

class Estimates {
 public:
  Estimates(const ReplaySource& source, const Screening& screening, const Tensor& out)
      : source_(source),
        screening_(screening),
        out_(out),
        deviations_(deviations_allowed(static_cast<double>(out.size()))) {}

  /// Those that the screening's replay does not clear. `place` is the row's in its block.
  [[nodiscard]] std::vector<OpenElement> open_elements(Index row, Index place) const {
    const double weight = deviations_ / std::sqrt(1 + prior_replays);
    const float* noise = screening_.errors.data() + row * out_.cols();
    const double* reference = screening_.reference.row(row).data();
    Array excess = out_.slice(row, 1);
    find_excess(layout(out_.format()), reference, noise, weight, out_.cols(), excess.data());
    std::vector<OpenElement> open;
    for (Index col = 0; col < out_.cols(); ++col) {
      if (excess[col] > 0) {
        const double error = std::abs(noise[col]);
        open.push_back({place, col, reference[col], excess[col] + weight * error, error * error});
      }
    }
    return open;
  }

  [[nodiscard]] Rows rows_left_open(const Rows& block) const {
    std::vector<OpenElement> open;
    for (Index place = 0; const Index row : block) {
      std::ranges::move(open_elements(row, place++), std::back_inserter(open));
    }
    double replays = 1 + prior_replays;
    source_.replay_until(block, [&](const Array& result, bool is_noisy) {
      replays += is_noisy ? 1 : 0;
      for (OpenElement& element : open) {
        const double error = std::abs(result(element.row, element.col) - element.reference);
        element.squares += is_noisy ? error * error : 0;
        element.by_recipe = std::max(element.by_recipe, is_noisy ? 0 : error);
      }
      std::erase_if(open, [&](const OpenElement& element) {
        return element.error <=
               element.by_recipe + deviations_ * std::sqrt(element.squares / replays);
      });
      return open.empty();
    });
    Rows rows;
    for (const OpenElement& element : open) {
      if (const Index row = block[static_cast<std::size_t>(element.row)];
          rows.empty() || rows.back() != row) {
        rows.push_back(row);
      }
    }
    return rows;
  }

 private:
  const ReplaySource& source_;
  const Screening& screening_;
  const Tensor& out_;
  double deviations_;
};

}  // namespace

Rows rows_beyond_estimates(const ReplaySource& source, const Screening& screening,
                           const Rows& covered, const Tensor& out) {
  const Estimates estimates(source, screening, out);
  Rows open(screening.row_noise.size());
  parallel_for(open.size(), [&](std::size_t number) {
    const auto row = static_cast<Index>(number);
    const bool is_cleared =
        std::ranges::binary_search(covered, row) || estimates.open_elements(row, 0).empty();
    open[number] = is_cleared ? -1 : row;
  });
  std::erase(open, -1);

  std::vector<Rows> blocks = source.blocks(open);
  parallel_for(blocks.size(), [&](std::size_t number) {
    blocks[number] = estimates.rows_left_open(blocks[number]);
  });
  Rows rows;
  for (const Rows& block : blocks) {
    rows.insert(rows.end(), block.begin(), block.end());
  }
  return rows;
}

}  // namespace ulpgate
