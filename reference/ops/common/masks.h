// What attention and softmax share: which keys a query sees, and the mistakes in that.
#pragma once

#include "reference/mistake.h"

namespace ulpgate {

/// How far beyond its own position the last key lies that a causal query sees.
Index causal_shift(const Slice& in);

Index key_count(const Sizes& sizes);
/// A column, with that shift.
Array query_positions(const Slice& in);
/// A row, for `count` scores.
Array key_positions(const Slice& in, Index count);
/// The columns of an input that has one for each key.
Array at_scored_keys(const Slice& in, const std::string& input);

/// The convention for a row whose keys are all hidden: it gives "zeros", it is "unmasked", or it is
/// "ignored" and may hold anything.
Attribute empty_rows_attribute();
/// 1 for each of `rows` queries whose keys are all hidden.
Array empty_rows(Slice in, Index rows);
std::vector<Index> ignored_empty_rows(const Slice& in);

/// `scores`, with minus infinity where `causal`, `keep` or `window` hides a key. The rows of a
/// key's gradient are not those of the scores. Its formula gives, and marks, the inputs "queries"
/// (a column of their positions) and "chosen_keys" (a row of those that are scored, or empty for
/// all).
Array masked(const Array& scores, const Slice& in);

/// Each row's `largest` score, or 0 for a row with no key, whose weights are then all zero.
Array top_of(const Array& largest);

/// A divisor for such weights: 1 in place of the sum of a row with no key.
Array total_of(const Array& sum, const Array& largest);

/// For a formula that marks its scores "scaled" before the masks, and "masked" after them, and its
/// "top" and "exponentials".
std::vector<Mistake> softmax_mistakes(const Setting& setting);

}  // namespace ulpgate
