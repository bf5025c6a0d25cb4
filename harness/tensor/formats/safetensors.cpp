#include "harness/tensor/formats/safetensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "harness/base/error.h"
#include "harness/base/hash.h"
#include "harness/base/strings.h"
#include "harness/base/text.h"
#include "harness/tensor/codes.h"

namespace ulpgate {
namespace {

using Json = nlohmann::json;

constexpr std::size_t length_bytes = 8;
constexpr std::uint64_t max_json_bytes = 100'000'000;  // the format's own limit
constexpr int deepest_header = 8;
constexpr std::string_view metadata_key = "__metadata__";
// In the order of Format.
constexpr std::array<std::string_view, format_count> dtype_names = {
    "F64", "F32", "F16", "BF16", "F8_E4M3", "F8_E5M2", "BOOL", "I32", "I64", "F4", "F8_E8M0", "I8"};

/// Sees the keys of the outer object, of which a parsed one keeps only the last of each name.
class NameCheck : public nlohmann::json_sax<Json> {
 public:
  bool key(std::string& name) override {
    if (depth_ == 1 && !names_.insert(name).second) {
      throw Error(fmt::format("its header names '{}' twice", printable(name)));
    }
    return true;
  }
  bool start_object(std::size_t /*size*/) override {
    if (++depth_ > deepest_header) {
      throw Error("its header is nested too deeply");
    }
    return true;
  }
  bool end_object() override { return depth_-- > 0; }
  bool start_array(std::size_t size) override { return start_object(size); }
  bool end_array() override { return end_object(); }
  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(std::int64_t /*value*/) override { return true; }
  bool number_unsigned(std::uint64_t /*value*/) override { return true; }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return true; }
  bool string(std::string& /*value*/) override { return true; }
  bool binary(Json::binary_t& /*value*/) override { return true; }
  bool parse_error(std::size_t /*place*/, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    return false;
  }

 private:
  int depth_ = 0;
  std::set<std::string> names_;
};

Json parse_header(std::string_view text) {
  NameCheck names;
  if (!Json::sax_parse(text, &names)) {
    throw Error("its header is not a JSON object");
  }
  return Json::parse(text);
}

Shape read_sizes(const std::string& name, const Json& entry, const char* key) {
  const auto is_size = [](const Json& item) {
    return item.is_number_unsigned() && item.get<std::uint64_t>() <= INT64_MAX;
  };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || !std::ranges::all_of(*list, is_size)) {
    throw Error(fmt::format("tensor '{}' has no valid \"{}\"", name, key));
  }
  return list->get<Shape>();
}

Dtype parse_dtype(const std::string& word) {
  for (const Format format : all_formats) {
    if (word == dtype_names.at(static_cast<std::size_t>(format))) {
      return dtype_of(format);
    }
  }
  for (const std::size_t bytes : {1U, 2U, 4U, 8U}) {
    if (word == fmt::format("I{}", 8 * bytes) || word == fmt::format("U{}", 8 * bytes)) {
      return integer_dtype(word[0] == 'I', bytes);
    }
  }
  if (word == "F4" || word == "F8_E8M0") {
    return codes_dtype(word == "F4" ? "e2m1x2" : "e8m0");
  }
  return word == "BOOL" ? boolean_dtype() : unsupported_dtype(word);
}

void read_entry(const std::string& name, const Json& entry, const MappedFile& data,
                TensorFile& file) {
  const Shape shape = read_sizes(name, entry, "shape");
  const Shape offsets = read_sizes(name, entry, "data_offsets");
  if (!entry.contains("dtype") || !entry["dtype"].is_string()) {
    throw Error(fmt::format("tensor '{}' has no valid \"dtype\"", name));
  }
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    throw Error(fmt::format("tensor '{}' has the data offsets {}", name, to_string(offsets)));
  }
  if (std::cmp_greater(offsets[1], data.size)) {
    throw Error(
        fmt::format("tensor '{}' ends at byte {} of the data, but only {} follow the "
                    "header: the file is cut short",
                    name, offsets[1], data.size));
  }
  StoredTensor tensor{parse_dtype(entry["dtype"].get<std::string>()), shape};
  // Its shape counts the elements of fp4, and PyTorch's their bytes.
  if (tensor.dtype.format == Format::e2m1 && !shape.empty() && shape.back() % 2 == 0) {
    tensor.shape.back() /= 2;
  } else if (tensor.dtype.format == Format::e2m1) {
    tensor.dtype = unsupported_dtype("F4 with rows that end inside a byte");
  }
  const auto bytes = static_cast<std::size_t>(offsets[1] - offsets[0]);
  if (tensor.dtype.kind != Dtype::Kind::unsupported) {
    if (checked_bytes(tensor.shape, tensor.dtype.bytes) != bytes) {
      throw Error(fmt::format("tensor '{}' has {} bytes, which is not a {} of shape {}", name,
                              bytes, tensor.dtype.name, to_string(shape)));
    }
    tensor.data = {data.data, data.data.get() + offsets[0]};
  } else {
    file.digests[name] = hash_of(ByteSpan(data.data.get() + offsets[0], bytes));
  }
  file.tensors[name] = std::move(tensor);
}

