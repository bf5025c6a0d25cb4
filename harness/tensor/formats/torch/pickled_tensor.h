// The calls by which PyTorch and NumPy rebuild one tensor from a pickle. The errors are predicates
// that lack only the tensor's name.
#pragma once

#include <functional>

#include "harness/tensor/formats/torch/pickle.h"
#include "harness/tensor/stored_tensor.h"

namespace ulpgate {

/// What a persistent id says of a storage.
struct StorageId {
  std::string key;
  Dtype dtype;
  std::size_t element_bytes = 0;  ///< known even if the dtype is unsupported
  std::size_t bytes = 0;
  bool is_untyped = false;
};

/// Nothing for another persistent id: the legacy format has one for each class of module.
std::optional<StorageId> storage_id(const pickle::Value& value);

struct Storage {
  MappedFile bytes;
  bool is_big_endian = false;
};

/// What a pickle's tensors are made from.
struct PickleSources {
  MappedFile pickle;  ///< holds the bytes that the values point into
  std::function<Storage(const StorageId&)> storage;
  std::optional<Format> raw;
};

struct PickledTensor {
  StoredTensor tensor;
  /// Its attributes and hooks, which may hold more tensors.
  std::vector<const pickle::Value*> extras{};
  std::size_t copied_bytes = 0;
};

/// Nothing if `value` is not a call that is known to make a tensor.
std::optional<PickledTensor> pickled_tensor(const pickle::Value& value,
                                            const PickleSources& sources);

/// Whether whatever leads to `value` has a tensor in it.
bool is_sign_of_tensor(const pickle::Value& value);

}  // namespace ulpgate
