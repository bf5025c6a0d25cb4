#include "reference/array.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <stdexcept>

#include "reference/format.h"
#include "reference/vectorise.h"

namespace ulpgate {
namespace {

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

Array::Array(Index rows, Index cols)
    : rows_(rows), cols_(cols), values_(new double[static_cast<std::size_t>(rows * cols)]) {}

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

Array abs(const Array& a) {
  return map(a, [](double x) { return std::abs(x); });
}

Array exp(const Array& a) {
  // Masked scores are common, and libm takes a slow path to say that they underflow.
  return map(a, [](double x) { return x < -746 ? 0.0 : std::exp(x); });
}

Array log(const Array& a) {
  return map(a, [](double x) { return std::log(x); });
}

Array sqrt(const Array& a) {
  return map(a, [](double x) { return std::sqrt(x); });
}

Array transposed(const Array& a) {
  Array result(a.cols(), a.rows());
  for (Index i = 0; i < a.rows(); ++i) {
    for (Index j = 0; j < a.cols(); ++j) {
      result(j, i) = a(i, j);
    }
  }
  return result;
}

Array row_max(const Array& a) {
  Array result(a.rows(), 1);
  for (Index i = 0; i < a.rows(); ++i) {
    double top = -infinity;
    for (const double x : a.row(i)) {
      top = x > top || std::isnan(x) ? x : top;
    }
    result[i] = top;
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
  Array result(count, a.cols());
  std::copy_n(a.row(first).data(), result.size(), result.data());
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
