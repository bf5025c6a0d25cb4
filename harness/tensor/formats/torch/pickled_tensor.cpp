#include "harness/tensor/formats/torch/pickled_tensor.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "harness/base/text.h"
#include "harness/tensor/formats/numpy.h"

namespace ulpgate {
namespace {

using pickle::as_integer;
using pickle::as_sequence;
using pickle::as_sizes;
using pickle::as_text;
using pickle::Value;
using Kind = Value::Kind;

std::string_view last_part(std::string_view name) {
  return name.substr(name.rfind('.') + 1);
}

/// By its name in the module `torch`.
Dtype torch_dtype(std::string_view name) {
  if (const std::optional<Format> format = parse_format(name)) {
    return dtype_of(*format);
  }
  for (const std::size_t bytes : {1U, 2U, 4U, 8U}) {
    for (const bool is_signed : {false, true}) {
      if (integer_dtype(is_signed, bytes).name == name) {
        return integer_dtype(is_signed, bytes);
      }
    }
  }
  return name == "bool" ? boolean_dtype() : codes_dtype(name);
}

/// Only what is known to leave the values alone may be passed over.
void apply_flags(const Value& flags, StoredTensor& view) {
  if (flags.kind != Kind::dict && flags.kind != Kind::none) {
    throw Error("is damaged: its flags are not a dict");
  }
  for (const auto& [key, value] : flags.entries) {
    const std::string_view flag = as_text(key);
    // PyTorch writes a flag only if it is set, and on loading looks only at whether it is there.
    const bool is_set = value->kind == Kind::boolean && value->integer != 0;
    if (is_set && flag == "neg" && view.dtype.kind != Dtype::Kind::boolean) {
      view.is_negated = true;
    } else if (!is_set || flag != "conj") {  // a real number is its own conjugate
      view.dtype = unsupported_dtype(fmt::format("a tensor with the flag '{:.40}'", flag));
    }
  }
}

void place_in(StoredTensor& view, const StorageId& id, Index offset, const PickleSources& sources) {
  Storage storage;
  if (view.dtype.kind != Dtype::Kind::unsupported) {
    storage = about("is unreadable:", [&] { return sources.storage(id); });
    if (storage.bytes.size != id.bytes) {
      throw Error(fmt::format("claims a storage of {} bytes, and the file has {} for it", id.bytes,
                              storage.bytes.size));
    }
  }
  view.is_big_endian = storage.is_big_endian;
  place(view, storage.bytes, offset);
}

/// _rebuild_tensor takes (storage, offset, shape, strides). _v2 adds (requires_grad, hooks) and _v3
/// a dtype, and both may end with flags.
PickledTensor dense_tensor(const std::vector<const Value*>& arguments, std::size_t fixed,
                           const PickleSources& sources) {
  const std::optional<StorageId> id = arguments.empty() ? std::nullopt : storage_id(*arguments[0]);
  if (!id || arguments.size() < fixed || arguments.size() > fixed + 1) {
    return {{unsupported_dtype("a tensor pickled in an unknown way"), {}}};
  }
  PickledTensor result{{id->dtype, as_sizes(arguments[2]), as_sizes(arguments[3])}};
  StoredTensor& view = result.tensor;
  if (view.strides.size() != view.shape.size()) {
    throw Error(fmt::format("has {} sizes but {} strides", view.shape.size(), view.strides.size()));
  }
  if (fixed >= 6) {
    result.extras.push_back(arguments[5]);
  }
  if (fixed == 7) {
    if (arguments[6]->kind != Kind::global || !arguments[6]->text.starts_with("torch.")) {
      throw Error("is damaged: its dtype is not one of PyTorch's");
    }
    view.dtype = torch_dtype(arguments[6]->text.substr(6));
  }
  if (arguments.size() > fixed) {
    apply_flags(*arguments[fixed], view);
  }
  place_in(view, *id, as_integer(arguments[1]), sources);
  return result;
}

std::optional<PickledTensor> plain_torch_tensor(std::string_view function, const Value* arguments,
                                                const PickleSources& sources) {
  static const std::map<std::string_view, std::size_t> dense = {
      {"torch._utils._rebuild_tensor", 4},
      {"torch._utils._rebuild_tensor_v2", 6},
      {"torch._utils._rebuild_tensor_v3", 7}};
  static const std::map<std::string_view, std::string_view> others = {
      {"torch._utils._rebuild_sparse_tensor", "sparse"},
      {"torch._utils._rebuild_qtensor", "quantized"},
      {"torch._utils._rebuild_nested_tensor", "a nested tensor"},
      {"torch._utils._rebuild_meta_tensor_no_storage", "a meta tensor, without data"}};
  if (const auto found = dense.find(function); found != dense.end()) {
    return dense_tensor(as_sequence(arguments), found->second, sources);
  }
  if (const auto found = others.find(function); found != others.end()) {
    return PickledTensor{{unsupported_dtype(std::string(found->second)), {}}};
  }
  return std::nullopt;
}

/// Also one with attributes. A subclass may mean anything by its data, so it is not known.
std::optional<PickledTensor> torch_tensor(const Value& value, const PickleSources& sources) {
  if (value.callee_name() != "torch._tensor._rebuild_from_type_v2") {
    return plain_torch_tensor(value.callee_name(), value.arguments, sources);
  }
  const auto& arguments = as_sequence(value.arguments, 4);
  if (arguments[0]->kind != Kind::global || arguments[1]->kind != Kind::global) {
    return std::nullopt;
  }
  if (arguments[1]->text != "torch.Tensor") {
    return PickledTensor{{unsupported_dtype(fmt::format("a pickled {}", arguments[1]->text)), {}}};
  }
  auto result = plain_torch_tensor(arguments[0]->text, arguments[2], sources);
  if (result) {
    result->extras.push_back(arguments[3]);
  }
  return result;
}

/// Protocol 2 has no bytes, and writes them as a call that encodes a string in Latin-1.
MappedFile bytes_in(const Value& value, const PickleSources& sources, std::size_t& copied) {
  if (value.kind == Kind::bytes || value.kind == Kind::text) {
    return share(sources.pickle, value.text);
  }
  if (value.callee_name() == "__builtin__.bytes" && value.arguments->items.empty()) {
    return {};
  }
  if (value.callee_name() != "_codecs.encode" ||
      as_text(as_sequence(value.arguments, 2)[1]) != "latin1") {
    throw Error("is damaged: its data is not bytes");
  }
  Cursor text{as_text(value.arguments->items[0]), "has data that"};
  copied = text.rest.size();
  MappedFile bytes = allocate_zeros(text.rest.size());
  for (bytes.size = 0; !text.rest.empty(); ++bytes.size) {
    std::uint64_t code = text.number(1);
    if (code == 0xc2 || code == 0xc3) {
      code = (code & 3U) << 6U | (text.number(1) & 0x3fU);
    } else if (code >= 0x80) {
      throw Error("is damaged: its data is not Latin-1");
    }
    bytes.data.get()[bytes.size] = static_cast<std::byte>(code);
  }
  return bytes;
}

PickledTensor numpy_tensor(const Value& dtype, ArrayHeader header, const Value& data,
                           const PickleSources& sources) {
  PickledTensor unknown{{unsupported_dtype("a NumPy array of another dtype"), header.shape}};
  if (dtype.callee_name() != "numpy.dtype" || data.kind == Kind::sequence) {
    return unknown;
  }
  const Value& type = *as_sequence(dtype.arguments, 1)[0];
  // The state is (version, byte order, subarray, field names, ...).
  const auto& state = as_sequence(dtype.state, 4);
  if (state[2]->kind != Kind::none || state[3]->kind != Kind::none) {
    return unknown;
  }
  std::optional<Format> raw = sources.raw;
  std::string code(type.text.substr(0, 40));
  if (type.kind != Kind::text) {
    raw = type.text.starts_with("ml_dtypes.") ? parse_format(last_part(type.text)) : std::nullopt;
    if (!raw) {
      return unknown;
    }
    code = fmt::format("V{}", bytes_of(*raw));
  }
  header.descr = fmt::format("{:.2}{}", as_text(state[1]), code);
  PickledTensor result;
  result.tensor = numpy_array(header, bytes_in(data, sources, result.copied_bytes), raw);
  return result;
}

/// Its name in NumPy's private modules, which version 2 renamed.
std::string_view numpy_function(std::string_view name) {
  return name.starts_with("numpy.core.") || name.starts_with("numpy._core.") ? last_part(name) : "";
}

std::optional<PickledTensor> numpy_tensor(const Value& value, const PickleSources& sources) {
  const std::string_view function = numpy_function(value.callee_name());
  if (function == "_reconstruct" && as_sequence(value.arguments, 1)[0]->text == "numpy.ndarray") {
    const auto& state = as_sequence(value.state, 5);
    return numpy_tensor(*state[2], {"", as_sizes(state[1]), state[3]->integer != 0}, *state[4],
                        sources);
  }
  if (function == "_frombuffer") {
    const auto& arguments = as_sequence(value.arguments, 4);
    const std::string_view order = as_text(arguments[3]);
    if (order == "C" || order == "F") {
      return numpy_tensor(*arguments[1], {"", as_sizes(arguments[2]), order == "F"}, *arguments[0],
                          sources);
    }
  }
  if (function == "scalar") {
    const auto& arguments = as_sequence(value.arguments, 2);
    return numpy_tensor(*arguments[0], {}, *arguments[1], sources);
  }
  return std::nullopt;
}

}  // namespace

std::optional<StorageId> storage_id(const Value& value) {
  static const std::map<std::string_view, std::pair<std::string_view, std::size_t>> classes = {
      {"DoubleStorage", {"float64", 8}},
      {"FloatStorage", {"float32", 4}},
      {"HalfStorage", {"float16", 2}},
      {"BFloat16Storage", {"bfloat16", 2}},
      {"LongStorage", {"int64", 8}},
      {"IntStorage", {"int32", 4}},
      {"ShortStorage", {"int16", 2}},
      {"CharStorage", {"int8", 1}},
      {"ByteStorage", {"uint8", 1}},
      {"UntypedStorage", {"uint8", 1}},
      {"BoolStorage", {"bool", 1}},
      {"ComplexDoubleStorage", {"complex128", 16}},
      {"ComplexFloatStorage", {"complex64", 8}},
      {"QInt8Storage", {"qint8", 1}},
      {"QInt32Storage", {"qint32", 4}},
      {"QUInt8Storage", {"quint8", 1}},
      {"QUInt4x2Storage", {"quint4x2", 1}},
      {"QUInt2x4Storage", {"quint2x4", 1}}};
  if (value.kind != Kind::persistent || value.arguments->items.empty() ||
      value.arguments->items[0]->text != "storage") {
    return std::nullopt;
  }
  // ("storage", class, key, device, elements), and in the legacy format a view that is None.
  const auto& id = as_sequence(value.arguments, 5);
  const auto known = classes.find(last_part(id[1]->text.substr(0, 80)));
  if (id[1]->kind != Kind::global || !id[1]->text.starts_with("torch.") || known == classes.end()) {
    throw Error(
        fmt::format("has the unknown storage class '{}'", printable(id[1]->text.substr(0, 80))));
  }
  if (id.size() > 5 && id[5]->kind != Kind::none) {
    throw Error("has a view of a storage, as very old PyTorch wrote. Load it and save it again");
  }
  const auto [dtype, width] = known->second;
  const std::optional<std::size_t> bytes = checked_bytes({as_integer(id[4])}, width);
  if (!bytes || as_text(id[2]).size() > 255) {
    throw Error("has a storage whose size overflows or whose key is too long");
  }
  return StorageId{std::string(id[2]->text), torch_dtype(dtype), width, *bytes,
                   known->first == "UntypedStorage"};
}

std::optional<PickledTensor> pickled_tensor(const Value& value, const PickleSources& sources) {
  if (const std::optional<StorageId> id = storage_id(value)) {
    StoredTensor whole{id->dtype, {static_cast<Index>(id->bytes / id->element_bytes)}};
    place_in(whole, *id, 0, sources);
    return PickledTensor{whole};
  }
  const std::string_view function = value.callee_name();
  if (!value.items.empty() || !value.entries.empty()) {
    return std::nullopt;
  }
  if (function.starts_with("numpy.")) {
    return numpy_tensor(value, sources);
  }
  if (value.state != nullptr) {
    return std::nullopt;
  }
  if (function != "torch._utils._rebuild_parameter" &&
      function != "torch._utils._rebuild_parameter_with_state") {
    return torch_tensor(value, sources);
  }
  // (data, requires_grad, hooks), and perhaps attributes.
  const auto& arguments = as_sequence(value.arguments, 3);
  auto result = torch_tensor(*arguments[0], sources);
  if (result) {
    result->extras.insert(result->extras.end(), {arguments[2], arguments.back()});
  }
  return result;
}

bool is_sign_of_tensor(const Value& value) {
  const std::string_view text = value.text;
  if (value.kind == Kind::global) {
    return (text.starts_with("torch.") && last_part(text).starts_with("_rebuild")) ||
           text == "torch.storage._load_from_bytes" || text == "numpy.ndarray" ||
           numpy_function(text) == "_reconstruct" || numpy_function(text) == "_frombuffer";
  }
  // A whole saved file may be kept as bytes, which protocol 2 writes as UTF-8.
  constexpr std::array<std::string_view, 6> files = {
      "PK\x03\x04", "\x93NUMPY",        "\xc2\x93NUMPY",
      "\x89HDF",    "\x80\x02\x8a\x0a", "\xc2\x80\x02\xc2\x8a\x0a"};
  return value.kind == Kind::persistent ||
         std::ranges::any_of(files,
                             [text](std::string_view magic) { return text.starts_with(magic); });
}

}  // namespace ulpgate
