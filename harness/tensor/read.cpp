#include "harness/tensor/read.h"

#include "harness/tensor/safetensors.h"

namespace ulpgate {

TensorFile read_tensor_file(const Path& path, std::optional<Format> /*raw*/) {
  return read_safetensors(path);
}

bool is_tensor_file_name(const Path& path) {
  constexpr std::array<std::string_view, 9> extensions = {
      ".safetensors", ".npy", ".npz", ".h5", ".hdf5", ".pt", ".pth", ".bin", ".ckpt"};
  std::string extension = path.extension().string();
  for (char& c : extension) {
    c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  }
  return std::ranges::find(extensions, extension) != extensions.end();
}

}  // namespace ulpgate
