// The .safetensors format: an 8-byte length, a JSON header of that length, then the raw tensors.
#pragma once

#include "harness/tensor/tensor_file.h"

namespace ulpgate {

TensorFile read_safetensors(const Path& path);
void write_safetensors(const Path& path, const Tensors& tensors, const Metadata& metadata);

}  // namespace ulpgate
