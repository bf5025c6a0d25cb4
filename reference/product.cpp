#include "reference/product.h"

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
  const Array result = product(a, b);
  for (Index i = 0; i < rows; ++i) {
    for (Index j = 0; j < cols; ++j) {
      const Index expected = j * (i * terms + terms * (terms - 1) / 2);
      if (result(i, j) != static_cast<double>(expected)) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace

Array product(const Array& a, const Array& b) {
  return product(a, b, 0, a.cols());
}

Array product(const Array& a, const Array& b, Index first, Index count) {
  if (a.cols() != b.cols()) {
    throw std::logic_error("a formula multiplies matrices whose inner sizes differ");
  }
  Array result(a.rows(), b.rows());
  const Eigen::Map<const Matrix> left(a.data(), a.rows(), a.cols());
  const Eigen::Map<const Matrix> right(b.data(), b.rows(), b.cols());
  Eigen::Map<Matrix>(result.data(), a.rows(), b.rows()).noalias() =
      left.middleCols(first, count) * right.middleCols(first, count).transpose();
  return result;
}

bool prepare_blas() {
  openblas_set_num_threads(1);
  return multiplies_rightly(33, 17, 65) && multiplies_rightly(130, 517, 781);
}

}  // namespace ulpgate
