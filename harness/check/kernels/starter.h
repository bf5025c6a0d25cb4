#pragma once

#include <string>

#include "reference/op.h"

namespace ulpgate {

/// The source of a wrapper for a user's own launcher of `op`, with one line left to fill in.
/// `include` is the file that declares the launcher, if it is known.
std::string starter_source(const Op& op, Format dtype, const std::string& include);

/// The same for an op that is not built in, whose name is an identifier.
std::string any_op_source(const std::string& op, Format dtype, const std::string& include);

/// A pytest file that checks the wrapper `source`, which lies beside it, against PyTorch.
std::string any_op_test(const std::string& op, Format dtype, const std::string& source);

}  // namespace ulpgate
