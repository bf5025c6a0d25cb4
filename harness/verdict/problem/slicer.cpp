#include "harness/verdict/problem/slicer.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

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

Slicer::Slicer(Problem problem) : problem_(std::move(problem)), inputs_(problem_.op->inputs) {
  require_blas();
  const Op& op = *problem_.op;
  const Shape shape = matrix_shape_of(op, problem_.sizes);
  part_cols_ = width_ = cols_ = shape.back();
  rows_ = std::reduce(shape.begin(), shape.end() - 1, Index{1}, std::multiplies());
  groups_ = op.output_role == Role::shared
                ? Matrices(rows_)
                : matrices_of(problem_, {"", op.output_dimensions, op.output_role});
  std::ranges::copy_if(op.choices, std::back_inserter(inputs_), [this](const Input& choice) {
    return problem_.inputs.contains(choice.name);
  });
  for (const Input& input : inputs_) {
    if (input.role != Role::shared) {
      matrices_[input.name] = matrices_of(problem_, input);
    }
  }
  if (op.statistics) {
    plan_gradient(backend() == nullptr ? 1 << 15 : elements_in_block(*backend()));
  }
  Index shared_elements = 0;
  for (const Input& input : inputs_) {
    Tensor& tensor = problem_.inputs.at(input.name);
    if (op.is_column(input.dimensions, input.role)) {
      tensor = tensor.reshaped({tensor.size(), 1});
    }
    width_ = std::max(width_, input.has_indices() ? 1 : tensor.cols());
    if (op.role_of(input) == Role::per_group && input.role != Role::shared) {
      width_ = std::max(width_, matrices_.at(input.name).longest());
    } else if (op.role_of(input) == Role::shared && parts() == 1) {
      shared_elements += tensor.size();
    }
  }
  if (backend() == nullptr) {
    require_memory(op, problem_.sizes, sizeof(double) * static_cast<double>(shared_elements));
  }
  decode_shared_inputs();
  if (op.output_role == Role::per_row) {
    block_rows_ = backend() == nullptr ? rows_in_block(op, width_, shared_elements)
                                       : std::max<Index>(elements_in_block(*backend()) / width_, 1);
  } else if (!summed_ || op.output_role == Role::shared) {
    block_rows_ = groups_.longest();  // each row needs the whole forward pass of its group
  }
}

void Slicer::decode_shared_inputs() {
  const Op& op = *problem_.op;
  shared_ = indices_of(problem_);
  const bool needs_none =
      op.output_role == Role::shared && op.statistics && op.statistics->come_first;
  for (const Input& input : needs_none || parts() > 1 ? std::vector<Input>() : inputs_) {
    const Role role = op.role_of(input);
    if (role == Role::shared ||
        (role == Role::per_group && groups_.count() == 1 && input.role != Role::shared &&
         matrices_.at(input.name).are_stacked())) {
      shared_.inputs[input.name] = decoded(problem_.inputs.at(input.name));
    }
  }
  if (op.precompute != nullptr) {
    op.precompute(shared_);
  }
}

void Slicer::plan_gradient(Index elements) {
  constexpr Index min_keys = 64;
  constexpr Index min_columns = 8;
  const Op& op = *problem_.op;
  const Matrices& first = matrices_.at(op.inputs.front().name);
  const Index summed_rows = first.longest() * first.count() / groups_.count();
  const bool come_first = op.statistics && op.statistics->come_first;
  if (op.output_role == Role::per_group) {
    if (!come_first &&
        (summed_rows < min_summed_rows || summed_rows * groups_.longest() < (1 << 14))) {
      return;
    }
    block_rows_ = std::max(elements / summed_rows, min_keys);
  } else if (!come_first) {
    if (summed_rows * cols_ <= elements) {
      return;
    }
    part_cols_ = std::max(elements / summed_rows, min_columns);
  } else if (op.output_dimensions.size() > 1) {
    // Its statistics are whole rows of it, and every replay's are kept.
    constexpr double replays_kept = 100;
    require_memory(op, problem_.sizes,
                   replays_kept * sizeof(double) * static_cast<double>(summed_rows * cols_));
  }
  summed_op_ = op;
  summed_op_.output_role = Role::per_row;
  summed_op_.output_dimensions = op.inputs.front().dimensions;
  summed_op_.statistics.reset();
  Problem forward = problem_;
  forward.op = &summed_op_;
  summed_ = std::make_unique<Slicer>(forward);
}

