#include "harness/tensor/formats/read.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/tensor/formats/bytes.h"
#include "harness/tensor/formats/hdf5/tensors.h"
#include "harness/tensor/formats/numpy.h"
#include "harness/tensor/formats/safetensors.h"
#include "harness/tensor/formats/torch/torch.h"

namespace ulpgate {
namespace {

/// It has no magic, and its first bytes, a length, can be those of a pickle or of gzip.
bool is_safetensors(std::string_view bytes) {
  return bytes.size() > 8 && bytes[8] == '{' && little_endian(bytes.substr(4, 4)) == 0;
}

bool is_zip(std::string_view bytes) {
  return bytes.starts_with("PK\x03\x04") || bytes.starts_with("PK\x05\x06");
}

bool is_pickle(std::string_view bytes) {
  return bytes.size() > 1 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5;
}

/// Views that repeat their elements cost a file nothing, however many of them it has.
void refuse_vast(const TensorFile& file, std::size_t file_bytes) {
  const double limit = 0x1p32 + static_cast<double>(deflate_ratio * file_bytes);
  double elements = 0;
  for (const auto& [name, tensor] : file.tensors) {
    elements += tensor.data ? static_cast<double>(tensor.size()) : 0;
  }
  if (elements > limit) {
    throw Error(fmt::format("{}: its {} bytes stand for {:.3g} elements, which is too many",
                            file.path.string(), file_bytes, elements));
  }
}

TensorFile read_other(const Path& path, const MappedFile& mapped, std::optional<Format> raw) {
  const std::string_view bytes = view_of(mapped);
  if (bytes.empty()) {
    throw Error("the file is empty");
  }
  if (bytes.starts_with(npy_magic)) {
    return read_npy(mapped, raw);
  }
  if (is_zip(bytes)) {
    ZipArchive archive(mapped);
    return is_torch_archive(archive) ? read_torch_archive(archive, raw) : read_npz(archive, raw);
  }
  if (is_pickle(bytes)) {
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
  refuse_vast(file, mapped.size);
  return file;
}

bool is_tensor_file_name(const Path& path) {
  constexpr std::array<std::string_view, 9> extensions = {
      ".safetensors", ".npy", ".npz", ".h5", ".hdf5", ".pt", ".pth", ".bin", ".ckpt"};
  const std::string extension = lower_case(path.extension().native());
  return std::ranges::find(extensions, extension) != extensions.end();
}

bool starts_as_tensor_file(const Path& path) {
  const MappedFile mapped = map_file(path);
  const std::string_view bytes = view_of(mapped);
  // A zip archive's first member is named from its 31st byte on.
  const std::string_view start = bytes.substr(0, 1024);
  return is_safetensors(bytes) || bytes.starts_with(npy_magic) || is_hdf5(bytes) ||
         (is_pickle(bytes) && start.find(legacy_torch_magic) != std::string_view::npos) ||
         (is_zip(bytes) && (contains(start, "/data.pkl") || contains(start, ".npy")));
}

}  // namespace ulpgate
