#include "harness/verdict/budget/element_bounds.h"

#include "harness/verdict/budget/row_flags.h"
#include "harness/verdict/budget/statistics.h"
#include "reference/backend/elementwise.h"

namespace ulpgate {
namespace {

/// A variance is estimated as if there were this many more replays with no error, so that one
/// replay which happens to be far off does not clear a wrong element.
constexpr double prior_replays = 3;

}  // namespace

BoundEstimates::BoundEstimates(const OutputForm& form)
    : format_(layout(form.dtype)),
      deviations_(
          deviations_allowed(static_cast<double>(form.rows()) * static_cast<double>(form.cols()))) {
}

double BoundEstimates::first_weight() const {
  return deviations_ / std::sqrt(1 + prior_replays);
}

Rows BoundEstimates::rows_left_open(const Rows& block, const Screening& screening,
                                    const Array& values, std::size_t tolerated) const {
  auto [open, squares] = elementwise(functions::OpenErrors{format_, first_weight()}, values,
                                     screening.reference, screening.noisy);
  Array by_order = 0;
  double replays = 1 + prior_replays;
  for (std::size_t number = 0;; ++number) {
    Rows rows = rows_above(block, row_max(open), 0);
    const Screening::Further next =
        rows.size() <= tolerated ? Screening::Further() : screening.further(number);
    if (next.result.size() == 0) {
      return rows;
    }
    replays += next.is_noisy ? 1 : 0;
    const functions::Explain explain{deviations_, replays, functions::flag(next.is_noisy)};
    std::tie(open, squares, by_order) = std::tuple_cat(
        elementwise(explain, open, squares, by_order, next.result, screening.reference));
  }
}

}  // namespace ulpgate
