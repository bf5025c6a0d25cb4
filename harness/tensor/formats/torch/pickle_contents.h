// Names the tensors and scalars in a pickle's dicts and lists.
#pragma once

#include "harness/tensor/formats/torch/pickled_tensor.h"
#include "harness/tensor/tensor_file.h"

namespace ulpgate {

/// The errors leave the file's name to the caller.
TensorFile pickle_contents(const pickle::Graph& graph, const PickleSources& sources);

}  // namespace ulpgate
