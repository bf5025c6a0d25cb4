// Rows that a convention leaves out of the verdict, such as those of attention that have no key.
#pragma once

#include "harness/verdict/problem/problem.h"

namespace ulpgate {

/// `tensor`, which has the rows of the problem's output, with zeros in those rows, as the reference
/// has.
Tensor without_ignored_rows(const Problem& problem, const Tensor& tensor);

}  // namespace ulpgate
