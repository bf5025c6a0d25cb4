#include "reference/arithmetic/summation.h"

#include <functional>

#include "reference/arithmetic/rough_product.h"
#include "reference/backend/elementwise.h"

namespace ulpgate {
namespace {

// The one-sided loss for each term, in half-ULPs of the largest partial sum. An accumulator may
// truncate once in 16 terms. Tensor cores also cut every product, one or two bits below the
// accumulator's last place: on sm_80 that averages 0.22 half-ULPs a term when all have one sign.
constexpr double row_sum_loss = 1.0 / 16;
constexpr double dot_loss = 1.0 / 4;

/// The partial sums in the order given, seen at each quarter.
struct Partial {
  Array total;
  Array high;
  Array low;
};

/// `sum_part` gives the sums of `count` of the terms, from `first` on.
Partial follow_partial_sums(Index terms,
                            const std::function<Array(Index first, Index count)>& sum_part) {
  const Index chunk = (terms + 3) / 4;
  const auto quarter = [&](Index number) {
    const Index first = number * chunk;
    return number == 0 || first < terms ? sum_part(first, std::min(chunk, terms - first))
                                        : Array(0);
  };
  const std::array parts = {quarter(0), quarter(1), quarter(2), quarter(3)};
  const auto [total, high, low] =
      elementwise(functions::PartialSums(), parts[0], parts[1], parts[2], parts[3]);
  return {total, high, low};
}

Partial follow_partial_sums(const Array& a, const Array& b, Terms terms = Terms::along_rows) {
  return follow_partial_sums(
      a.cols(), [&](Index first, Index count) { return product(a, b, terms, first, count); });
}

/// One column: the pairs of each row's terms that an accumulator cannot tell apart.
Array repeated_pairs(const Array& a) {
  const Array masses = reduce_rows(functions::Mass(), a);
  Array result(a.backend(), a.rows(), 1);
  run(a.backend(), Repeats{a.address(), masses.address(), a.rows(), a.cols(), result.address()});
  return result;
}

Array accumulator_ulps(double factor, const Array& squares, const Partial& partial) {
  return elementwise(functions::AccumulatorUlps{factor}, squares, partial.high, partial.low);
}

Sums rough_sums(const Array& squares, const Partial& partial, Index terms) {
  return {partial.total,
          accumulator_ulps(std::sqrt(static_cast<double>(terms)), squares, partial),
          {},
          terms};
}

}  // namespace

Sums analyse_product(const Array& a, const Array& b, Terms terms, Care care) {
  if (care == Care::none) {
    return {product(a, b, terms), {}, {}, a.cols()};
  }
  // So few terms cannot stray far beyond their root sum of squares and their total.
  constexpr Index few_terms = 256;
  const Array squares = sums_of_squares(a, b, terms, care == Care::rough);
  if (care == Care::rough && a.cols() <= few_terms) {
    const Array exact = product(a, b, terms);
    return rough_sums(squares, {exact, exact, 0}, a.cols());
  }
  const Partial partial = follow_partial_sums(a, b, terms);
  if (care == Care::rough) {
    return rough_sums(squares, partial, a.cols());
  }
  const Array along = terms == Terms::along_rows ? b : transposed(b);
  const Array half_ulps = accumulator_ulps(1, squares, partial);
  const auto [noise, drift] =
      elementwise(functions::SumErrors{static_cast<double>(a.cols()), dot_loss}, half_ulps,
                  partial.high, partial.low, absorbed_terms(a, along, half_ulps), repeated_pairs(a),
                  transposed(repeated_pairs(along)));
  return {partial.total, noise, drift, a.cols()};
}

Sums analyse_short_dot(const Array& a, const Array& b, Index span) {
  Sums all{0, 0, 0, a.cols()};
  for (Index first = 0; first < a.cols(); first += span) {
    const Index count = std::min(span, a.cols() - first);
    const Array left = count == a.cols() ? a : column_range(a, first, count);
    const Array right = count == a.cols() ? b : column_range(b, first, count);
    const Partial partial = follow_partial_sums(left, right);
    const Array excess =
        product(elementwise(functions::Sign(), left), elementwise(functions::Sign(), right));
    const auto [noise, drift] = elementwise(functions::ShortSumErrors{static_cast<double>(count)},
                                            sums_of_squares(left, right, Terms::along_rows, false),
                                            partial.high, partial.low, excess);
    all.exact = all.exact + partial.total;
    all.noise = all.noise + noise * noise;
    all.drift = all.drift + drift;
  }
  all.noise = sqrt(all.noise);
  return all;
}

Sums analyse_row_sum(const Array& a, Care care) {
  if (care == Care::none) {
    return {row_totals(a), {}, {}, a.cols()};
  }
  Array squares = 0;
  const Partial partial = follow_partial_sums(a.cols(), [&](Index first, Index count) {
    const Array both = reduce_rows(functions::TotalAndSquares(), some_columns(a, first, count));
    squares = squares + column_of(both, 1);
    return column_of(both, 0);
  });
  if (care == Care::rough) {
    return rough_sums(squares, partial, a.cols());
  }
  const Array half_ulps = accumulator_ulps(1, squares, partial);
  const auto terms = static_cast<double>(a.cols());
  const auto [noise, drift] = elementwise(
      functions::SumErrors{terms, row_sum_loss}, half_ulps, partial.high, partial.low,
      column_of(reduce_rows(functions::Absorbed(), a, half_ulps), 0), repeated_pairs(a), infinity);
  return {partial.total, noise, drift, a.cols()};
}

}  // namespace ulpgate
