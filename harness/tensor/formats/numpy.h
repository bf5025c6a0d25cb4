// NumPy's .npy and .npz formats. The errors leave the file's name to the caller.
#pragma once

#include "harness/tensor/formats/npy_header.h"
#include "harness/tensor/formats/zip_archive.h"
#include "harness/tensor/tensor_file.h"

namespace ulpgate {

/// `data` must be the array's bytes exactly. The Error lacks only the tensor's name.
StoredTensor numpy_array(const ArrayHeader& header, const MappedFile& data,
                         std::optional<Format> raw);

TensorFile read_npy(const MappedFile& bytes, std::optional<Format> raw);
TensorFile read_npz(ZipArchive& archive, std::optional<Format> raw);

}  // namespace ulpgate
