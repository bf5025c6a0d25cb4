// Sums as a kernel with a 16-bit accumulator gets them.
#pragma once

#include "reference/arithmetic/product.h"
#include "reference/numbers/format.h"

namespace ulpgate {

/// It adds the terms in order, and rounds the running total after every `step` of them.
struct NarrowAccumulator {
  Format format = Format::fp16;
  Index step = 1;
  bool is_for_products = true;  ///< or else for the sums of rows
};

/// What it adds to each exact sum. Zero where there are too many steps to try them quickly.
Array error_of(const NarrowAccumulator& accumulator, const Array& a, const Array& b, Terms terms);

}  // namespace ulpgate
