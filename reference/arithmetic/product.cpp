#include "reference/arithmetic/product.h"

#include "reference/backend/cpu.h"

namespace ulpgate {
namespace {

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

Array multiplied(const Array& given_a, const Array& given_b, Terms terms, Index first, Index count,
                 const Array* half_ulps) {
  Backend* backend = given_a.backend() == nullptr ? given_b.backend() : given_a.backend();
  const Array a = given_a.on(backend);
  const Array b = given_b.on(backend);
  const bool is_along = terms == Terms::along_rows;
  if (a.cols() != (is_along ? b.cols() : b.rows())) {
    throw std::logic_error("a formula multiplies matrices whose inner sizes differ");
  }
  Array result(backend, a.rows(), is_along ? b.rows() : b.cols());
  const Index term_step = is_along ? 1 : b.cols();
  run(backend, Product{a.address() + first, b.address() + first * term_step, result.rows(),
                       result.cols(), count, a.cols(), is_along ? b.cols() : 1, term_step,
                       result.address(), half_ulps == nullptr ? nullptr : half_ulps->address()});
  return result;
}

}  // namespace

Array product(const Array& a, const Array& b, Terms terms) {
  return product(a, b, terms, 0, a.cols());
}

Array product(const Array& a, const Array& b, Terms terms, Index first, Index count) {
  return multiplied(a, b, terms, first, count, nullptr);
}

Array absorbed_terms(const Array& a, const Array& b, const Array& half_ulps) {
  return multiplied(a.on(half_ulps.backend()), b, Terms::along_rows, 0, a.cols(), &half_ulps);
}

Array grams(const Array& a, Index count) {
  const Index length = a.cols() / count;
  Array result(a.backend(), a.rows(), count * count);
  run(a.backend(), Product{a.address(), a.address(), count, count, length, length, length, 1,
                           result.address(), nullptr, a.rows(), a.cols()});
  return result;
}

bool prepare_blas() {
  keep_blas_on_one_thread();
  return multiplies_rightly(33, 17, 65) && multiplies_rightly(130, 517, 781);
}

}  // namespace ulpgate