std::vector<Rows> Slicer::blocks(const Rows& rows) const {
  std::vector<Rows> result;
  std::unordered_map<Index, std::size_t> last_of_group;
  for (const Index row : rows) {
    const auto [last, is_new] = last_of_group.try_emplace(groups_.place_of(row).first);
    if (is_new || std::ssize(result[last->second]) == block_rows_) {
      last->second = result.size();
      result.emplace_back();
    }
    result[last->second].push_back(row);
  }
  // A group's blocks then share its decoded inputs, and come in the order of its rows.
  std::ranges::stable_sort(result, {}, [this](const Rows& block) { return group_of(block); });
  return result;
}

/// Several groups may share a matrix, and a group may have several. One with no rows gets a row of
/// zeros, since an array cannot be empty.
Array Slicer::matrices_for(Index group, const Input& input) const {
  const Tensor& tensor = problem_.inputs.at(input.name);
  const Matrices& matrices = matrices_.at(input.name);
  const Index first = group * matrices.count() / groups_.count();
  const Index count = std::max<Index>(matrices.count() / groups_.count(), 1);
  const Rows rows = matrices.rows_of(first, count);
  return rows.empty() ? Array(1, tensor.cols(), 0).on(backend()) : tensor.gather(rows);
}

Slice Slicer::slice_of_group(Index group) const {
  Slice result = shared_;
  result.group = group;
  for (const Input& input :
       problem_.op->output_role == Role::shared ? std::vector<Input>() : inputs_) {
    if (input.role == Role::shared) {
      continue;
    }
    const Matrices& matrices = matrices_.at(input.name);
    if (const RowAxis* axis = matrices.axis(); axis != nullptr && !axis->length.empty()) {
      result.sizes[axis->length] = matrices.length(group * matrices.count() / groups_.count());
    }
    if (problem_.op->role_of(input) == Role::per_group && !result.inputs.contains(input.name)) {
      result.inputs[input.name] = matrices_for(group, input);
    }
  }
  return result;
}

Slice Slicer::recent_slice_of_group(Index group) const {
  // Worth keeping where a group has many blocks, and its inputs are of no quadratic size.
  const bool has_scores =
      problem_.op->output_role != Role::per_row && std::ranges::any_of(inputs_, &Input::broadcasts);
  if (groups_.length(group) <= block_rows_ || has_scores) {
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
  Slice result = recent_slice_of_group(group_of(block));
  for (const Index row : block) {
    result.positions.push_back(groups_.place_of(row).second);
  }
  const Op& op = *problem_.op;
  const Index first_col = static_cast<Index>(part) * part_cols_;
  for (const Input& input : inputs_) {
    const Tensor& tensor = problem_.inputs.at(input.name);
    if (op.role_of(input) == Role::per_row) {
      result.inputs[input.name] =
          tensor.gather(matrices_.at(input.name).rows_at(result.group, result.positions));
    } else if (parts() > 1) {
      result.inputs[input.name] =
          tensor.columns(first_col, std::min(part_cols_, cols_ - first_col));
    } else if (op.output_role == Role::per_group && input.dimensions == op.output_dimensions) {
      // Replays then find the same array each time, and need not multiply it again.
      result.inputs[input.name + "_rows"] = rows_at(result[input.name], result.positions);
    }
  }
  if (op.precompute != nullptr) {
    op.precompute(result);
  }
  return result;
}

}  // namespace ulpgate
