#include "harness/verdict/problem/problem.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "harness/base/error.h"
#include "harness/base/hash.h"
#include "harness/base/memory.h"
#include "harness/base/parallel.h"
#include "harness/base/text.h"
#include "harness/verdict/problem/ignored_rows.h"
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

}  // namespace

Shape shape_of(const std::vector<std::string>& dimensions, const Sizes& sizes) {
  Shape shape;
  for (const std::string& dimension : dimensions) {
    shape.push_back(sizes.at(dimension));
  }
  return shape;
}

Format format_of(Holds holds, Format dtype) {
  const std::array formats = {dtype, Format::fp32, Format::e4m3, Format::int64, Format::boolean};
  return formats.at(static_cast<std::size_t>(holds));
}

Shape matrix_shape_of(const Op& op, const Sizes& sizes) {
  Shape shape = shape_of(op.output_dimensions, sizes);
  if (shape.size() == 1) {
    shape.insert(op.gives_column() ? shape.end() : shape.begin(), 1);
  }
  return shape;
}

std::string find_bad_index(const Problem& problem) {
  if (problem.op->find_bad_index == nullptr) {
    return "";
  }
  Slice slice{{}, problem.attributes, {}, problem.sizes};
  for (const Input& input : problem.op->inputs) {
    if (const Tensor& tensor = problem.inputs.at(input.name); input.holds == Holds::indices) {
      slice.inputs[input.name] = tensor.slice(0, tensor.rows());
    }
  }
  return problem.op->find_bad_index(slice);
}

Attributes complete_attributes(const Op& op, const Sizes& sizes, Attributes given) {
  for (const Attribute& attribute : op.attributes) {
    if (!attribute.is_convention()) {
      given.emplace(attribute.name, attribute.by_default(sizes));
    }
  }
  return given;
}

Problem generate_problem(const Op& op, const Case& stress_case, Format dtype, std::uint64_t seed) {
  const Op& form = *find_form(op, stress_case.features);
  Problem problem{&form, dtype, stress_case.sizes,
                  complete_attributes(form, stress_case.sizes, stress_case.attributes), Tensors()};
  const std::uint64_t key = derive_key(derive_key(seed, op.name), stress_case.name);
  for (const Input& input : form.inputs) {
    const auto own = stress_case.formats.find(input.name);
    problem.inputs[input.name] =
        fill(own == stress_case.formats.end() ? format_of(input.holds, dtype) : own->second,
             shape_of(input.dimensions, problem.sizes), stress_case.fillers.at(input.name),
             derive_key(key, input.name), problem.sizes);
  }
  // In training, a row that nothing uses gets no gradient.
  if (form.is_backward()) {
    problem.inputs[grad_out] = without_ignored_rows(problem, problem.inputs.at(grad_out));
  }
  return problem;
}

Tensor cropped(const Tensor& tensor, const Shape& shape, bool keeps_last) {
  if (shape == tensor.shape()) {
    return tensor;
  }
  const Tensor result(tensor.format(), shape);
  const auto width = static_cast<Index>(bytes_of(tensor.format()));
  for (Index first = 0; first < result.size(); first += result.cols()) {
    const Shape place = result.coordinates(first);
    Index source = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const Index whole = tensor.shape()[axis];
      source = source * whole + place[axis] + (keeps_last ? whole - shape[axis] : 0);
    }
    std::copy_n(tensor.bytes().begin() + source * width, result.cols() * width,
                result.bytes().begin() + first * width);
  }
  return result;
}

Problem cropped(Problem problem, const Sizes& sizes, bool keeps_last) {
  problem.sizes = sizes;
  for (const Input& input : problem.op->inputs) {
    Tensor& tensor = problem.inputs.at(input.name);
    tensor = cropped(tensor, shape_of(input.dimensions, sizes), keeps_last);
  }
  return problem;
}

