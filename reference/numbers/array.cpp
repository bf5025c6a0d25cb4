#include "reference/numbers/array.h"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <stdexcept>

#include "reference/numbers/reduce.h"
#include "reference/numbers/vectorise.h"

namespace ulpgate {
namespace {

using Values = std::shared_ptr<double[]>;  // NOLINT(modernize-avoid-c-arrays)

/// Longer arrays start on a cache line, and the longest ask for huge pages: faulting small ones in
/// takes longer than most formulas do.
Values allocate(Index count) {
  constexpr std::size_t cache_line = 64;
  constexpr std::size_t huge_page = 2 << 20;
  const std::size_t bytes = static_cast<std::size_t>(count) * sizeof(double);
  if (bytes < 64 * cache_line) {
    return Values(new double[bytes / sizeof(double)]);
  }
  const std::size_t alignment = bytes < 4 * huge_page ? cache_line : huge_page;
  std::size_t room = bytes + alignment;
  Values whole(new double[room / sizeof(double)]);
  void* start = whole.get();
  std::align(alignment, bytes, start, room);
  if (alignment == huge_page) {
    ::madvise(start, bytes, MADV_HUGEPAGE);
  }
  return {std::move(whole), static_cast<double*>(start)};
}

ULPGATE_VECTORISED double largest_of(const double* values, Index count) {
  return max_over(count, [=](Index i) { return values[i]; });
}

ULPGATE_VECTORISED double sum_of(const double* values, Index count) {
  return sum_over(count, [=](Index i) { return values[i]; });
}

Index broadcast(Index a, Index b) {
  if (a != b && a != 1 && b != 1) {
    throw std::logic_error("a formula combines arrays whose shapes do not broadcast");
  }
  return a == 1 ? b : a;
}

template <class Operation>
ULPGATE_VECTORISED void combine_into(Array& result, const Array& a, const Array& b) {
  const Operation operation;
  const Index cols = result.cols();
  for (Index i = 0; i < result.rows(); ++i) {
    const double* left = a.row(a.rows() == 1 ? 0 : i).data();
    const double* right = b.row(b.rows() == 1 ? 0 : i).data();
    double* out = result.row(i).data();
    if (a.cols() == b.cols()) {
      std::transform(left, left + cols, right, out, operation);
    } else if (b.cols() == 1) {
      std::transform(left, left + cols, out, [&, y = *right](double x) { return operation(x, y); });
    } else {
      std::transform(right, right + cols, out,
                     [&, x = *left](double y) { return operation(x, y); });
    }
  }
}

template <class Operation>
Array combine(const Array& a, const Array& b) {
  Array result(broadcast(a.rows(), b.rows()), broadcast(a.cols(), b.cols()));
  combine_into<Operation>(result, a, b);
  return result;
}

}  // namespace

Array::Array(Index rows, Index cols) : rows_(rows), cols_(cols), values_(allocate(rows * cols)) {}

Array::Array(Index rows, Index cols, double value) : Array(rows, cols) {
  std::fill_n(data(), size(), value);
}

Array operator+(const Array& a, const Array& b) {
  return combine<std::plus<>>(a, b);
}

Array operator-(const Array& a, const Array& b) {
  return combine<std::minus<>>(a, b);
}

Array operator*(const Array& a, const Array& b) {
  return combine<std::multiplies<>>(a, b);
}

Array operator/(const Array& a, const Array& b) {
  return combine<std::divides<>>(a, b);
}

Array log(const Array& a) {
  return map(a, [](double x) { return std::log(x); });
}

Array sqrt(const Array& a) {
  return map(a, [](double x) { return std::sqrt(x); });
}

Array transposed(const Array& a) {
  // In bands, so that each cache line is written whole.
  constexpr Index band = 8;
  Array result(a.cols(), a.rows());
  for (Index first = 0; first < a.rows(); first += band) {
    const Index end = std::min(first + band, a.rows());
    for (Index j = 0; j < a.cols(); ++j) {
      for (Index i = first; i < end; ++i) {
        result(j, i) = a(i, j);
      }
    }
  }
  return result;
}

Array row_max(const Array& a) {
  Array result(a.rows(), 1);
  for (Index i = 0; i < a.rows(); ++i) {
    result[i] = largest_of(a.row(i).data(), a.cols());
  }
  return result;
}

Array row_totals(const Array& a) {
  Array result(a.rows(), 1);
  for (Index i = 0; i < a.rows(); ++i) {
    result[i] = sum_of(a.row(i).data(), a.cols());
  }
  return result;
}

Array rows_at(const Array& a, std::span<const Index> rows) {
  Array result(std::ssize(rows), a.cols());
  for (Index i = 0; i < result.rows(); ++i) {
    std::ranges::copy(a.row(rows[static_cast<std::size_t>(i)]), result.row(i).begin());
  }
  return result;
}

Array columns_at(const Array& a, std::span<const Index> cols) {
  Array result(a.rows(), std::ssize(cols));
  for (Index i = 0; i < a.rows(); ++i) {
    std::ranges::transform(cols, result.row(i).begin(), [&](Index col) { return a(i, col); });
  }
  return result;
}

Array row_range(const Array& a, Index first, Index count) {
  Array result = a;
  result.rows_ = count;
  result.values_ = Values(a.values_, a.values_.get() + first * a.cols());
  return result;
}

Array where(const Array& keep, const Array& a, double otherwise) {
  Array result(a.rows(), a.cols());
  for (Index i = 0; i < a.rows(); ++i) {
    const std::span<const double> flags = keep.row(keep.rows() == 1 ? 0 : i);
    for (Index j = 0; j < a.cols(); ++j) {
      const bool is_kept = flags[static_cast<std::size_t>(keep.cols() == 1 ? 0 : j)] != 0;
      result(i, j) = is_kept ? a(i, j) : otherwise;
    }
  }
  return result;
}

}  // namespace ulpgate
