// The normalisation that rms_norm and add_rms_norm share. Each function works on the slice's "x".
#pragma once

#include "reference/mistake.h"

namespace ulpgate::rms {

/// It takes the slice's "squared_x" in place of "x", if there is one.
Array inverse_rms_of(Arithmetic& a, const Slice& in);
Array normalise(Arithmetic& a, const Slice& in);
Array grad_x(Arithmetic& a, const Slice& in);
/// Given each row's 1 / rms.
Array grad_weight(Arithmetic& a, const Slice& in, const Array& inverse_rms);

std::vector<Mistake> mistakes(const Setting& setting);
std::vector<Mistake> grad_x_mistakes(const Setting& setting);

/// Adds the feature weight_offset, if it is among `features`.
Op with_offset(Op op, const Features& features);

/// Followed by those of the feature weight_offset.
std::vector<Case> with_offset_cases(std::vector<Case> cases);

}  // namespace ulpgate::rms
