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
/// Rows that take turns: with an offset and a heavy last column, small, and too large to square in
/// fp16. One case of them stands for three.
double mixed_rows(const Draw& d);

// Masks, in which 1 means attend.

/// Each matrix keeps its own number of keys, from the first on or up to the last.
Filler padding_mask(bool pads_left);
/// With rows that keep nothing, and rows that keep only their last key.
double ragged_mask(const Draw& d);
/// Whether a key lies in the last part of the row, which starts inside a tile.
bool is_late_key(Index key, Index keys);
/// It hides just those.
double early_keys_mask(const Draw& d);

}  // namespace ulpgate
