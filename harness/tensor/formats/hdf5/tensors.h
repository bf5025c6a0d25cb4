// The datasets of any HDF5 file, as tensors. The library is not safe to call from two threads.
#pragma once

#include "harness/tensor/tensor_file.h"

namespace ulpgate {

/// The signature may follow a user block.
bool is_hdf5(std::string_view bytes);

/// `mapped` is the file at `path`. The errors leave its name to the caller.
TensorFile read_hdf5_tensors(const Path& path, const MappedFile& mapped, std::optional<Format> raw);

}  // namespace ulpgate
