#include "harness/tensor/tensor_file.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/error.h"
#include "harness/base/text.h"

namespace ulpgate {
namespace {

std::string remedy(const Dtype& dtype) {
  std::vector<std::string> choices;
  for (const Format format : all_formats) {
    if (dtype == void_dtype(bytes_of(format), {})) {
      choices.push_back(fmt::format("--dtype {}", name_of(format)));
    }
  }
  if (!choices.empty()) {
    return "raw bytes whose format the file does not name. Pass " + join(choices, {}, " or ");
  }
  return fmt::format(
      "which is not supported. Save it as a dense tensor of {}, integers or booleans",
      join(all_formats, name_of));
}

}  // namespace

std::string tensor_phrase(std::string_view name) {
  return name.empty() ? "its tensor" : fmt::format("tensor '{}'", printable(name));
}

std::string TensorFile::contents() const {
  constexpr std::size_t max_listed = 12;
  std::vector<std::string> names;
  for (const auto& [held, tensor] : tensors) {
    if (names.size() == max_listed) {
      names.emplace_back("...");
      break;
    }
    names.push_back(held.empty() ? "a nameless tensor" : printable(held));
  }
  return names.empty() ? "no tensor" : join(names);
}

const StoredTensor& TensorFile::stored(const std::string& name) const {
  const auto found = tensors.find(name);
  if (found == tensors.end()) {
    throw Error(fmt::format("{}: no tensor named '{}'; it holds {}", path.string(), printable(name),
                            contents()));
  }
  const Dtype& dtype = found->second.dtype;
  if (dtype.kind == Dtype::Kind::unsupported) {
    throw Error(fmt::format("{}: {} is {}, {}.", path.string(), tensor_phrase(name),
                            printable(dtype.name), remedy(dtype)));
  }
  return found->second;
}

Tensor TensorFile::at(const std::string& name) const {
  const StoredTensor& view = stored(name);
  if (view.dtype.kind != Dtype::Kind::floating) {
    throw Error(fmt::format("{}: {} is {}; it must be one of {}", path.string(),
                            tensor_phrase(name), view.dtype.name, join(all_formats, name_of)));
  }
  if (view.is_plain()) {
    return {view.dtype.format, view.shape, view.data, view.backend};
  }
  const Tensor copy(view.dtype.format, view.shape);
  constexpr Index piece = 1 << 16;
  std::vector<std::byte> scratch;
  std::byte* target = copy.bytes().data();
  for (Index first = 0; first < copy.size(); first += piece) {
    const ByteSpan bytes = view.bytes(first, std::min(piece, copy.size() - first), scratch);
    target = std::ranges::copy(bytes, target).out;
  }
  return copy;
}

void TensorFile::add(const std::string& name, StoredTensor tensor) {
  if (metadata.contains(name) || !tensors.emplace(name, std::move(tensor)).second) {
    throw Error(fmt::format("two things in it would both be named '{}'", printable(name)));
  }
  order.push_back(name);
}

void TensorFile::add_metadata(const std::string& name, std::string text) {
  if (holds(name) || !metadata.emplace(name, std::move(text)).second) {
    throw Error(fmt::format("two things in it would both be named '{}'", printable(name)));
  }
  order.push_back(name);
}

}  // namespace ulpgate
