#include "harness/tensor/read.h"

#include <algorithm>

#include "harness/tensor/bytes.h"
#include "harness/tensor/hdf5_tensors.h"
#include "harness/tensor/numpy.h"
#include "harness/tensor/safetensors.h"
#include "harness/tensor/torch.h"

namespace ulpgate {
namespace {

/// It has no magic, and its first bytes, a length, can be those of a pickle or of gzip.
bool is_safetensors(std::string_view bytes) {
  return bytes.size() > 8 && bytes[8] == '{' && little_endian(bytes.substr(4, 4)) == 0;
}

TensorFile read_other(const Path& path, const MappedFile& mapped, std::optional<Format> raw) {
  const std::string_view bytes = view_of(mapped);
  if (bytes.empty()) {
    throw Error("the file is empty");
  }
  if (bytes.starts_with(npy_magic)) {
    return read_npy(mapped, raw);
  }
  if (bytes.starts_with("PK\x03\x04") || bytes.starts_with("PK\x05\x06")) {
    ZipArchive archive(mapped);
    return is_torch_archive(archive) ? read_torch_archive(archive, raw) : read_npz(archive, raw);
  }
  if (bytes.size() > 1 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5) {
    return read_legacy_torch(mapped, raw);
  }
  if (is_hdf5(bytes)) {
    return read_hdf5_tensors(path, mapped, raw);
  }
  if (bytes.starts_with("version https://git-lfs")) {
    throw Error("it is a Git LFS pointer. Run git lfs pull");
  }
  if (bytes.starts_with("\x1f\x8b")) {
    throw Error("it is compressed with gzip. Unpack it");
  }
  throw Error("it is not a safetensors, .npy, .npz, HDF5 or torch.save file, or is cut short");
}

}  // namespace

TensorFile read_tensor_file(const Path& path, std::optional<Format> raw) {
  const MappedFile mapped = map_file(path);
  if (is_safetensors(view_of(mapped))) {
    return read_safetensors(path);
  }
  TensorFile file = about(path.string() + ":", [&] { return read_other(path, mapped, raw); });
  file.path = path;
  return file;
}

bool is_tensor_file_name(const Path& path) {
  constexpr std::array<std::string_view, 9> extensions = {
      ".safetensors", ".npy", ".npz", ".h5", ".hdf5", ".pt", ".pth", ".bin", ".ckpt"};
  const std::string extension = lower_case(path.extension().native());
  return std::ranges::find(extensions, extension) != extensions.end();
}

}  // namespace ulpgate
