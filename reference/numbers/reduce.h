// Reductions that vectorise, and give the same bits at any vector width. Inline them into an
// ULPGATE_VECTORISED caller.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>

namespace ulpgate {

/// Combines `term(i)` for each i below `count`, in interleaved lanes that each begin as `start`.
template <class Term, class Combine>
double reduce_in_lanes(std::int64_t count, double start, Term term, Combine combine) {
  constexpr std::int64_t lanes = 32;
  double total = start;
  std::int64_t i = 0;
  if (count >= lanes) {
    std::array<double, lanes> held{};
    held.fill(start);
    double* parts = held.data();
    for (; i + lanes <= count; i += lanes) {
#pragma GCC unroll 1
      for (std::int64_t lane = 0; lane < lanes; ++lane) {
        parts[lane] = combine(parts[lane], term(i + lane));
      }
    }
    for (const double part : held) {
      total = combine(total, part);
    }
  }
  for (; i < count; ++i) {
    total = combine(total, term(i));
  }
  return total;
}

template <class Term>
double sum_over(std::int64_t count, Term term) {
  return reduce_in_lanes(count, 0, term, std::plus());
}

/// The larger of the two, or NaN if either is.
inline double larger(double a, double b) {
  const double ordered = b > a ? b : a;
  return std::isnan(b) ? b : ordered;
}

template <class Term>
double max_over(std::int64_t count, Term term) {
  return reduce_in_lanes(count, -std::numeric_limits<double>::infinity(), term,
                         [](double a, double b) { return larger(a, b); });
}

}  // namespace ulpgate
