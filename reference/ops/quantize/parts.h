// What the files of quantize give each other.
#pragma once

#include "reference/mistake.h"

namespace ulpgate::quantize {

// op.cpp
Layout layout_of(const std::string& format);

// mistakes.cpp
std::vector<Mistake> scale_mistakes(const Setting& setting);
std::vector<Mistake> code_mistakes(const Setting& setting);

// cases.cpp
std::vector<Case> cases(Format dtype);
std::vector<SizeSweep> sweeps();

}  // namespace ulpgate::quantize
