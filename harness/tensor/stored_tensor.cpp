#include "harness/tensor/stored_tensor.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "harness/base/error.h"

namespace ulpgate {
namespace {

constexpr std::size_t max_dimensions = 64;  // NumPy's limit
/// With strides of zero, a few bytes could claim more elements than anyone can wait for.
constexpr Index max_repeated_elements = Index{1} << 30U;

bool is_row_major(const StoredTensor& view) {
  Index expected = 1;
  for (std::size_t axis = view.strides.size(); axis-- > 0;) {
    if (view.shape[axis] != 1 && view.strides[axis] != expected) {
      return false;
    }
    expected *= view.shape[axis];
  }
  return true;
}

template <class Word>
void gather(const StoredTensor& view, Index first, Index count, std::byte* target) {
  constexpr Index width = sizeof(Word);
  const std::size_t last = view.shape.size() - 1;
  Shape at(view.shape.size());
  Index offset = 0;
  for (std::size_t axis = at.size(); axis-- > 0;) {
    at[axis] = first % view.shape[axis];
    first /= view.shape[axis];
    offset += at[axis] * view.strides[axis];
  }
  const std::byte* source = view.data.get();
  const Index step = view.strides[last];
  while (count > 0) {
    const Index run = std::min(count, view.shape[last] - at[last]);
    for (Index i = 0; i < run; ++i) {
      std::memcpy(target + i * width, source + (offset + i * step) * width, width);
    }
    target += run * width;
    count -= run;
    offset -= at[last] * step;
    at[last] = 0;
    for (std::size_t axis = last; axis-- > 0;) {
      if (++at[axis] < view.shape[axis]) {
        offset += view.strides[axis];
        break;
      }
      offset -= (view.shape[axis] - 1) * view.strides[axis];
      at[axis] = 0;
    }
  }
}

template <class Word>
void put_in_order(const StoredTensor& view, Index first, std::span<std::byte> target) {
  constexpr Index width = sizeof(Word);
  if (is_row_major(view)) {
    std::memcpy(target.data(), view.data.get() + first * width, target.size());
  } else {
    gather<Word>(view, first, std::ssize(target) / width, target.data());
  }
  if (!view.is_big_endian && !view.is_negated) {
    return;
  }
  constexpr auto sign = static_cast<Word>(Word{1} << (8 * width - 1));
  for (std::byte* at = target.data(); at != target.data() + target.size(); at += width) {
    if (view.is_big_endian) {
      std::reverse(at, at + width);
    }
    if (view.is_negated) {
      Word word = 0;
      std::memcpy(&word, at, width);
      word = static_cast<Word>(view.dtype.kind == Dtype::Kind::floating ? word ^ sign : ~word + 1U);
      std::memcpy(at, &word, width);
    }
  }
}

/// Whether every element of a view that has some lies among the first `held`.
bool fits(const StoredTensor& view, Index offset, Index held) {
  if (offset < 0 || offset >= held) {
    return false;
  }
  if (view.strides.empty()) {
    return view.size() <= held - offset;
  }
  Index lowest = offset;
  Index highest = offset;
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    Index reach = 0;
    Index& end = view.strides[axis] < 0 ? lowest : highest;
    if (__builtin_mul_overflow(view.shape[axis] - 1, view.strides[axis], &reach) ||
        __builtin_add_overflow(end, reach, &end)) {
      return false;
    }
  }
  return lowest >= 0 && highest < held;
}

}  // namespace

Dtype dtype_of(Format format) {
  if (format == Format::e2m1 || format == Format::e8m0) {
    return codes_dtype(name_of(format));
  }
  if (!is_real(format)) {
    return format == Format::boolean ? boolean_dtype() : integer_dtype(true, bytes_of(format));
  }
  return {Dtype::Kind::floating, bytes_of(format), format, std::string(name_of(format))};
}

Dtype integer_dtype(bool is_signed, std::size_t bytes) {
  const std::string name = fmt::format("{}int{}", is_signed ? "" : "u", 8 * bytes);
  if (!std::has_single_bit(bytes) || bytes > 8) {
    return unsupported_dtype(name);
  }
  return {is_signed ? Dtype::Kind::signed_integer : Dtype::Kind::unsigned_integer, bytes,
          Format::fp32, name};
}

