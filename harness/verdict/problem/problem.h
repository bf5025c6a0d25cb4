// One set of inputs to an op.
#pragma once

#include <span>
#include <vector>

#include "harness/tensor/tensor.h"
#include "reference/op.h"

namespace ulpgate {

/// How an input lies in the device's memory.
enum class Spacing : std::uint8_t {
  dense,    ///< row-major
  padded,   ///< with a gap after each row, and after each slice of every leading dimension
  fused,    ///< as a third of a fused projection, with the heads of one token side by side
  stepped,  ///< with gaps between the columns too, and rows that are not aligned
  distant,  ///< with a first stride that takes offsets past 2^31 and 2^32
  // With strides of zero, as autograd sends the gradient of a sum.
  one_value,
  one_row,
  one_column,
};
inline constexpr std::array<std::string_view, 8> spacing_names = {
    "dense", "padded", "fused", "stepped", "distant", "one_value", "one_row", "one_column"};

constexpr bool is_broadcast(Spacing spacing) {
  return spacing >= Spacing::one_value;
}

/// By input. Those that it leaves out are dense.
using Spacings = std::map<std::string, Spacing, std::less<>>;

struct Problem {
  const Op* op = nullptr;
  Format dtype = Format::fp32;  ///< under test; for a Judge, that of the output
  Sizes sizes;
  Attributes attributes;  ///< all of the op's
  Tensors inputs;
  Spacings spacings{};  ///< they change no value, and matter to launches alone
};

Shape shape_of(const std::vector<std::string>& dimensions, const Sizes& sizes);

/// The output's shape, with rank 2 or more.
Shape matrix_shape_of(const Op& op, const Sizes& sizes);

/// Why the problem's indices are out of range. Empty if they are not.
std::string find_bad_index(const Problem& problem);
/// With those of its inputs alone that hold indices, whole and on the host.
Slice indices_of(const Problem& problem);

/// `given`, and the op's defaults for the rest.
Attributes complete_attributes(const Op& op, const Sizes& sizes, Attributes given);

/// A case's inputs, for the form of the op that has its features. Their bits depend on the op, the
/// case's name and sizes, the dtype and the seed.
Problem generate_problem(const Op& op, const Case& stress_case, Format dtype, std::uint64_t seed);

/// "rows=2048 n=4096".
std::string describe_sizes(const Op& op, const Sizes& sizes);

/// Of the op, the inputs and the attributes. Goldens store it, so its form never changes.
std::string hash_of_inputs(const Problem& problem);

/// The format in which a kernel may store intermediate values: that of the first input or of the
/// output, whichever is narrower, but never an 8-bit one.
Format storage_format(const Problem& problem);

/// Roughly the memory that running and judging such a problem takes.
double working_bytes(const Op& op, const Sizes& sizes);

/// Throws an Error if this machine's memory cannot hold such a problem.
void require_memory(const Op& op, const Sizes& sizes);
/// The same for a step that takes `bytes`.
void require_memory(const Op& op, const Sizes& sizes, double bytes);

/// How many problems of that many bytes to work on side by side.
std::size_t problems_at_once(double bytes);

}  // namespace ulpgate
