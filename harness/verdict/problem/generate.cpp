// The inputs of a stress case.
#include <algorithm>

#include "harness/base/parallel.h"
#include "harness/verdict/problem/ignored_rows.h"
#include "harness/verdict/problem/matrices.h"
#include "reference/cases/backward.h"

namespace ulpgate {
namespace {

constexpr Index block_elements = 32768;

Tensor fill(Format dtype, const Shape& shape, const Filler& filler, std::uint64_t key,
            const Sizes& sizes) {
  Tensor tensor(dtype, shape);
  const Index rows = tensor.rows();
  const Index cols = tensor.cols();
  const Index length = shape.size() < 2 ? 1 : shape[shape.size() - 2];
  const Index step = std::max<Index>(block_elements / cols, 1);
  parallel_for(static_cast<std::size_t>((rows + step - 1) / step), [&](std::size_t part) {
    std::vector<double> values(static_cast<std::size_t>(cols));
    const Index first = static_cast<Index>(part) * step;
    for (Index row = first; row < std::min(first + step, rows); ++row) {
      Draw draw{key, row, 0, rows, cols, row % length, length, &sizes};
      for (double& value : values) {
        value = filler(draw);
        ++draw.col;
      }
      tensor.write(row * cols, values);
    }
  });
  return tensor;
}

void copy_row(const Tensor& from, Index row, const Tensor& to, Index place) {
  const auto width = static_cast<Index>(bytes_of(from.format())) * from.cols();
  std::copy_n(from.bytes().begin() + row * width, width, to.bytes().begin() + place * width);
}

/// Filled a head at a time, so that a case has the same values in any layout.
Tensor with_tokens_first(const Tensor& filled) {
  const Shape& shape = filled.shape();
  const Tensor result(filled.format(), {shape[0], shape[2], shape[1], shape[3]});
  for (Index row = 0; row < filled.rows(); ++row) {
    const Shape place = filled.coordinates(row * filled.cols());
    copy_row(filled, row, result, (place[0] * shape[2] + place[2]) * shape[1] + place[1]);
  }
  return result;
}

/// With NaN in the slots that no sequence uses, as a real cache may have.
Tensor only_used_slots(const Tensor& cache, const Matrices& matrices) {
  Tensor result(cache.format(), cache.shape());
  const Array unused(1, cache.cols(), not_a_number);
  for (Index row = 0; row < cache.rows(); ++row) {
    result.write(row * cache.cols(), unused.row(0));
  }
  for (const Index row : matrices.rows_of(0, matrices.count())) {
    copy_row(cache, row, result, row);
  }
  return result;
}

}  // namespace

Problem generate_problem(const Op& op, const Case& stress_case, Format dtype, std::uint64_t seed) {
  const Op& usual = *find_form(op, stress_case.features);
  const Attributes attributes =
      complete_attributes(usual, stress_case.sizes, stress_case.attributes);
  const Op& form = *find_form(op, stress_case.features, attributes);
  Problem problem{&form, dtype, with_derived(form, stress_case.sizes, attributes), attributes,
                  Tensors()};
  const std::uint64_t key = derive_key(derive_key(seed, op.name), stress_case.name);
  for (const Input& input : form.inputs) {
    const auto own = stress_case.formats.find(input.name);
    const Input& unadapted = *std::ranges::find(usual.inputs, input.name, &Input::name);
    const bool is_reordered = input.dimensions != unadapted.dimensions &&
                              std::ranges::is_permutation(input.dimensions, unadapted.dimensions);
    const Tensor filled =
        fill(own == stress_case.formats.end() ? format_of(input.holds, dtype) : own->second,
             shape_of((is_reordered ? unadapted : input).dimensions, problem.sizes),
             stress_case.fillers.at(input.name), derive_key(key, input.name), problem.sizes);
    problem.inputs[input.name] = is_reordered ? with_tokens_first(filled) : filled;
  }
  for (const Input& input : form.inputs) {
    if (const Matrices matrices =
            input.role == Role::per_group ? matrices_of(problem, input) : Matrices();
        matrices.axis() != nullptr && !matrices.axis()->table.empty()) {
      problem.inputs[input.name] = only_used_slots(problem.inputs.at(input.name), matrices);
    }
  }
  // In training, a row that nothing uses gets no gradient.
  if (form.is_backward()) {
    problem.inputs[grad_out] = without_ignored_rows(problem, problem.inputs.at(grad_out));
  }
  return problem;
}

}  // namespace ulpgate
