// What the files of attention give each other.
#pragma once

#include "reference/cases/sequences.h"
#include "reference/mistake.h"

namespace ulpgate::attention {

// formula.cpp
Array out(Arithmetic& a, const Slice& in);
Array lse(Arithmetic& a, const Slice& in);
Array grad_q(Arithmetic& a, const Slice& in);
Array grad_k(Arithmetic& a, const Slice& in);
Array grad_v(Arithmetic& a, const Slice& in);
Array grad_bias(Arithmetic& a, const Slice& in);
/// Of a bias that broadcasts.
Array summed_grad_bias(Arithmetic& a, const Slice& in);
Array grad_sinks(Arithmetic& a, const Slice& in);
/// See Backward::joint.
Array joint(Arithmetic& a, Slice in);
Statistics key_statistics();
Statistics bias_statistics();
Statistics sink_statistics();

// mistakes.cpp
std::vector<Mistake> mistakes(const Setting& setting);
std::vector<Mistake> lse_mistakes(const Setting& setting);
std::vector<Mistake> gradient_mistakes(const Setting& setting);
/// Those too, for the gradient of an input that a kernel may take for a constant.
std::vector<Mistake> optional_gradient_mistakes(const Setting& setting, const std::string& input);

// cases.cpp: the plain ones, and those of gqa, mask and cross_length
std::vector<Case> basic_cases(Format dtype);
std::vector<Case> backward_only_cases();
std::vector<SizeSweep> basic_sweeps();
/// Normal, but for a first channel that all tokens share. It moves every score alike.
Filler with_common_channel(double value);

// edge_cases.cpp
using Fillers = std::map<std::string, Filler>;
std::vector<Case> edge_cases();
/// The indices of varlen, and those of paged.
Fillers packed(const Lengths& queries, const Lengths& keys);
Fillers cached(const Lengths& keys, bool shares_prefix = false);

// feature_cases.cpp
Case case_with(const Features& features);
std::vector<Case> feature_cases();
std::vector<SizeSweep> feature_sweeps();

// op.cpp
std::vector<std::string> offers();
std::vector<Features> clashes();
AttributeValue default_scale(const Sizes& sizes);

}  // namespace ulpgate::attention
