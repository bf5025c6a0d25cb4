// The inputs that the stress cases of several ops use.
#pragma once

#include "reference/op.h"

namespace ulpgate {

Filler normal(double scale = 1, double mean = 0);
Filler constant(double value);

/// Rows from about 1e-5 to 1e-1, so that an eps goes from deciding the result to hardly mattering.
double tiny_rows(const Draw& d);
double with_outliers(const Draw& d);
/// One value so large that an accumulator which has met it drops the rest.
double with_massive_first(const Draw& d);
double constant_rows(const Draw& d);
double two_valued_rows(const Draw& d);
/// Every third row is zero.
double with_zero_rows(const Draw& d);

// Masks, in which 1 means attend.

/// Each matrix keeps its own number of keys, from the first on or up to the last.
Filler padding_mask(bool pads_left);
/// With rows that keep nothing, and rows that keep only their last key.
double ragged_mask(const Draw& d);

}  // namespace ulpgate
