// The indices of cases whose sequences, or groups of rows, differ in length.
#pragma once

#include "reference/op.h"

namespace ulpgate {

/// They repeat if a case has more sequences, and keep their proportions at other sizes.
using Lengths = std::vector<Index>;

Index total_of(const Lengths& lengths);

/// Each sequence's end among all of `dimension`. If there are more of them than `sequences`, the
/// first is 0.
Filler offsets(Lengths lengths, std::string dimension, std::string sequences = "batch");

// For a cache of `pages`, of which a sequence has at most `max_pages`. The longest fills those.

Filler cached_lengths(Lengths lengths);
Filler cached_offsets(Lengths lengths);
/// In no order. Entries past a sequence's end name page 0, which nothing uses. If it
/// `shares_prefix`, every sequence starts with the same pages.
Filler page_table(Lengths lengths, bool shares_prefix);

}  // namespace ulpgate
