#include "reference/arithmetic/narrow_sums.h"

#include <algorithm>

#include "reference/numbers/vectorise.h"

namespace ulpgate {
namespace {

ULPGATE_VECTORISED void accumulate(Layout format, const Array& part, Array& total) {
  const double* terms = part.address();
  double* sums = total.address();
  for (Index i = 0, size = total.size(); i < size; ++i) {
    sums[i] = round_to(format, sums[i] + terms[i]);
  }
}

}  // namespace

Array error_of(const NarrowAccumulator& accumulator, const Array& a, const Array& b, Terms terms) {
  constexpr Index max_roundings = Index{1} << 24U;
  const Index cols = terms == Terms::along_rows ? b.rows() : b.cols();
  if (a.rows() * cols * (a.cols() / accumulator.step) > max_roundings) {
    return 0;
  }
  Array total(a.rows(), cols, 0);
  for (Index first = 0; first < a.cols(); first += accumulator.step) {
    const Index count = std::min(accumulator.step, a.cols() - first);
    accumulate(layout(accumulator.format), product(a, b, terms, first, count), total);
  }
  return total - product(a, b, terms);
}

}  // namespace ulpgate
