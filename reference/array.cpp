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

}  // namespace ulpgate
