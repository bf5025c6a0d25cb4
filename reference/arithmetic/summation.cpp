#include "reference/arithmetic/summation.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>
#include <vector>

#include "reference/numbers/format.h"
#include "reference/numbers/reduce.h"
#include "reference/numbers/vectorise.h"

namespace ulpgate {
namespace {

// The one-sided loss for each term, in half-ULPs of the largest partial sum. An accumulator may
// truncate once in 16 terms. Tensor cores also cut every product, one or two bits below the
// accumulator's last place: on sm_80 that averages 0.22 half-ULPs a term when all have one sign.
constexpr double row_sum_loss = 1.0 / 16;
constexpr double dot_loss = 1.0 / 4;

/// The partial sums in the order given, seen at each quarter.
struct PartialSums {
  Array total;
  Array high;
  Array low;
};

ULPGATE_VECTORISED void advance(PartialSums& partial, const Array& part) {
  for (Index i = 0, size = part.size(); i < size; ++i) {
    const double total = partial.total[i] + part[i];
    partial.total[i] = total;
    partial.high[i] = std::max(partial.high[i], total);
    partial.low[i] = std::min(partial.low[i], total);
  }
}

/// `sum_part` gives the sums of `count` of the terms, from `first` on.
PartialSums follow_partial_sums(Index terms,
                                const std::function<Array(Index first, Index count)>& sum_part) {
  PartialSums partial;
  const Index chunk = (terms + 3) / 4;
  for (Index first = 0; first == 0 || first < terms; first += std::max<Index>(chunk, 1)) {
    const Array part = sum_part(first, std::min(chunk, terms - first));
    if (first == 0) {
      const auto zeros = [&] { return Array(part.rows(), part.cols(), 0); };
      partial = {zeros(), zeros(), zeros()};
    }
    advance(partial, part);
  }
  return partial;
}

PartialSums follow_partial_sums(const Array& a, const Array& b, Terms terms = Terms::along_rows) {
  return follow_partial_sums(
      a.cols(), [&](Index first, Index count) { return product(a, b, terms, first, count); });
}

ULPGATE_VECTORISED Array sum_columns(const Array& a, Index first, Index count) {
  Array result(a.rows(), 1);
  for (Index i = 0; i < a.rows(); ++i) {
    result[i] = sum_over(count, [row = a.row(i).data() + first](Index k) { return row[k]; });
  }
  return result;
}

ULPGATE_VECTORISED Array row_squares(const Array& a) {
  Array result(a.rows(), 1);
  for (Index i = 0; i < a.rows(); ++i) {
    result[i] = sum_over(a.cols(), [row = a.row(i).data()](Index k) { return row[k] * row[k]; });
  }
  return result;
}

/// The products of the squares, a band of `b` at a time, since weights can be huge.
Array sums_of_squares(const Array& a, const Array& b, Terms terms = Terms::along_rows) {
  const Index band_rows = std::max<Index>((1 << 18) / std::max<Index>(b.cols(), 1), 256);
  const Array a_squared = a * a;
  if (b.rows() <= band_rows) {
    return product(a_squared, b * b, terms);
  }
  Array result = terms == Terms::along_rows ? Array(a.rows(), b.rows()) : Array(0);
  for (Index first = 0; first < b.rows(); first += band_rows) {
    const Array band = row_range(b, first, std::min(band_rows, b.rows() - first));
    if (terms == Terms::down_columns) {
      std::vector<Index> columns(static_cast<std::size_t>(band.rows()));
      std::iota(columns.begin(), columns.end(), first);
      result = result + product(columns_at(a_squared, columns), band * band, terms);
      continue;
    }
    const Array part = product(a_squared, band * band);
    for (Index i = 0; i < a.rows(); ++i) {
      std::ranges::copy(part.row(i), &result(i, first));
    }
  }
  return result;
}

/// Terms that an accumulator cannot tell apart round alike, so m of them err m times as far as
/// one, not sqrt(m) times. Returns the root of the sum of m(m - 1) over such classes of a row:
/// about n for a constant row, and 0 when all differ.
double repeated_terms(std::span<const double> row, std::vector<std::uint32_t>& counts) {
  const double mass =
      sum_over(std::ssize(row), [x = row.data()](Index k) { return std::abs(x[k]); });
  if (!(mass > 0x1p-900) || !std::isfinite(mass)) {
    return 0;
  }
  // Classes that share a slot count as one, which errs on the wide side by under sqrt(n).
  counts.assign(std::bit_ceil(4 * row.size()), 0);
  const auto shift = static_cast<unsigned>(64 - std::countr_zero(counts.size()));
  const double classes_per_unit = 1 / (2 * fp32_unit * mass);
  std::uint64_t pairs = 0;
  for (const double x : row) {
    const auto level = static_cast<std::uint32_t>(std::abs(x) * classes_per_unit);
    if (level != 0) {  // smaller terms are absorbed
      pairs += counts[(level * 0x9e3779b97f4a7c15ULL) >> shift]++;
    }
  }
  return std::sqrt(2 * static_cast<double>(pairs));
}

std::vector<double> repeated_terms(const Array& a) {
  std::vector<double> result;
  std::vector<std::uint32_t> counts;
  result.reserve(static_cast<std::size_t>(a.rows()));
  for (Index i = 0; i < a.rows(); ++i) {
    result.push_back(repeated_terms(a.row(i), counts));
  }
  return result;
}

/// Terms near the accumulator's last place are rounded away or up as a body. Returns the most
/// that they can lose, with their sign, where `half_ulp` is the accumulator's.
ULPGATE_VECTORISED double absorbed_terms(const double* a, const double* b, Index terms,
                                         double half_ulp) {
  const auto loss = [half_ulp](double term) {
    const double capped = std::min(std::max(term, -half_ulp), half_ulp);
    return std::abs(term) < 4 * half_ulp ? capped : 0.0;
  };
  return sum_over(terms, [=](Index k) { return loss(a[k] * b[k]); });
}

/// Another order has other partial sums, as large as the terms' root sum of squares.
double accumulator_half_ulp(double squares, double range) {
  return fp32_unit * std::sqrt(squares + range * range);
}

ULPGATE_VECTORISED Array rough_noise(const Array& squares, const Array& range, Index terms) {
  const double root_terms = std::sqrt(static_cast<double>(terms));
  Array noise(squares.rows(), squares.cols());
  for (Index i = 0, size = noise.size(); i < size; ++i) {
    noise[i] = accumulator_half_ulp(squares[i], range[i]) * root_terms;
  }
  return noise;
}

/// Of a bᵀ.
Sums analyse(const Array& a, const Array& b, const PartialSums& partial, const Array& squares,
             double loss_per_term) {
  const auto terms = static_cast<double>(a.cols());
  // A product repeats only where both factors do.
  const std::vector<double> repeats_a = repeated_terms(a);
  const std::vector<double> repeats_b = repeated_terms(b);

  Sums sums{partial.total, Array(a.rows(), b.rows()), Array(a.rows(), b.rows()), a.cols()};
  for (Index j = 0; j < b.rows(); ++j) {
    for (Index i = 0; i < a.rows(); ++i) {
      const double high = partial.high(i, j);
      const double low = partial.low(i, j);
      const double peak = high > -low ? high : low;
      const double half_ulp = accumulator_half_ulp(squares(i, j), high - low);
      const double repeats =
          std::min(repeats_a[static_cast<std::size_t>(i)], repeats_b[static_cast<std::size_t>(j)]);
      const double absorbed =
          std::abs(absorbed_terms(a.row(i).data(), b.row(j).data(), a.cols(), half_ulp));
      sums.noise(i, j) = half_ulp * std::sqrt(terms + repeats * repeats / 4) + absorbed / 2;
      const double truncated = fp32_unit * std::abs(peak) * (terms * loss_per_term + repeats / 2);
      sums.drift(i, j) = std::copysign(truncated + absorbed, peak);
    }
  }
  return sums;
}

}  // namespace

Sums analyse_product(const Array& a, const Array& b, Terms terms, Care care) {
  // So few terms cannot stray far beyond their root sum of squares and their total.
  constexpr Index few_terms = 256;
  const Array squares = sums_of_squares(a, b, terms);
  if (care == Care::rough && a.cols() <= few_terms) {
    const Array exact = product(a, b, terms);
    return {exact, rough_noise(squares, exact, a.cols()), {}, a.cols()};
  }
  const PartialSums partial = follow_partial_sums(a, b, terms);
  if (care == Care::rough) {
    return {
        partial.total, rough_noise(squares, partial.high - partial.low, a.cols()), {}, a.cols()};
  }
  return analyse(a, terms == Terms::along_rows ? b : transposed(b), partial, squares, dot_loss);
}

Sums analyse_short_dot(const Array& a, const Array& b) {
  // Half of the last place of an accumulator with 13 fraction bits: the mean loss of one cut.
  constexpr double unit = 0x1p-14;
  const auto terms = static_cast<double>(a.cols());
  const auto sign = [](double x) { return x == 0 ? 0.0 : std::copysign(1.0, x); };
  const PartialSums partial = follow_partial_sums(a, b);
  const Array squares = sums_of_squares(a, b);
  const Array excess = product(map(a, sign), map(b, sign));
  Sums sums{partial.total, Array(a.rows(), b.rows()), Array(a.rows(), b.rows()), a.cols()};
  for (Index i = 0; i < excess.size(); ++i) {
    const double size = std::hypot(std::sqrt(squares[i]), partial.high[i] - partial.low[i]);
    // The accumulator is cut once in 16 terms, each time by a share of its value then. Each product
    // is cut at the accumulator's last place, so those of opposite signs make up for each other.
    const double of_accumulator = (partial.high[i] + partial.low[i]) / 2 * (4 + terms / 16);
    const double of_products = 0.75 * size * excess[i];
    sums.noise[i] = 2 * unit * size * std::sqrt(terms);
    sums.drift[i] = -unit * (of_accumulator + of_products);
  }
  return sums;
}

Sums analyse_row_sum(const Array& a, Care care) {
  const PartialSums partial = follow_partial_sums(
      a.cols(), [&](Index first, Index count) { return sum_columns(a, first, count); });
  if (care == Care::rough) {
    return {partial.total,
            rough_noise(row_squares(a), partial.high - partial.low, a.cols()),
            {},
            a.cols()};
  }
  return analyse(a, Array(1, a.cols(), 1), partial, row_squares(a), row_sum_loss);
}

}  // namespace ulpgate
