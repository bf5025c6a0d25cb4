// The two formats of torch.save. The errors leave the file's name to the caller.
#pragma once

#include "harness/tensor/tensor_file.h"
#include "harness/tensor/zip_archive.h"

namespace ulpgate {

bool is_torch_archive(const ZipArchive& archive);
TensorFile read_torch_archive(ZipArchive& archive, std::optional<Format> raw);

/// The format from before PyTorch 1.6: five pickles, then the storages.
TensorFile read_legacy_torch(const MappedFile& bytes, std::optional<Format> raw);

}  // namespace ulpgate
