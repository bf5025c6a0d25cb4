// Products that only size an error, and so need few digits.
#pragma once

#include "reference/arithmetic/product.h"

namespace ulpgate {

/// The product of the factors' squares. One that `is_rough` may leave out terms that are tiny
/// beside the factors' largest values, and has six digits.
Array sums_of_squares(const Array& a, const Array& b, Terms terms, bool is_rough);

}  // namespace ulpgate
