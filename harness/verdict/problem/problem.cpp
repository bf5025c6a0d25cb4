#include "harness/verdict/problem/problem.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "harness/base/error.h"
#include "harness/base/hash.h"
#include "harness/base/memory.h"
#include "harness/base/parallel.h"
#include "harness/base/text.h"
#include "harness/verdict/problem/matrices.h"

namespace ulpgate {

Shape shape_of(const std::vector<std::string>& dimensions, const Sizes& sizes) {
  Shape shape;
  for (const std::string& dimension : dimensions) {
    const auto [name, more] = base_of(dimension);
    shape.push_back((name.empty() ? 0 : sizes.at(name)) + more);
  }
  return shape;
}

Shape matrix_shape_of(const Op& op, const Sizes& sizes) {
  Shape shape = shape_of(op.output_dimensions, sizes);
  shape.insert(shape.end(), op.gives_column() ? 1 : 0, 1);
  shape.insert(shape.begin(), 2 - std::min<std::size_t>(shape.size(), 2), 1);
  return shape;
}

std::string find_bad_index(const Problem& problem) {
  for (const RowAxis& axis : problem.op->row_axes) {
    if (std::string fault = find_bad_sequence(problem, axis); !fault.empty()) {
      return fault;
    }
  }
  return problem.op->find_bad_index == nullptr ? ""
                                               : problem.op->find_bad_index(indices_of(problem));
}

Slice indices_of(const Problem& problem) {
  Slice slice{{}, problem.attributes, {}, problem.sizes};
  for (const Input& input : problem.op->inputs) {
    if (const auto held = problem.inputs.find(input.name);
        input.has_indices() && held != problem.inputs.end()) {
      slice.inputs[input.name] = held->second.slice(0, held->second.rows()).on_host();
    }
  }
  return slice;
}

Attributes complete_attributes(const Op& op, const Sizes& sizes, Attributes given) {
  for (const Attribute& attribute : op.attributes) {
    if (!attribute.is_convention()) {
      given.emplace(attribute.name, attribute.by_default(sizes));
    }
  }
  return given;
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
    if (is_real(format) && layout(format).bits == 16 &&
        layout(format).fraction_bits < layout(narrowest).fraction_bits) {
      narrowest = format;
    }
  }
  return narrowest;
}

double working_bytes(const Op& op, const Sizes& given) {
  const Sizes sizes = with_derived(op, given, complete_attributes(op, given, {}));
  const auto elements = [&](const std::vector<std::string>& dimensions) {
    const Shape shape = shape_of(dimensions, sizes);
    const std::vector<double> factors(shape.begin(), shape.end());
    return std::accumulate(factors.begin(), factors.end(), 1.0, std::multiplies());
  };
  // Each tensor lies here, in the worker and on the device, in at most 4 bytes an element.
  // The weights are also held as doubles.
  double bytes = 12 * elements(op.output_dimensions);
  for (const Op& other : op.others) {
    bytes += 12 * elements(other.output_dimensions);
  }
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
    bytes += (input.role == Role::shared ||
                      (input.role == Role::per_group && input.dimensions.size() == 2)
                  ? 20
                  : 12) *
             elements(input.dimensions);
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
