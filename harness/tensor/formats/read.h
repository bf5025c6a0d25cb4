// Reads a file of tensors in any of the formats of docs/files.md.
#pragma once

#include "harness/tensor/tensor_file.h"

namespace ulpgate {

/// Chooses the reader by the file's content. `raw` is the format of tensors for which the file
/// gives only a width; it never overrides a dtype that the file names. Its errors name the file.
/// The HDF5 library allows one caller at a time, so this does too.
TensorFile read_tensor_file(const Path& path, std::optional<Format> raw = {});

/// Whether the extension is one that files of tensors usually have.
bool is_tensor_file_name(const Path& path);
/// Whether its first bytes are those of one of the formats, whatever its name.
bool starts_as_tensor_file(const Path& path);

}  // namespace ulpgate
