#include "reference/arithmetic/product.h"

#include <Eigen/Core>
#include <stdexcept>

extern "C" void openblas_set_num_threads(int count);

namespace ulpgate {
namespace {

using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

bool multiplies_rightly(Index rows, Index cols, Index terms) {
  // With a(i, k) = i + k and b(j, k) = j, the dot products have a closed form.
  Array a(rows, terms);
  Array b(cols, terms);
  for (Index k = 0; k < terms; ++k) {
    for (Index i = 0; i < rows; ++i) {
      a(i, k) = static_cast<double>(i + k);
    }
    for (Index j = 0; j < cols; ++j) {
      b(j, k) = static_cast<double>(j);
    }
  }
  const Array along = product(a, b);
  const Array down = product(a, transposed(b), Terms::down_columns);
  for (Index i = 0; i < rows; ++i) {
    for (Index j = 0; j < cols; ++j) {
      const Index expected = j * (i * terms + terms * (terms - 1) / 2);
      if (along(i, j) != static_cast<double>(expected) || down(i, j) != along(i, j)) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace

Array product(const Array& a, const Array& b, Terms terms) {
  return product(a, b, terms, 0, a.cols());
}

Array product(const Array& a, const Array& b, Terms terms, Index first, Index count) {
  const bool is_along = terms == Terms::along_rows;
  if (a.cols() != (is_along ? b.cols() : b.rows())) {
    throw std::logic_error("a formula multiplies matrices whose inner sizes differ");
  }
  Array result(a.rows(), is_along ? b.rows() : b.cols());
  const Eigen::Map<const Matrix> left(a.data(), a.rows(), a.cols());
  const Eigen::Map<const Matrix> right(b.data(), b.rows(), b.cols());
  Eigen::Map<Matrix> out(result.data(), result.rows(), result.cols());
  if (is_along) {
    out.noalias() = left.middleCols(first, count) * right.middleCols(first, count).transpose();
  } else {
    out.noalias() = left.middleCols(first, count) * right.middleRows(first, count);
  }
  return result;
}

bool prepare_blas() {
  openblas_set_num_threads(1);
  return multiplies_rightly(33, 17, 65) && multiplies_rightly(130, 517, 781);
}

}  // namespace ulpgate
