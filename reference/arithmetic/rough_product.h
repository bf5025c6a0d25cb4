// Products that only size an error, and so need few digits.
#pragma once

#include "reference/arithmetic/product.h"

namespace ulpgate {

/// The product of the factors' squares. One that `is_rough` may leave out terms that are tiny
/// beside the factors' largest values, and has six digits.
Array sums_of_squares(const Array& a, const Array& b, Terms terms, bool is_rough);

/// The product of `a` and `b`, given the `exact` one of `original`, from which `a` differs by
/// roundings. The difference between the two products has six digits.
Array disturbed_product(const Array& a, const Array& b, Terms terms, const Array& original,
                        const Array& exact);

}  // namespace ulpgate
