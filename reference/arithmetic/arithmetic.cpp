#include "reference/arithmetic/arithmetic.h"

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

Array Arithmetic::multiplied(const Array& a, const Array& b, Terms terms) {
  return product(a, b, terms);
}

Array Arithmetic::row_sum(const Array& a) {
  return row_totals(a);
}

}  // namespace ulpgate
