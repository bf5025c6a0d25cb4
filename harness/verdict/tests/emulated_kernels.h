// For tests: kernels emulated in real float arithmetic, which share no code with the formulas.
#pragma once

#include "harness/verdict/problem/problem.h"

namespace ulpgate::testing {

enum class SumOrder : std::uint8_t { forward, backward, lanes, pairwise };

/// The choices that a correct kernel has.
struct Variant {
  SumOrder order = SumOrder::forward;
  bool rounds_inside = false;  ///< at every point that the contract allows
  Index key_block = 32;        ///< of attention's online softmax
};

Tensor emulate(const Problem& problem, const Variant& variant = {});

/// One of the op's stress cases, at other sizes where they are given.
Problem stress_problem(const std::string& op, const std::string& name, Format dtype,
                       const Sizes& sizes = {}, std::uint64_t seed = 0);

/// A copy with each value changed by `change`, which is also given the flat index, and rounded.
Tensor altered(const Tensor& tensor, const std::function<double(double, Index)>& change);

}  // namespace ulpgate::testing
