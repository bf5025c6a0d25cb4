// A diagnosis in words.
#pragma once

#include <string>

#include "harness/verdict/judgement.h"

namespace ulpgate {

/// "80 elements wrong, never written, only where rows = 2". Empty if the errors were too slight to
/// place.
std::string describe(const ErrorLocation& location);

/// "matches if eps is added outside the square root", with any option that accepts it.
std::string describe(const Cause& cause, bool in_python = false);
std::string describe(const std::vector<Cause>& causes, bool in_python = false);

/// "llama, which also rounds at normalised".
std::string describe_recipe(const Op& op, const std::string& name);

/// "out[3, 517] = 0.3164 (0x1.44p-2), fp64 gives 0.7071; 158 ULP".
std::string describe(const WrongElement& element, std::string_view tensor, std::string_view source);

}  // namespace ulpgate
