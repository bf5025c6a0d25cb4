#pragma once

#include <string>

#include "reference/op.h"

namespace ulpgate {

/// The source of a wrapper for a user's own launcher of `op`, with one line left to fill in.
/// `include` is the file that declares the launcher, if it is known.
std::string starter_source(const Op& op, Format dtype, const std::string& include);

}  // namespace ulpgate
