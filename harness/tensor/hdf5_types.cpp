#include "harness/tensor/hdf5_types.h"

#include <fmt/format.h>

#include <functional>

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

/// Reads the one value, as the given type.
using Read = std::function<herr_t(hid_t, void*)>;

template <class Number>
Number number(const Read& read, hid_t as) {
  Number value{};
  checked(read(as, static_cast<void*>(&value)));
  return value;
}

std::string text_of(hid_t type, const Read& read) {
  const H5T_class_t kind = H5Tget_class(type);
  if (kind == H5T_STRING && H5Tis_variable_str(type) > 0) {
    return take_string(number<char*>(read, type));
  }
  if (kind == H5T_STRING) {
    std::string text(H5Tget_size(type), '\0');
    checked(read(type, text.data()));
    return text.substr(0, text.find('\0'));
  }
  const Dtype dtype = dtype_in(type, "", {});
  switch (dtype.kind) {
    case Dtype::Kind::floating:
      return fmt::format("{}", number<double>(read, H5T_NATIVE_DOUBLE));
    case Dtype::Kind::signed_integer:
      return std::to_string(number<std::int64_t>(read, H5T_NATIVE_INT64));
    case Dtype::Kind::unsigned_integer:
      return std::to_string(number<std::uint64_t>(read, H5T_NATIVE_UINT64));
    case Dtype::Kind::boolean:
      return number<std::uint8_t>(read, type) != 0 ? "true" : "false";
    default:
      return fmt::format("<{}>", dtype.name);
  }
}

}  // namespace

StoredTensor element_type(hid_t type, std::string_view label, std::optional<Format> raw) {
  StoredTensor view{dtype_in(type, label, raw), {}};
  view.is_big_endian =
      view.dtype.kind != Dtype::Kind::unsupported && H5Tget_order(type) == H5T_ORDER_BE;
  return view;
}

std::string attribute_text(hid_t object, const std::string& name) {
  const Handle attribute(H5Aopen(object, name.c_str(), H5P_DEFAULT));
  const hssize_t count = H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute)));
  if (count != 1) {
    return fmt::format("<{} values>", count);
  }
  return text_of(Handle(H5Aget_type(attribute)),
                 [&](hid_t as, void* target) { return H5Aread(attribute, as, target); });
}

std::string dataset_text(hid_t dataset) {
  return text_of(Handle(H5Dget_type(dataset)), [&](hid_t as, void* target) {
    return H5Dread(dataset, as, H5S_ALL, H5S_ALL, H5P_DEFAULT, target);
  });
}

}  // namespace ulpgate::hdf5
