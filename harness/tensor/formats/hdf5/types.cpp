#include "harness/tensor/formats/hdf5/types.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/hash.h"
#include "harness/base/text.h"

namespace ulpgate::hdf5 {
namespace {

std::string take_string(char* text) {
  const std::unique_ptr<char, herr_t (*)(void*)> owned(text, H5free_memory);
  return owned ? owned.get() : "";
}

/// Whether every bit counts, in one of the two usual orders.
bool is_packed(hid_t type) {
  const H5T_order_t order = H5Tget_order(type);
  return H5Tget_precision(type) == 8 * H5Tget_size(type) && H5Tget_offset(type) == 0 &&
         (order == H5T_ORDER_LE || order == H5T_ORDER_BE);
}

Dtype floating_type(hid_t type) {
  std::size_t sign_at = 0;
  std::size_t exponent_at = 0;
  std::size_t exponent_bits = 0;
  std::size_t fraction_at = 0;
  std::size_t fraction_bits = 0;
  checked(
      H5Tget_fields(type, &sign_at, &exponent_at, &exponent_bits, &fraction_at, &fraction_bits));
  const bool is_usual = is_packed(type) && H5Tget_norm(type) == H5T_NORM_IMPLIED &&
                        fraction_at == 0 && exponent_at == fraction_bits &&
                        sign_at == exponent_at + exponent_bits &&
                        sign_at + 1 == 8 * H5Tget_size(type);
  for (const Format format : all_formats) {
    // The fields cannot say that a format has no infinity, so they never mean our e4m3.
    const Layout known = layout(format);
    if (is_usual && known.has_infinity && bytes_of(format) == H5Tget_size(type) &&
        std::cmp_equal(fraction_bits, known.fraction_bits) &&
        std::cmp_equal(H5Tget_ebias(type), 1 - known.min_exponent)) {
      return dtype_of(format);
    }
  }
  return unsupported_dtype(
      fmt::format("a float with {} exponent and {} fraction bits", exponent_bits, fraction_bits));
}

/// As h5py writes it.
bool is_boolean(hid_t type) {
  if (H5Tget_class(type) != H5T_ENUM || H5Tget_size(type) != 1 || H5Tget_nmembers(type) != 2 ||
      H5Tget_size(Handle(H5Tget_super(type))) != 1) {
    return false;
  }
  std::array<std::string, 2> names;
  for (const unsigned member : {0U, 1U}) {
    std::uint8_t value = 0;
    checked(H5Tget_member_value(type, member, &value));
    if (value < names.size()) {
      names.at(value) = take_string(H5Tget_member_name(type, member));
    }
  }
  return names[0] == "FALSE" && names[1] == "TRUE";
}

Dtype dtype_in(hid_t type, std::string_view label, std::optional<Format> raw) {
  const std::size_t bytes = H5Tget_size(type);
  const std::optional<Format> labelled = parse_format(label);
  const bool is_bits = labelled && bytes_of(*labelled) == bytes;
  switch (H5Tget_class(type)) {
    case H5T_FLOAT:
      return floating_type(type);
    case H5T_INTEGER:
      if (!is_packed(type)) {
        return unsupported_dtype("an integer with padding");
      }
      return is_bits ? dtype_of(*labelled) : integer_dtype(H5Tget_sign(type) == H5T_SGN_2, bytes);
    case H5T_OPAQUE:
      if (is_bits) {
        return dtype_of(*labelled);
      }
      if (const std::string word = take_string(H5Tget_tag(type)).append(label); !word.empty()) {
        return unsupported_dtype(fmt::format("opaque data marked '{}'", word));
      }
      return void_dtype(bytes, raw);
    case H5T_ENUM:
      return is_boolean(type) ? boolean_dtype() : unsupported_dtype("an enumeration");
    case H5T_COMPOUND:
      return unsupported_dtype("complex or compound");
    case H5T_STRING:
      return unsupported_dtype("an array of strings");
    default:
      return unsupported_dtype("of an HDF5 type that is not a real number");
  }
}

template <class Element>
std::vector<Element> read_all(hid_t item, hid_t as, std::size_t count) {
  std::vector<Element> elements(count);
  void* target = static_cast<void*>(elements.data());
  if (count > 0) {
    checked(H5Iget_type(item) == H5I_ATTR
                ? H5Aread(item, as, target)
                : H5Dread(item, as, H5S_ALL, H5S_ALL, H5P_DEFAULT, target));
  }
  return elements;
}

template <class Element, class Text>
std::vector<std::string> texts_of(const std::vector<Element>& elements, const Text& text) {
  std::vector<std::string> texts;
  std::ranges::transform(elements, std::back_inserter(texts), text);
  return texts;
}

std::optional<std::vector<std::string>> texts_in(hid_t item, hid_t type, std::size_t count) {
  if (H5Tget_class(type) == H5T_STRING && H5Tis_variable_str(type) > 0) {
    return texts_of(read_all<char*>(item, type, count), take_string);
  }
  if (H5Tget_class(type) == H5T_STRING) {
    const std::size_t width = H5Tget_size(type);
    const std::vector<char> bytes = read_all<char>(item, type, count * width);
    std::vector<std::string> texts;
    for (std::size_t i = 0; i < count; ++i) {
      const std::string_view padded(bytes.data() + i * width, width);
      texts.emplace_back(padded.substr(0, padded.find('\0')));
    }
    return texts;
  }
  const auto number = [](auto value) { return fmt::format("{}", value); };
  switch (dtype_in(type, "", {}).kind) {
    case Dtype::Kind::floating:
      return texts_of(read_all<double>(item, H5T_NATIVE_DOUBLE, count), number);
    case Dtype::Kind::signed_integer:
      return texts_of(read_all<std::int64_t>(item, H5T_NATIVE_INT64, count), number);
    case Dtype::Kind::unsigned_integer:
      return texts_of(read_all<std::uint64_t>(item, H5T_NATIVE_UINT64, count), number);
    case Dtype::Kind::boolean:
      return texts_of(read_all<std::uint8_t>(item, type, count),
                      [](std::uint8_t value) { return value != 0 ? "true" : "false"; });
    default:
      return std::nullopt;
  }
}

}  // namespace

StoredTensor element_type(hid_t type, std::string_view label, std::optional<Format> raw) {
  StoredTensor view{dtype_in(type, label, raw), {}};
  view.is_big_endian =
      view.dtype.kind != Dtype::Kind::unsupported && H5Tget_order(type) == H5T_ORDER_BE;
  return view;
}

Values values_of(hid_t item, Allowance& allowance) {
  const bool is_attribute = H5Iget_type(item) == H5I_ATTR;
  const Handle type(is_attribute ? H5Aget_type(item) : H5Dget_type(item));
  const Handle space(is_attribute ? H5Aget_space(item) : H5Dget_space(item));
  const Index count = checked(H5Sget_simple_extent_npoints(space));
  const std::size_t width = H5Tget_size(type);
  allowance.claim(checked_bytes({count}, width + sizeof(std::string)).value_or(SIZE_MAX));
  if (const auto texts = texts_in(item, type, static_cast<std::size_t>(count))) {
    return {*texts, "", hash_of(join(*texts, {}, std::string_view("\0", 1)))};
  }
  Values others{.type = dtype_in(type, "", {}).name};
  const auto holds = [&](H5T_class_t kind) { return checked(H5Tdetect_class(type, kind)) > 0; };
  if (!holds(H5T_VLEN) && !holds(H5T_REFERENCE) && !holds(H5T_STRING)) {
    others.digest =
        hash_of(read_all<std::byte>(item, type, static_cast<std::size_t>(count) * width));
  }
  return others;
}

}  // namespace ulpgate::hdf5
