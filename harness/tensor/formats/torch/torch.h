// The two formats of torch.save. The errors leave the file's name to the caller.
#pragma once

#include "harness/tensor/formats/zip_archive.h"
#include "harness/tensor/tensor_file.h"

namespace ulpgate {

/// 0x1950a86a20f9469cfc6c, as a pickle holds it.
inline constexpr std::string_view legacy_torch_magic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

bool is_torch_archive(const ZipArchive& archive);
TensorFile read_torch_archive(ZipArchive& archive, std::optional<Format> raw);

/// The format from before PyTorch 1.6: five pickles, then the storages.
TensorFile read_legacy_torch(const MappedFile& bytes, std::optional<Format> raw);

}  // namespace ulpgate
