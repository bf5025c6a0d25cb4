#include "harness/tensor/formats/numpy.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "harness/base/hash.h"
#include "harness/tensor/formats/bytes.h"

namespace ulpgate {
namespace {

struct Descr {
  char order = 0;
  char kind = 0;
  std::size_t count = 0;  ///< of bytes, or of a text's characters
};

/// All zero unless it is an order, a letter and a number.
Descr split_descr(std::string_view text) {
  if (text.size() < 3 || std::string_view("<>|=").find(text[0]) == std::string_view::npos) {
    return {};
  }
  std::uint32_t count = 0;
  const auto [end, code] = std::from_chars(text.data() + 2, text.data() + text.size(), count);
  return code == std::errc() && end == text.data() + text.size() ? Descr{text[0], text[1], count}
                                                                 : Descr{};
}

Dtype parse_descr(const std::string& text, std::optional<Format> raw) {
  const auto [order, kind, bytes] = split_descr(text);
  switch (kind) {
    case 'f':
      // ml_dtypes gives the kind 'f' to its float8_e5m2 alone, and 'V' to its other types.
      for (const Format format : {Format::fp64, Format::fp32, Format::fp16, Format::e5m2}) {
        if (bytes_of(format) == bytes) {
          return dtype_of(format);
        }
      }
      return unsupported_dtype(fmt::format("float{}", 8 * bytes));
    case 'i':
    case 'u':
      return integer_dtype(kind == 'i', bytes);
    case 'V':
      return void_dtype(bytes, raw);
    case 'c':
      return unsupported_dtype(fmt::format("complex{}", 8 * bytes));
    case 'S':
    case 'U':
      return unsupported_dtype("an array of strings");
    default:
      if (kind == 'b' && bytes == 1) {
        return boolean_dtype();
      }
      return unsupported_dtype(text.starts_with("|O") ? "an array of objects" : text);
  }
}

/// The view without its data, once the header agrees with the `held` bytes.
StoredTensor describe(const ArrayHeader& header, std::size_t held, std::optional<Format> raw) {
  StoredTensor view{parse_descr(header.descr, raw), header.shape};
  const std::optional<std::size_t> bytes =
      checked_bytes(header.shape, std::max<std::size_t>(view.dtype.bytes, 1));
  if (!bytes) {
    throw Error(
        fmt::format("has the shape {}, which is negative or overflows", to_string(header.shape)));
  }
  if (view.dtype.bytes != 0 && *bytes != held) {
    throw Error(fmt::format(
        "is {} of shape {}, which takes {} bytes, but has {}: {}", view.dtype.name,
        to_string(header.shape), *bytes, held,
        held < *bytes ? "the file is cut short" : "the file is damaged, or was saved to twice"));
  }
  view.is_big_endian = header.descr.starts_with('>');
  if (header.is_fortran) {
    Index stride = 1;
    for (const Index size : header.shape) {
      view.strides.push_back(std::exchange(stride, stride * size));
    }
  }
  return view;
}

void append_utf8(std::string& text, std::uint64_t code) {
  if (code > 0x10ffff) {
    throw Error("is a string that is not Unicode");
  }
  constexpr std::array<std::uint64_t, 3> limits = {0x80, 0x800, 0x10000};
  constexpr std::array<unsigned, 4> leads = {0, 0xc0, 0xe0, 0xf0};
  auto more = static_cast<std::size_t>(std::ranges::upper_bound(limits, code) - limits.begin());
  text += static_cast<char>(leads.at(more) | code >> (6 * more));
  while (more-- > 0) {
    text += static_cast<char>(0x80U | (code >> (6 * more) & 0x3fU));
  }
}

std::string decode_string(const Descr& descr, std::string_view data) {
  std::string text;
  Cursor cursor{data, "is a string that"};
  for (std::size_t i = 0; i < descr.count; ++i) {
    std::string unit(cursor.take(descr.kind == 'S' ? 1 : 4));
    if (descr.order == '>') {
      std::ranges::reverse(unit);
    }
    if (descr.kind == 'S') {
      text += unit;
    } else {
      append_utf8(text, little_endian(unit));
    }
  }
  return text.substr(0, text.find_last_not_of('\0') + 1);
}

void read_member(ZipArchive& archive, const std::string& member, std::optional<Format> raw,
                 TensorFile& file) {
  const std::string name = member.substr(0, member.size() - (member.ends_with(".npy") ? 4 : 0));
  const std::string phrase = tensor_phrase(name);
  const std::string preamble = archive.head(member, longest_npy_preamble);
  if (!preamble.starts_with(npy_magic)) {
    file.add(name, {unsupported_dtype("a member that is not a NumPy array"), {}});
    file.digests[name] = hash_of(view_of(archive.read(member)));
    return;
  }
  const NpyExtent extent = about(phrase, [&] { return find_npy_header(preamble); });
  const std::string start = archive.head(member, extent.end);
  const ArrayHeader header = about(phrase, [&] { return parse_npy_header(start, extent); });
  StoredTensor view = about(phrase, [&] {
    return describe(header, archive.members().at(member).size - extent.end, raw);
  });
  const Descr descr = split_descr(header.descr);
  if (header.shape.empty() && (descr.kind == 'U' || descr.kind == 'S')) {
    const MappedFile bytes = archive.read(member);
    file.add_metadata(name, about(phrase, [&] {
                        return decode_string(descr, view_of(bytes).substr(extent.end));
                      }));
    return;
  }
  if (view.dtype.kind != Dtype::Kind::unsupported) {
    const MappedFile bytes = archive.read(member);
    about(phrase, [&] { place(view, share(bytes, view_of(bytes).substr(extent.end))); });
  } else {
    file.digests[name] = hash_of(view_of(archive.read(member)));
  }
  file.add(name, std::move(view));
}

}  // namespace

StoredTensor numpy_array(const ArrayHeader& header, const MappedFile& data,
                         std::optional<Format> raw) {
  StoredTensor view = describe(header, data.size, raw);
  place(view, data);
  return view;
}

TensorFile read_npy(const MappedFile& bytes, std::optional<Format> raw) {
  TensorFile file;
  file.format = FileFormat::npy;
  file.tensors[""] = about(tensor_phrase(""), [&] {
    const std::string_view text = view_of(bytes);
    const NpyExtent extent = find_npy_header(text);
    const ArrayHeader header = parse_npy_header(text, extent);
    return numpy_array(header, share(bytes, text.substr(extent.end)), raw);
  });
  if (file.tensors[""].dtype.kind == Dtype::Kind::unsupported) {
    file.digests[""] = hash_of(view_of(bytes));
  }
  return file;
}

TensorFile read_npz(ZipArchive& archive, std::optional<Format> raw) {
  const auto is_array = [](const auto& entry) { return entry.first.ends_with(".npy"); };
  if (!archive.members().empty() && std::ranges::none_of(archive.members(), is_array)) {
    throw Error("it is a zip archive, but not one that numpy.savez or torch.save wrote");
  }
  std::map<std::uint64_t, std::string> as_saved;
  for (const auto& [member, details] : archive.members()) {
    as_saved[details.index] = member;
  }
  TensorFile file;
  file.format = FileFormat::npz;
  for (const auto& [index, member] : as_saved) {
    read_member(archive, member, raw, file);
  }
  return file;
}

}  // namespace ulpgate
