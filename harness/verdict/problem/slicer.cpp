#include "harness/verdict/problem/slicer.h"

#include <algorithm>
#include <numeric>

#include "harness/base/error.h"
#include "harness/base/parallel.h"
#include "reference/backend/backend.h"

namespace ulpgate {
namespace {

/// On all cores, since weights can be huge.
Array decoded(const Tensor& tensor) {
  if (tensor.backend() != nullptr) {
    return tensor.slice(0, tensor.rows());
  }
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
  if (!op.has_products()) {
    return std::clamp<Index>((1 << 14) / width, 1, most);
  }
  if (shared_elements > (1 << 20)) {
    return 256;
  }
  const Index fewest = width < 2048 ? 32 : std::clamp<Index>((1 << 20) / width, 32, 128);
  return std::clamp<Index>((1 << 15) / width, fewest, most);
}

/// The full budget of a block keeps some 130 arrays of doubles, in a quarter of the free memory.
Index elements_in_block(const Backend& backend) {
  return std::clamp<Index>(static_cast<Index>(backend.free_bytes() / 4096), 1 << 10, 1 << 24);
}

}  // namespace

Rows rows_from(Index first, Index count) {
  Rows rows(static_cast<std::size_t>(count));
  std::iota(rows.begin(), rows.end(), first);
  return rows;
}

void for_each_on(const Backend* backend, std::size_t count,
                 const std::function<void(std::size_t)>& body) {
  if (backend == nullptr) {
    parallel_for(count, body);
    return;
  }
  for (std::size_t number = 0; number < count; ++number) {
    body(number);
  }
}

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
  const Op& op = *problem_.op;
  const Shape shape = matrix_shape_of(op, problem_.sizes);
  part_cols_ = width_ = cols_ = shape.back();
  rows_ = std::reduce(shape.begin(), shape.end() - 1, Index{1}, std::multiplies());
  group_rows_ = shape[shape.size() - 2];
  if (op.statistics) {
    plan_gradient(backend() == nullptr ? 1 << 15 : elements_in_block(*backend()));
  }
  Index shared_elements = 0;
  for (const Input& input : op.inputs) {
    Tensor& tensor = problem_.inputs.at(input.name);
    if (input.dimensions.size() == 1 && input.role == Role::per_row) {
      tensor = tensor.reshaped({tensor.size(), 1});
    }
    width_ = std::max(width_, tensor.cols());
    if (input.role == Role::per_group) {
      width_ = std::max(width_, tensor.shape()[tensor.shape().size() - 2]);
    } else if (input.role == Role::shared && parts() == 1) {
      shared_elements += tensor.size();
    }
  }
  if (backend() == nullptr) {
    require_memory(op, problem_.sizes, sizeof(double) * static_cast<double>(shared_elements));
  }
  for (const Input& input : op.inputs) {
    if (input.role == Role::shared && parts() == 1) {
      shared_[input.name] = decoded(problem_.inputs.at(input.name));
    }
  }
  if (op.output_role == Role::per_row) {
    block_rows_ = backend() == nullptr ? rows_in_block(op, width_, shared_elements)
                                       : std::max<Index>(elements_in_block(*backend()) / width_, 1);
  } else if (!summed_) {
    block_rows_ = group_rows_;  // each row needs the whole forward pass of its group
  }
}

void Slicer::plan_gradient(Index elements) {
  // With fewer, the errors of a few replays of the forward pass do not average out.
  constexpr Index min_summed_rows = 128;
  constexpr Index min_keys = 64;
  constexpr Index min_columns = 8;
  Problem forward = problem_;
  forward.op = find_form(*problem_.op, problem_.op->features);
  const Index summed_rows =
      problem_.inputs.at(forward.op->inputs.front().name).rows() / (rows_ / group_rows_);
  if (problem_.op->output_role == Role::per_group) {
    if (summed_rows < min_summed_rows || summed_rows * group_rows_ < (1 << 14)) {
      return;
    }
    block_rows_ = std::max(elements / summed_rows, min_keys);
  } else if (summed_rows * cols_ > elements) {
    part_cols_ = std::max(elements / summed_rows, min_columns);
  } else {
    return;
  }
  summed_ = std::make_unique<Slicer>(forward);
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

Slice Slicer::recent_slice_of_group(Index group) const {
  // Worth keeping where a group has many blocks, and its inputs are of no quadratic size.
  if (group_rows_ <= block_rows_ || problem_.op->features.contains("mask")) {
    return slice_of_group(group);
  }
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [number, slice] : recent_groups_) {
      if (number == group) {
        return slice;
      }
    }
  }
  Slice slice = slice_of_group(group);
  const std::scoped_lock lock(mutex_);
  recent_groups_.emplace_front(group, slice);
  recent_groups_.resize(std::min(recent_groups_.size(), backend() == nullptr ? core_count() : 1));
  return slice;
}

Slice Slicer::slice(const Rows& block, std::size_t part) const {
  Slice result = recent_slice_of_group(block.front() / group_rows_);
  for (const Index row : block) {
    result.positions.push_back(row % group_rows_);
  }
  const Op& op = *problem_.op;
  const Index first_col = static_cast<Index>(part) * part_cols_;
  for (const Input& input : op.inputs) {
    const Tensor& tensor = problem_.inputs.at(input.name);
    if (input.role == Role::per_row) {
      result.inputs[input.name] = tensor.gather(block);
    } else if (parts() > 1) {
      result.inputs[input.name] =
          tensor.columns(first_col, std::min(part_cols_, cols_ - first_col));
    } else if (op.output_role == Role::per_group && input.dimensions == op.output_dimensions) {
      // Replays then find the same array each time, and need not multiply it again.
      result.inputs[input.name + "_rows"] = rows_at(result[input.name], result.positions);
    }
  }
  return result;
}

}  // namespace ulpgate
