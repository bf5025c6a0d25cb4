// The gated activation that swiglu and swiglu_mlp share, and the cases that swiglu and geglu do.
#pragma once

#include "reference/mistake.h"

namespace ulpgate {

/// It rounds at "silu".
Array silu(Arithmetic& a, const Array& gate);

/// The gradient of silu(gate) · up for the gate. It rounds at "grad_silu".
Array through_gate(Arithmetic& a, const Array& grad, const Array& gate, const Array& up);

/// For a formula that marks or stores its "gate".
std::vector<Mistake> activation_mistakes();

std::vector<Case> gated_cases(Format dtype);
std::vector<SizeSweep> gated_sweeps();

}  // namespace ulpgate
