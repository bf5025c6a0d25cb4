// One set of inputs to an op, and the blocks of rows in which it is worked.
#pragma once

#include <span>
#include <vector>

#include "harness/tensor/tensor.h"
#include "reference/op.h"

namespace ulpgate {

struct Problem {
  const Op* op = nullptr;
  Format dtype = Format::fp32;  ///< of the output
  Sizes sizes;
  Attributes attributes;  ///< all of the op's
  Tensors inputs;
};

Shape shape_of(const std::vector<std::string>& dimensions, const Sizes& sizes);

/// `given`, and the op's defaults for the rest.
Attributes complete_attributes(const Op& op, const Sizes& sizes, Attributes given);

/// A case's inputs. Their bits depend on the op, the case's name and sizes, the dtype and the seed.
Problem generate_problem(const Op& op, const Case& stress_case, Format dtype, std::uint64_t seed);

/// The format in which a kernel may store intermediate values: that of the first input or of the
/// output, whichever is narrower, but never an 8-bit one.
Format storage_format(const Problem& problem);

/// Roughly the memory that running and judging such a problem takes.
double working_bytes(const Op& op, const Sizes& sizes);

/// Throws an Error if this machine's memory cannot hold such a problem.
void require_memory(const Op& op, const Sizes& sizes);

/// How many problems of that many bytes to work on side by side.
std::size_t problems_at_once(double bytes);

/// Rows of the output, in rising order.
using Rows = std::vector<Index>;

/// Hands a problem to its op's formula a block of rows at a time.
class Slicer {
 public:
  explicit Slicer(Problem problem);

  [[nodiscard]] const Problem& problem() const { return problem_; }
  [[nodiscard]] Index rows() const { return rows_; }
  [[nodiscard]] Index cols() const { return cols_; }
  [[nodiscard]] Index group_rows() const { return group_rows_; }
  /// The longest row that the formula handles on the way to one row of the output.
  [[nodiscard]] Index width() const { return width_; }
  [[nodiscard]] Rows all_rows() const;

  /// Cuts `rows` into blocks that fit the cache and keep to one group.
  [[nodiscard]] std::vector<Rows> blocks(const Rows& rows) const;
  [[nodiscard]] Slice slice(const Rows& block) const;

 private:
  Problem problem_;
  Index rows_ = 1;
  Index cols_ = 1;
  Index group_rows_ = 1;
  Index width_ = 1;
  Index block_rows_ = 1;
  std::map<std::string, Array, std::less<>> shared_;
};

/// Copies the rows of `block` to their places in `whole`.
void scatter(const Array& block, const Rows& rows, Array& whole);

}  // namespace ulpgate
