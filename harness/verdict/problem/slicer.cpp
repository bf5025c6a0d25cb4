#include "harness/verdict/problem/slicer.h"

#include <algorithm>
#include <numeric>

#include "harness/base/error.h"
#include "harness/base/parallel.h"

namespace ulpgate {
namespace {

/// On all cores, since weights can be huge.
Array decoded(const Tensor& tensor) {
  constexpr Index part_size = 1 << 18;
  Array result(tensor.rows(), tensor.cols());
  const Index parts = (result.size() + part_size - 1) / part_size;
  parallel_for(static_cast<std::size_t>(parts), [&](std::size_t part) {
    const Index first = static_cast<Index>(part) * part_size;
    const auto count = static_cast<std::size_t>(std::min(part_size, result.size() - first));
    tensor.read(first, {result.data() + first, count});
  });
  return result;
}

/// A few arrays of a block should stay in the cache. But each block's products copy the whole of
/// their second factor, which is worth it only for enough rows.
Index rows_in_block(const Op& op, Index width, Index shared_elements) {
  constexpr Index most = 512;
  if (op.flops == nullptr) {
    return std::clamp<Index>((1 << 14) / width, 1, most);
  }
  if (shared_elements > (1 << 20)) {
    return 256;
  }
  const Index fewest = width < 2048 ? 32 : std::clamp<Index>((1 << 20) / width, 32, 128);
  return std::clamp<Index>((1 << 15) / width, fewest, most);
}

}  // namespace

void require_blas() {
  static const bool blas_works = prepare_blas();
  if (!blas_works) {
    throw Error(
        "OpenBLAS multiplies wrongly on this processor. Set OPENBLAS_CORETYPE=Haswell, or upgrade "
        "it.");
  }
}

Slicer::Slicer(Problem problem) : problem_(std::move(problem)) {
  require_blas();
  const Shape shape = matrix_shape_of(*problem_.op, problem_.sizes);
  cols_ = shape.back();
  rows_ = std::reduce(shape.begin(), shape.end() - 1, Index{1}, std::multiplies());
  group_rows_ = shape[shape.size() - 2];
  width_ = cols_;
  Index shared_elements = 0;
  for (const Input& input : problem_.op->inputs) {
    Tensor& tensor = problem_.inputs.at(input.name);
    if (input.dimensions.size() == 1 && input.role == Role::per_row) {
      tensor = tensor.reshaped({tensor.size(), 1});
    }
    width_ = std::max(width_, tensor.cols());
    if (input.role == Role::per_group) {
      width_ = std::max(width_, tensor.shape()[tensor.shape().size() - 2]);
    } else if (input.role == Role::shared) {
      shared_elements += tensor.size();
    }
  }
  const double doubles = static_cast<double>(rows_) * static_cast<double>(cols_) +
                         static_cast<double>(shared_elements);
  require_memory(*problem_.op, problem_.sizes, sizeof(double) * doubles);
  if (problem_.op->output_role == Role::per_group) {
    require_memory(*problem_.op, problem_.sizes);
  }
  for (const Input& input : problem_.op->inputs) {
    if (input.role == Role::shared) {
      shared_[input.name] = decoded(problem_.inputs.at(input.name));
    }
  }
  // Any row of the gradient of what rows share needs the whole forward pass of its group.
  block_rows_ = problem_.op->output_role == Role::per_row
                    ? rows_in_block(*problem_.op, width_, shared_elements)
                    : group_rows_;
}

Rows Slicer::all_rows() const {
  Rows rows(static_cast<std::size_t>(rows_));
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

std::vector<Rows> Slicer::blocks(const Rows& rows) const {
  std::vector<Rows> result;
  for (const Index row : rows) {
    if (result.empty() || std::ssize(result.back()) == block_rows_ ||
        result.back().front() / group_rows_ != row / group_rows_) {
      result.emplace_back();
    }
    result.back().push_back(row);
  }
  return result;
}

Slice Slicer::slice_of_group(Index group) const {
  Slice result{shared_, problem_.attributes, {}, problem_.sizes};
  for (const Input& input : problem_.op->inputs) {
    if (input.role == Role::per_group) {
      // Several groups may share a matrix, and a group may have several.
      const Tensor& tensor = problem_.inputs.at(input.name);
      const Index length = tensor.shape()[tensor.shape().size() - 2];
      const Index matrices = tensor.rows() / length;
      const Index groups = rows_ / group_rows_;
      result.inputs[input.name] = tensor.slice(group * matrices / groups * length,
                                               std::max<Index>(matrices / groups, 1) * length);
    }
  }
  return result;
}

Slice Slicer::with_rows(Slice group, const Rows& block) const {
  for (const Index row : block) {
    group.positions.push_back(row % group_rows_);
  }
  for (const Input& input : problem_.op->inputs) {
    if (input.role == Role::per_row) {
      group.inputs[input.name] = problem_.inputs.at(input.name).gather(block);
    }
  }
  return group;
}

Slice Slicer::slice(const Rows& block) const {
  return with_rows(slice_of_group(block.front() / group_rows_), block);
}

Array Slicer::sweep(const std::function<Array(const Slice&, Index)>& work) const {
  const Op& op = *problem_.op;
  Array whole(rows_, cols_);
  const auto blocks = static_cast<std::size_t>((group_rows_ + block_rows_ - 1) / block_rows_);
  parallel_for(static_cast<std::size_t>(rows_ / group_rows_), [&](std::size_t group) {
    const Slice common = slice_of_group(static_cast<Index>(group));
    parallel_for(blocks, [&](std::size_t number) {
      const Index position = static_cast<Index>(number) * block_rows_;
      Rows block(static_cast<std::size_t>(std::min(block_rows_, group_rows_ - position)));
      std::iota(block.begin(), block.end(), static_cast<Index>(group) * group_rows_ + position);
      Slice slice = with_rows(common, block);
      if (op.trim != nullptr && op.output_role == Role::per_row) {
        op.trim(slice);
      }
      const Array part = work(slice, block.front());
      std::copy_n(part.data(), part.size(), whole.row(block.front()).data());
    });
  });
  return whole;
}

Array run_exactly(const Slicer& slicer) {
  return slicer.sweep([&](const Slice& slice, Index /*first_row*/) {
    Arithmetic exact;
    return slicer.problem().op->formula(exact, slice);
  });
}

}  // namespace ulpgate
