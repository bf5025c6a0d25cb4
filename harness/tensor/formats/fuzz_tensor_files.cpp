// A libFuzzer target for the readers of tensor files, apart from HDF5, whose library is not ours.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "harness/base/hash.h"
#include "harness/tensor/formats/hdf5/tensors.h"
#include "harness/tensor/formats/read.h"
#include "harness/tensor/formats/torch/pickle_contents.h"

namespace ulpgate {
namespace {

/// Reads both ends of every tensor.
void touch(const TensorFile& file) {
  std::vector<std::byte> scratch;
  for (const auto& [name, tensor] : file.tensors) {
    if (tensor.dtype.kind != Dtype::Kind::unsupported) {
      const Index count = std::min<Index>(tensor.size(), 300);
      hash_of(tensor.bytes(0, count, scratch));
      hash_of(tensor.bytes(tensor.size() - count, count, scratch));
    }
  }
}

void read_as_file(std::string_view bytes) {
  const Descriptor file(::memfd_create("tensors", 0));
  if (::write(file.get(), bytes.data(), bytes.size()) != std::ssize(bytes)) {
    std::abort();
  }
  touch(read_tensor_file("/proc/self/fd/" + std::to_string(file.get()), Format::bf16));
}

/// No archive has to stay sound around it, and on the heap the sanitizer sees a read one byte out.
void read_as_pickle(std::string_view bytes) {
  const MappedFile copy = allocate_zeros(bytes.size());
  std::memcpy(copy.data.get(), bytes.data(), bytes.size());
  const auto storage = [](const StorageId& id) {
    return Storage{allocate_zeros(id.bytes % 4096), id.key.size() % 2 == 0};
  };
  Cursor cursor{view_of(copy), "its pickle"};
  touch(pickle_contents(pickle::parse(cursor), {copy, storage, Format::bf16}));
}

}  // namespace
}  // namespace ulpgate

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer names it.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  if (ulpgate::is_hdf5(bytes)) {
    return -1;
  }
  for (const auto read : {ulpgate::read_as_file, ulpgate::read_as_pickle}) {
    try {
      read(bytes);
    } catch (const ulpgate::Error&) {
      continue;  // a refusal is a right answer
    }
  }
  return 0;
}
