#include "reference/arithmetic.h"

#include "reference/product.h"

namespace ulpgate {

Array Arithmetic::stored(std::string_view /*point*/, const Array& z, Scale /*scale*/) {
  return z;
}

Array Arithmetic::mark(std::string_view /*name*/, const Array& z) {
  return z;
}

Array Arithmetic::fp32(const Array& z, double /*units*/) {
  return z;
}

Array Arithmetic::dot(const Array& a, const Array& b) {
  return product(a, b);
}

Array Arithmetic::row_sum(const Array& a) {
  return product(a, Array(1, a.cols(), 1));
}

}  // namespace ulpgate
