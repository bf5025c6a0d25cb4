// The .safetensors format: an 8-byte length, a JSON header of that length, then the raw tensors.
#pragma once

#include <map>
#include <string>

#include "harness/base/file.h"
#include "harness/tensor/tensor.h"

namespace ulpgate {

using Metadata = std::map<std::string, std::string, std::less<>>;

struct TensorFile {
  Path path;
  Tensors tensors;  ///< over the mapped file
  Metadata metadata;
  /// The dtype of each tensor that is not of a floating-point format that we know.
  std::map<std::string, std::string, std::less<>> others;

  [[nodiscard]] bool holds(const std::string& name) const {
    return tensors.contains(name) || others.contains(name);
  }
  /// The first few tensors' names, for messages.
  [[nodiscard]] std::string contents() const;
  /// Throws an Error that lists what the file holds instead.
  [[nodiscard]] const Tensor& at(const std::string& name) const;
};

TensorFile read_safetensors(const Path& path);
void write_safetensors(const Path& path, const Tensors& tensors, const Metadata& metadata);

}  // namespace ulpgate
