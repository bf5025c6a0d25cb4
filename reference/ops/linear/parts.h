// What the files of linear give each other, and grouped_linear.
#pragma once

#include "reference/mistake.h"

namespace ulpgate::linear {

// op.cpp
Array out(Arithmetic& a, const Slice& in);
/// Plus `bias`, if the slice has one.
Array with_bias(Arithmetic& a, const Slice& in, const Array& product);
Array grad_x(Arithmetic& a, const Slice& in);
Array grad_weight(Arithmetic& a, const Slice& in);
std::vector<Mistake> mistakes(const Setting& setting);
double flops(const Sizes& sizes, const Attributes& attributes);
/// Each row adds up to about `sum`.
Filler weights(double scale = 1, double sum = 0);

// fp8.cpp
void add_fp8(Op& op, bool goes_backward);
std::vector<Case> fp8_cases();
std::vector<Case> fp8_backward_cases();
std::vector<SizeSweep> fp8_sweeps();
/// Scaled to use most of e4m3's range, and cut off as a saturating cast does.
Filler quantised(double mean = 0);

// block_scales.cpp
void add_block_scales(Op& op);
void adapt_to_formats(Op& op, const Slice& given);
std::vector<Case> block_cases();
std::vector<SizeSweep> block_sweeps();

}  // namespace ulpgate::linear