Sizes one_of_batch(const Op& op, Sizes sizes) {
  const bool has_groups = std::ranges::count(op.inputs, Role::per_group, &Input::role) > 0;
  const std::vector<std::string>& all = op.output_dimensions;
  const std::size_t kept = (op.gives_column() ? 0 : 1) + (has_groups ? 1 : 0);
  for (std::size_t axis = 0; axis + kept < all.size(); ++axis) {
    if (axis + 1 == all.size() || all[axis] != all.back()) {
      sizes[all[axis]] = 1;
    }
  }
  if (sizes.size() >= dimensions_of(op).size() && op.size_rule.settle != nullptr) {
    op.size_rule.settle(sizes);
  }
  return sizes;
}

std::string describe_sizes(const Op& op, const Sizes& sizes) {
  const auto size = [&](const std::string& name) {
    return fmt::format("{}={}", name, sizes.at(name));
  };
  return join(dimensions_of(op), size, " ");
}

std::string hash_of_inputs(const Problem& problem) {
  std::string text = problem.op->name;
  for (const auto& [name, tensor] : problem.inputs) {
    text += fmt::format(" {}={}{}:{}", name, name_of(tensor.format()), to_string(tensor.shape()),
                        hash_of(tensor.bytes()));
  }
  for (const auto& [name, value] : problem.attributes) {
    text +=
        fmt::format(" {}={}", name,
                    std::visit([](const auto& held) { return fmt::format("{}", held); }, value));
  }
  return hash_of(text);
}

Format storage_format(const Problem& problem) {
  Format narrowest = Format::fp32;
  for (const Format format :
       {problem.inputs.at(problem.op->inputs.front().name).format(), problem.dtype}) {
    if (layout(format).bits == 16 &&
        layout(format).fraction_bits < layout(narrowest).fraction_bits) {
      narrowest = format;
    }
  }
  return narrowest;
}

double working_bytes(const Op& op, const Sizes& sizes) {
  const auto elements = [&](const std::vector<std::string>& dimensions) {
    const Shape shape = shape_of(dimensions, sizes);
    const std::vector<double> factors(shape.begin(), shape.end());
    return std::accumulate(factors.begin(), factors.end(), 1.0, std::multiplies());
  };
  // Each tensor lies here, in the worker and on the device, in at most 4 bytes an element.
  // The weights are also held as doubles.
  double bytes = 12 * elements(op.output_dimensions);
  for (const Op& gradient : op.gradients) {
    bytes += 12 * elements(gradient.output_dimensions);
    // One with no statistics is replayed whole, with a dozen arrays alive on each core.
    if (gradient.output_role != Role::per_row && !gradient.statistics) {
      bytes += 8 * 12 * static_cast<double>(core_count()) * elements(op.output_dimensions) /
               static_cast<double>(op.gradients.size());
    }
  }
  // Keys are taken 64 at a time, each against every query of its head.
  if (std::ranges::count(op.gradients, Role::per_group, &Op::output_role) > 0) {
    bytes += 8 * 14 * 64 * static_cast<double>(core_count()) *
             elements({op.inputs.front().dimensions.end()[-2]});
  }
  for (const Input& input : op.inputs) {
    bytes += (input.role == Role::shared ? 20 : 12) * elements(input.dimensions);
  }
  return bytes;
}

void require_memory(const Op& op, const Sizes& sizes) {
  require_memory(op, sizes, working_bytes(op, sizes));
}

void require_memory(const Op& op, const Sizes& sizes, double bytes) {
  if (bytes > usable_memory()) {
    throw Error(
        fmt::format("{} at {} needs about {:.3g} GB of memory, and this machine has {:.3g} GB",
                    op.name, describe_sizes(op, sizes), bytes / 1e9, usable_memory() / 1e9));
  }
}

std::size_t problems_at_once(double bytes) {
  // A small problem's replays take some hundred megabytes, and each problem uses all cores too.
  const double fitting = usable_memory() / 4 / (bytes + 2e8);
  return static_cast<std::size_t>(std::clamp(fitting, 1.0, static_cast<double>(core_count())));
}

}  // namespace ulpgate
