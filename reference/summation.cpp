#include "reference/summation.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <vector>

#include "reference/product.h"
#include "reference/vectorise.h"

namespace ulpgate {
namespace {

// The one-sided loss for each term, in half-ULPs of the largest partial sum. An accumulator may
// truncate once in 16 terms. Tensor cores also cut every product, one or two bits below the
// accumulator's last place: on sm_80 that averages 0.22 half-ULPs a term when all have one sign.
constexpr double row_sum_loss = 1.0 / 16;
constexpr double dot_loss = 1.0 / 4;

/// The course of the partial sums in the order given, seen at each quarter.
struct Course {
  Array total;
  Array high;
  Array low;
};

Course follow_course(const Array& a, const Array& b) {
  Course course{Array(a.rows(), b.rows(), 0), Array(a.rows(), b.rows(), 0),
                Array(a.rows(), b.rows(), 0)};
  const Index chunk = (a.cols() + 3) / 4;
  for (Index first = 0; first < a.cols(); first += chunk) {
    const Array part = product(a, b, first, std::min(chunk, a.cols() - first));
    for (Index i = 0; i < part.size(); ++i) {
      course.total[i] += part[i];
      course.high[i] = std::max(course.high[i], course.total[i]);
      course.low[i] = std::min(course.low[i], course.total[i]);
    }
  }
  return course;
}

/// The dot products of the squares, a band of `b` at a time, since weights can be huge.
Array sums_of_squares(const Array& a, const Array& b) {
  constexpr Index band_rows = 256;
  const Array a_squared = a * a;
  Array result(a.rows(), b.rows());
  for (Index first = 0; first < b.rows(); first += band_rows) {
    Array band(std::min(band_rows, b.rows() - first), b.cols());
    const double* source = b.row(first).data();
    std::transform(source, source + band.size(), band.data(), [](double x) { return x * x; });
    const Array part = product(a_squared, band);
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
  double mass = 0;
  for (const double x : row) {
    mass += std::abs(x);
  }
  if (!(mass > 0x1p-900) || !std::isfinite(mass)) {
    return 0;
  }
  // Classes that share a slot count as one, which errs on the wide side by under sqrt(n).
  counts.assign(std::bit_ceil(4 * row.size()), 0);
  const auto shift = static_cast<unsigned>(64 - std::countr_zero(counts.size()));
  const double classes_per_unit = 1 / (2 * fp32_unit * mass);
  std::uint64_t pairs = 0;
  for (const double x : row) {
    const auto level = static_cast<std::uint64_t>(std::abs(x) * classes_per_unit);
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
  constexpr Index lanes = 32;
  std::array<double, lanes> lost{};
  Index k = 0;
  for (; k + lanes <= terms; k += lanes) {
#pragma GCC unroll 1
    for (Index lane = 0; lane < lanes; ++lane) {
      lost[static_cast<std::size_t>(lane)] += loss(a[k + lane] * b[k + lane]);
    }
  }
  double total = 0;
  for (; k < terms; ++k) {
    total += loss(a[k] * b[k]);
  }
  for (const double part : lost) {
    total += part;
  }
  return total;
}

Sums analyse(const Array& a, const Array& b, double loss_per_term, Care care) {
  const bool full = care == Care::full;
  const auto terms = static_cast<double>(a.cols());
  const Course course = follow_course(a, b);
  const Array squares = sums_of_squares(a, b);
  // A product repeats only where both factors do.
  const std::vector<double> repeats_a = full ? repeated_terms(a) : std::vector<double>();
  const std::vector<double> repeats_b = full ? repeated_terms(b) : std::vector<double>();

  Sums sums{course.total, Array(a.rows(), b.rows()), Array(a.rows(), b.rows())};
  for (Index j = 0; j < b.rows(); ++j) {
    for (Index i = 0; i < a.rows(); ++i) {
      const double high = course.high(i, j);
      const double low = course.low(i, j);
      const double peak = high > -low ? high : low;
      // Another order has other partial sums, as large as the terms' root sum of squares.
      const double half_ulp = fp32_unit * std::sqrt(squares(i, j) + (high - low) * (high - low));
      double repeats = 0;
      double absorbed = 0;
      if (full) {
        repeats = std::min(repeats_a[static_cast<std::size_t>(i)],
                           repeats_b[static_cast<std::size_t>(j)]);
        absorbed = std::abs(absorbed_terms(a.row(i).data(), b.row(j).data(), a.cols(), half_ulp));
      }
      sums.noise(i, j) = half_ulp * std::sqrt(terms + repeats * repeats / 4) + absorbed / 2;
      const double truncated = fp32_unit * std::abs(peak) * (terms * loss_per_term + repeats / 2);
      sums.drift(i, j) = std::copysign(truncated + absorbed, peak);
    }
  }
  return sums;
}

}  // namespace

Sums analyse_dot(const Array& a, const Array& b, Care care) {
  return analyse(a, b, dot_loss, care);
}

Sums analyse_short_dot(const Array& a, const Array& b) {
  // Each product is cut toward zero at the accumulator's 13th fraction bit, so those of opposite
  // signs make up for each other. The accumulator itself is cut once in 16 terms.
  constexpr double unit = 0x1p-14;
  const auto terms = static_cast<double>(a.cols());
  const auto sign = [](double x) { return x == 0 ? 0.0 : std::copysign(1.0, x); };
  const Course course = follow_course(a, b);
  const Array squares = sums_of_squares(a, b);
  const Array excess = product(map(a, sign), map(b, sign));
  Sums sums{course.total, Array(a.rows(), b.rows()), Array(a.rows(), b.rows())};
  for (Index i = 0; i < excess.size(); ++i) {
    const double range = course.high[i] - course.low[i];
    const double peak = course.high[i] > -course.low[i] ? course.high[i] : course.low[i];
    sums.noise[i] = 2 * unit * std::sqrt((squares[i] + range * range) * terms);
    sums.drift[i] = unit * peak * (2 + terms / 16 + std::abs(excess[i]));
  }
  return sums;
}

Sums analyse_row_sum(const Array& a, Care care) {
  return analyse(a, Array(1, a.cols(), 1), row_sum_loss, care);
}

}  // namespace ulpgate
