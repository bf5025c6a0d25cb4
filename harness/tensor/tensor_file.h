// What a file of tensors holds, whatever its format.
#pragma once

#include <map>
#include <string>

#include "harness/tensor/stored_tensor.h"

namespace ulpgate {

using Metadata = std::map<std::string, std::string, std::less<>>;

enum class FileFormat : std::uint8_t { safetensors, npy, npz, hdf5, torch };

struct TensorFile {
  Path path;
  /// A file of one nameless tensor calls it "".
  std::map<std::string, StoredTensor, std::less<>> tensors;
  Metadata metadata;
  /// The names of both, in the order of saving. Empty if the file does not keep that.
  std::vector<std::string> order{};
  /// For each name whose value was not read, a hash of its bytes; or "", if they are not at hand.
  Metadata digests{};
  FileFormat format = FileFormat::safetensors;

  [[nodiscard]] bool holds(const std::string& name) const { return tensors.contains(name); }
  /// The first few tensors' names, for messages.
  [[nodiscard]] std::string contents() const;
  /// Contiguous and of a floating-point format, or an Error. It shares the mapping where it can.
  [[nodiscard]] Tensor at(const std::string& name) const;
  /// An Error with the remedy, if the tensor is missing or its dtype is unsupported.
  [[nodiscard]] const StoredTensor& stored(const std::string& name) const;

  /// For readers, which call them in the order of saving. An Error if the name is taken.
  void add(const std::string& name, StoredTensor tensor);
  void add_metadata(const std::string& name, std::string text);
};

/// "tensor 'x'", or "its tensor" for the nameless one.
std::string tensor_phrase(std::string_view name);

}  // namespace ulpgate
