// The fp64 results of all of a problem's outputs.
#pragma once

#include "harness/verdict/problem/problem.h"

namespace ulpgate {

/// In the order in which they are judged: the choices that others depend on come first.
std::vector<const Op*> in_order_of_need(const Op& form);

/// With those of `outputs` that are the op's choices among its inputs.
Problem with_choices(Problem problem, const Tensors& outputs);

/// By name, with the rows and columns of matrix_shape_of. Where `given` has a choice, the others
/// follow from that one.
std::map<std::string, Array> exact_outputs(const Problem& problem, Tensors given = {});

/// Of one of those outputs, rounded once.
Tensor rounded_output(const Problem& problem, const Op& output, const Array& exact);

}  // namespace ulpgate
