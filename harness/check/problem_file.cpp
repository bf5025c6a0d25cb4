#include "harness/check/problem_file.h"

#include <fmt/core.h>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/verdict/compare.h"

namespace ulpgate {
namespace {

const char* const spacing_prefix = "spacing.";

Error error_in(const TensorFile& file, const std::string& message) {
  return Error{file.path.string() + ": " + message};
}

/// `shape` with its leading dimensions multiplied together, until `rank` are left.
Shape folded(Shape shape, std::size_t rank) {
  while (shape.size() > rank) {
    shape[1] *= shape[0];
    shape.erase(shape.begin());
  }
  return shape;
}

/// The tensor with the rank of `dimensions`. Sizes that are new go into `sizes`, and those that are
/// known must agree.
Tensor conformed(const TensorFile& file, const Op& op, const std::string& name, Role role,
                 const std::vector<std::string>& dimensions, Sizes& sizes) {
  const Tensor tensor = file.at(name);
  const auto refuse = [&](const std::string& detail) {
    return error_in(
        file, fmt::format("tensor '{}' has shape {}, but {} takes {}[{}]{}", name,
                          to_string(tensor.shape()), op.name, name, join(dimensions), detail));
  };
  const std::size_t rank = tensor.shape().size();
  // With a dimension missing, [batch, seq, hidden] would pass for [heads, seq, dim].
  if (rank < dimensions.size() || (role == Role::shared && rank > dimensions.size())) {
    throw refuse("");
  }
  if (tensor.size() == 0) {
    throw refuse(", with no size 0");
  }
  const Shape shape = folded(tensor.shape(), dimensions.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Index known = sizes.emplace(dimensions[axis], shape[axis]).first->second;
    if (known != shape[axis]) {
      throw refuse(fmt::format(", and {} is {} in the other tensors", dimensions[axis], known));
    }
  }
  return tensor.reshaped(shape);
}

/// Formats with no metadata hold attributes as tensors of one element.
void add_scalars(const TensorFile& file, Settings& settings) {
  for (const auto& [name, stored] : file.tensors) {
    if (stored.size() == 1 && stored.dtype.kind != Dtype::Kind::unsupported) {
      settings.emplace(name, fmt::format("{}", static_cast<double>(value_at(stored, 0))));
    }
  }
}

/// Leaving these out would judge another function than the one that the file is for.
void refuse_features(const TensorFile& file, const Settings& settings) {
  const auto offset = settings.find("weight_offset");
  if (offset != settings.end() && parse_real(offset->first, offset->second) != 0) {
    throw Error("it sets weight_offset, which this version cannot judge");
  }
  for (const char* name : {"keep", "grad_out"}) {
    if (file.holds(name)) {
      throw Error(
          fmt::format("it holds '{}', and this version judges no masks or gradients", name));
    }
  }
}

}  // namespace

std::vector<const Op*> ops_of_file(const TensorFile& file,
                                   const std::vector<const Op*>& candidates) {
  const auto op_name = [](const Op* op) { return op->name; };
  if (const auto named = file.metadata.find("op"); named != file.metadata.end()) {
    const Op* op = find_op(named->second);
    if (std::ranges::count(candidates, op) == 0) {
      throw error_in(file, fmt::format("its metadata says that it is for the op '{}', not for {}",
                                       named->second, join(candidates, op_name, " or ")));
    }
    return {op};
  }
  std::vector<const Op*> found;
  std::vector<std::string> wanted;
  for (const Op* op : candidates) {
    if (std::ranges::all_of(op->inputs,
                            [&](const Input& input) { return file.holds(input.name); })) {
      found.push_back(op);
    }
    wanted.push_back(op->name + " needs " + join(op->inputs, &Input::name));
  }
  if (found.empty() && candidates.size() > 1) {
    throw error_in(file, fmt::format("it holds {}, which are not the inputs of an op: {}",
                                     file.contents(), join(wanted, {}, "; ")));
  }
  return found.empty() ? candidates : found;
}

const Op& only_op(const TensorFile& file, const Op* chosen) {
  const std::vector<const Op*> ops =
      ops_of_file(file, chosen == nullptr ? every_op() : std::vector{chosen});
  if (ops.size() > 1) {
    throw Error(fmt::format("{}: it holds the inputs of {}. Choose one with --op.",
                            file.path.string(), join(ops, &Op::name, " and ")));
  }
  return *ops.front();
}

Problem read_problem(const TensorFile& file, const Op& op, const Settings& settings) {
  Problem problem;
  problem.op = &op;
  for (const Input& input : op.inputs) {
    problem.inputs[input.name] =
        conformed(file, op, input.name, input.role, input.dimensions, problem.sizes);
  }
  problem.dtype = problem.inputs.at(op.inputs.front().name).format();
  Settings all = settings;
  all.insert(file.metadata.begin(), file.metadata.end());
  add_scalars(file, all);
  for (const Input& input : op.inputs) {
    const auto* found = std::ranges::find(spacing_names, all[spacing_prefix + input.name]);
    if (found != spacing_names.end()) {
      problem.spacings[input.name] = static_cast<Spacing>(found - spacing_names.begin());
    }
  }
  try {
    refuse_features(file, all);
    problem.attributes = complete_attributes(op, problem.sizes, parse_attributes(op, all));
  } catch (const Error& error) {
    throw error_in(file, error.what());
  }
  return problem;
}

Tensor read_output(const TensorFile& file, const Problem& problem) {
  Sizes sizes = problem.sizes;
  conformed(file, *problem.op, output_name, Role::per_row, problem.op->output_dimensions, sizes);
  // Folding would hide leading dimensions that are swapped.
  const std::string& first = problem.op->inputs.front().name;
  const Shape& own = file.stored(output_name).shape;
  const Shape& theirs = file.stored(first).shape;
  if (own.size() == theirs.size() && !std::equal(own.begin(), own.end() - 1, theirs.begin())) {
    throw error_in(file, fmt::format("tensor '{}' has shape {}, but '{}' has {}", output_name,
                                     to_string(own), first, to_string(theirs)));
  }
  return file.at(output_name);
}

void write_problem(const Path& path, const Problem& problem, const std::optional<Tensor>& out,
                   Metadata extra) {
  Tensors tensors = problem.inputs;
  if (out) {
    tensors[output_name] = *out;
  }
  extra["op"] = problem.op->name;
  for (const auto& [name, value] : problem.attributes) {
    extra[name] = to_text(value);
  }
  for (const auto& [name, spacing] : problem.spacings) {
    extra[spacing_prefix + name] = spacing_names.at(static_cast<std::size_t>(spacing));
  }
  write_safetensors(path, tensors, extra);
}

}  // namespace ulpgate