Dtype boolean_dtype() {
  return {Dtype::Kind::boolean, 1, Format::fp32, "bool"};
}

Dtype codes_dtype(std::string_view name) {
  for (const auto& [ours, theirs, format] : {std::tuple("e8m0", "float8_e8m0fnu", Format::e8m0),
                                             {"e2m1", "float4_e2m1fn", Format::e2m1},
                                             {"e2m1x2", "float4_e2m1fn_x2", Format::e2m1}}) {
    if (name == ours || name == theirs) {
      return {Dtype::Kind::codes, 1, format, ours};
    }
  }
  return unsupported_dtype(std::string(name));
}

Dtype unsupported_dtype(std::string name) {
  return {Dtype::Kind::unsupported, 0, Format::fp32, std::move(name)};
}

Dtype void_dtype(std::size_t bytes, std::optional<Format> raw) {
  if (raw && bytes_of(*raw) == bytes) {
    return dtype_of(*raw);
  }
  return {Dtype::Kind::unsupported, bytes, Format::fp32, fmt::format("void{}", 8 * bytes)};
}

Index StoredTensor::size() const {
  return static_cast<Index>(checked_bytes(shape, 1).value_or(0));
}

bool StoredTensor::is_plain() const {
  return size() == 0 ||
         (is_row_major(*this) && !is_negated && (!is_big_endian || dtype.bytes == 1));
}

ByteSpan StoredTensor::bytes(Index first, Index count, std::vector<std::byte>& scratch) const {
  if (dtype.kind == Dtype::Kind::unsupported || backend != nullptr || first < 0 || count < 0 ||
      count > size() - first) {
    throw std::logic_error("StoredTensor::bytes: no such elements");
  }
  const std::size_t length = static_cast<std::size_t>(count) * dtype.bytes;
  if (count == 0) {
    return {};
  }
  if (is_plain()) {
    return {data.get() + static_cast<std::size_t>(first) * dtype.bytes, length};
  }
  scratch.resize(length);
  constexpr std::array converters = {put_in_order<std::uint8_t>, put_in_order<std::uint16_t>,
                                     put_in_order<std::uint32_t>, put_in_order<std::uint64_t>};
  converters.at(static_cast<std::size_t>(std::countr_zero(dtype.bytes)))(*this, first, scratch);
  return scratch;
}

StoredTensor as_stored(const Tensor& tensor) {
  return {dtype_of(tensor.format()),
          tensor.shape(),
          {},
          {std::make_shared<Tensor>(tensor), tensor.bytes().data()}};
}

void place(StoredTensor& view, const MappedFile& storage, Index offset) {
  if (view.shape.size() > max_dimensions) {
    throw Error(fmt::format("has {} dimensions", view.shape.size()));
  }
  if (!checked_bytes(view.shape, std::max<std::size_t>(view.dtype.bytes, 1))) {
    throw Error(fmt::format("has the shape {}, which is negative or overflows",  //
                            to_string(view.shape)));
  }
  if (!view.strides.empty() && view.strides.size() != view.shape.size()) {
    throw Error(fmt::format("has the shape {} but the strides {}", to_string(view.shape),
                            to_string(view.strides)));
  }
  if (view.dtype.kind == Dtype::Kind::unsupported) {
    return;
  }
  if (view.size() == 0) {
    view.data = storage.data;
    return;
  }
  const auto held = static_cast<Index>(storage.size / view.dtype.bytes);
  if (!fits(view, offset, held)) {
    throw Error(
        fmt::format("overruns its storage: it is {} of shape {}{} from element {}, and only {} "
                    "bytes are there. The file is cut short or damaged",
                    view.dtype.name, to_string(view.shape),
                    view.strides.empty() ? "" : " and strides " + to_string(view.strides), offset,
                    storage.size));
  }
  if (view.size() > std::max(held, max_repeated_elements)) {
    throw Error(fmt::format("repeats {} stored elements to fill the shape {}, which is too large",
                            held, to_string(view.shape)));
  }
  view.data = {storage.data,
               storage.data.get() + static_cast<std::size_t>(offset) * view.dtype.bytes};
}

}  // namespace ulpgate
