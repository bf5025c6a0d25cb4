// What cross_entropy and linear_cross_entropy share.
#pragma once

#include "reference/mistake.h"

namespace ulpgate::loss {

/// 1 for each row that is not ignored.
Array counted_rows(const Slice& in);
/// Each row's log-sum-exp.
Array log_total_of(Arithmetic& a, const Array& logits);
Array of_rows(Arithmetic& a, const Slice& in, const Array& logits, const Array& log_total);
/// The slope of each row's loss, were it counted, by the logits of `classes`.
Array slopes(Arithmetic& a, const Slice& in, const Array& logits, const Array& log_total,
             const Array& classes);

std::string find_bad_target(const Slice& in);
std::vector<Attribute> attributes();
/// For a formula that has, marks or stores its "logits".
std::vector<Mistake> mistakes(const Setting& setting);

/// A function of the row alone, so that logits can know it. The first and last classes come up
/// often.
Index target_of(Index row, Index vocab);
/// Every third row has `ignored`, if there is one.
Filler targets(std::optional<Index> ignored = {});

}  // namespace ulpgate::loss
