// What HDF5's datatypes mean as dtypes and as text.
#pragma once

#include "harness/tensor/formats/bytes.h"
#include "harness/tensor/formats/hdf5/library.h"
#include "harness/tensor/stored_tensor.h"

namespace ulpgate::hdf5 {

/// A view with only its dtype and byte order. `label` is the dataset's attribute `dtype`.
StoredTensor element_type(hid_t type, std::string_view label, std::optional<Format> raw);

/// What an attribute, or a dataset that is no tensor, holds.
struct Values {
  /// Of numbers, booleans or strings, in row-major order. Others have a `type` in their place.
  std::vector<std::string> texts{};
  std::string type{};
  /// A hash of them all, or "" if they point elsewhere.
  std::string digest{};
};

/// `item` is an attribute or a dataset. `allowance` is charged before the memory is taken.
Values values_of(hid_t item, Allowance& allowance);

}  // namespace ulpgate::hdf5
