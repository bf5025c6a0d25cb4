// What HDF5's datatypes mean as dtypes and as text.
#pragma once

#include "harness/tensor/hdf5_library.h"
#include "harness/tensor/stored_tensor.h"

namespace ulpgate::hdf5 {

/// A view with only its dtype and byte order. `label` is the dataset's attribute `dtype`.
StoredTensor element_type(hid_t type, std::string_view label, std::optional<Format> raw);

/// One number, boolean or string as its text, and anything else as a note in angle brackets.
std::string attribute_text(hid_t object, const std::string& name);

/// Of a dataset that holds one string.
std::string dataset_text(hid_t dataset);

}  // namespace ulpgate::hdf5
