// A tensor as a file holds it, of any dtype and in any layout.
#pragma once

#include <string>
#include <vector>

#include "harness/base/file.h"
#include "harness/tensor/tensor.h"

namespace ulpgate {

struct Dtype {
  enum class Kind : std::uint8_t {
    floating,
    signed_integer,
    unsigned_integer,
    boolean,
    codes,  ///< e8m0, and e2m1 with one or two in a byte. They are equal or not, like integers
    unsupported
  };
  Kind kind = Kind::unsupported;
  std::size_t bytes = 0;
  Format format = Format::fp32;  ///< if floating, or codes
  /// "bf16", "int64", "uint8", "bool". If unsupported, the file's own word, such as "complex64".
  std::string name;

  bool operator==(const Dtype&) const = default;
};

Dtype dtype_of(Format format);
/// Unsupported unless `bytes` is 1, 2, 4 or 8.
Dtype integer_dtype(bool is_signed, std::size_t bytes);
Dtype boolean_dtype();
/// "e8m0", "e2m1" or the packed "e2m1x2", or their names in PyTorch and ml_dtypes. Any other name
/// is unsupported.
Dtype codes_dtype(std::string_view name);
Dtype unsupported_dtype(std::string name);
/// Bytes whose format the file cannot name. They are `raw`, the user's word, if it is that wide.
Dtype void_dtype(std::size_t bytes, std::optional<Format> raw);

/// A view as the file holds it. One of an unsupported dtype has no data, and may have no shape.
struct StoredTensor {
  Dtype dtype;
  Shape shape;
  /// In elements, and of any sign. Empty means row-major.
  Shape strides{};
  /// The element whose coordinates are all zero. It need not be aligned.
  std::shared_ptr<std::byte> data{};
  bool is_big_endian = false;
  /// The values are the negatives of those stored: PyTorch's `neg` bit.
  bool is_negated = false;
  /// In whose memory it lies, if not in the host's. It is then plain, and of floating point.
  Backend* backend = nullptr;

  [[nodiscard]] Index size() const;
  /// Whether `data` is the values themselves, row-major and little-endian.
  [[nodiscard]] bool is_plain() const;
  /// Elements [first, first + count) in row-major order and little-endian: a span into the mapped
  /// file where possible, otherwise into `scratch`. Threads may call it at once.
  ByteSpan bytes(Index first, Index count, std::vector<std::byte>& scratch) const;
};

/// Shares the tensor's bytes.
StoredTensor as_stored(const Tensor& tensor);

/// Points `view` at the element `offset` of `storage`. The Error, if it does not fit there, is a
/// predicate that lacks only the tensor's name.
void place(StoredTensor& view, const MappedFile& storage, Index offset = 0);

}  // namespace ulpgate
