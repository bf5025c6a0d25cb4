// What `ulpgate ops` prints.
#pragma once

#include "reference/op.h"

namespace ulpgate {

/// A line for each; with `in_full`, also its forms, rounding points, recipes and cases.
std::string ops_text(const std::vector<const Op*>& ops, bool in_full);
std::string ops_json(const std::vector<const Op*>& ops);

}  // namespace ulpgate