void read_metadata(const Json& entries, TensorFile& file) {
  if (!entries.is_object() && !entries.is_null()) {
    throw Error("its metadata is not a JSON object");
  }
  for (const auto& [key, value] : entries.items()) {
    file.metadata[key] = value.is_string() ? value.get<std::string>() : value.dump();
  }
}

/// The format's own library lays tensors out by dtype and name, which tells nothing of their
/// saving.
std::vector<std::string> order_of_saving(const Json& header, const TensorFile& file) {
  std::vector<std::pair<std::uint64_t, std::string>> placed;
  placed.reserve(file.tensors.size());
  for (const auto& [name, tensor] : file.tensors) {
    placed.emplace_back(header[name]["data_offsets"][0], name);
  }
  std::ranges::sort(placed);
  std::vector<std::string> order;
  std::map<std::string, std::string> last_of_dtype;
  bool is_by_name = true;
  for (const auto& [offset, name] : placed) {
    order.push_back(name);
    if (const StoredTensor& tensor = file.tensors.at(name); tensor.size() > 0) {
      is_by_name = std::exchange(last_of_dtype[tensor.dtype.name], name) <= name && is_by_name;
    }
  }
  return is_by_name ? std::vector<std::string>() : order;
}

void read_contents(const MappedFile& mapped, TensorFile& file) {
  const std::string_view text = view_of(mapped);
  if (text.size() <= length_bytes || text[length_bytes] != '{') {
    throw Error("it is not a safetensors file");
  }
  std::uint64_t length = 0;
  std::memcpy(&length, text.data(), length_bytes);
  if (length > text.size() - length_bytes || length > max_json_bytes) {
    throw Error(
        fmt::format("its header claims {} bytes, of {} in the file: it is cut short or "
                    "damaged",
                    length, text.size()));
  }
  const std::size_t start = length_bytes + length;
  const MappedFile data{{mapped.data, mapped.data.get() + start}, mapped.size - start};
  const Json header = parse_header(text.substr(length_bytes, length));
  for (const auto& [name, entry] : header.items()) {
    if (name == metadata_key) {
      read_metadata(entry, file);
    } else {
      read_entry(name, entry, data, file);
    }
  }
  file.order = order_of_saving(header, file);
}

}  // namespace

TensorFile read_safetensors(const Path& path) {
  const MappedFile mapped = map_file(path);
  TensorFile file;
  file.path = path;
  try {
    read_contents(mapped, file);
  } catch (const Error& error) {
    throw Error(path.string() + ": " + error.what());
  }
  return file;
}

void write_safetensors(const Path& path, const Tensors& tensors, const Metadata& metadata) {
  // Widest first, so that every tensor is aligned for readers that map it.
  std::vector<const Tensors::value_type*> order;
  for (const auto& entry : tensors) {
    order.push_back(&entry);
  }
  std::ranges::stable_sort(order, std::greater(),
                           [](const auto* entry) { return bytes_of(entry->second.format()); });

  Json header = {{metadata_key, metadata}};
  std::vector<ByteSpan> parts(2);
  std::vector<Tensor> stored;
  std::size_t offset = 0;
  for (const auto* entry : order) {
    const auto& [name, tensor] = *entry;
    const ByteSpan bytes = stored.emplace_back(packed(tensor)).bytes();
    header[name] = {{"dtype", dtype_names.at(static_cast<std::size_t>(tensor.format()))},
                    {"shape", tensor.shape()},
                    {"data_offsets", {offset, offset + bytes.size()}}};
    offset += bytes.size();
    parts.push_back(bytes);
  }
  std::string text = header.dump(-1, ' ', false, Json::error_handler_t::replace);
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const std::uint64_t length = text.size();
  parts[0] = std::as_bytes(std::span(&length, 1));
  parts[1] = std::as_bytes(std::span(text));
  write_atomically(path, parts);
}

}  // namespace ulpgate
