// Problems as tensor files: the op's inputs by name, and its attributes as metadata.
#pragma once

#include <optional>
#include <vector>

#include "harness/check/names.h"
#include "harness/tensor/formats/safetensors.h"
#include "harness/verdict/problem/problem.h"

namespace ulpgate {

inline constexpr const char* output_name = "out";

/// The ops that a file is for: the one that its metadata names, or else those of `candidates`
/// whose inputs it holds. If there is none, the Error names what is missing.
std::vector<const Op*> ops_of_file(const TensorFile& file,
                                   const std::vector<const Op*>& candidates);

/// The same, where there must be just one. `chosen` may be null.
const Op& only_op(const TensorFile& file, const Op* chosen);

/// For the form of the op with the fewest features that fits. It checks every shape and index.
/// Attributes come from `settings`, then the metadata, then the op's defaults. The dtype is the
/// first input's.
Problem read_problem(const TensorFile& file, const Op& op, const Settings& settings);

/// The file's outputs, whose shapes must be the problem's. A backward one needs every gradient, and
/// may lack `out`. The problem's dtype becomes theirs.
Tensors read_outputs(const TensorFile& file, Problem& problem);
/// A note on the optional gradients that those lack, and on rows in no sequence. Empty if there is
/// none.
std::string unjudged_parts(const Problem& problem, const Tensors& outputs);

/// Writes the inputs and the outputs. `extra` goes into the metadata.
void write_problem(const Path& path, const Problem& problem, const Tensors& outputs = {},
                   Metadata extra = {});

}  // namespace ulpgate
