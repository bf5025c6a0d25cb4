#include "harness/check/files/problem_file.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/check/files/file_inputs.h"
#include "harness/verdict/rules/compare.h"

namespace ulpgate {
namespace {

const char* const spacing_prefix = "spacing.";

/// Formats with no metadata hold attributes as tensors of one element.
void add_scalars(const TensorFile& file, Settings& settings) {
  for (const auto& [name, stored] : file.tensors) {
    if (stored.size() == 1 && stored.dtype.kind != Dtype::Kind::unsupported) {
      settings.emplace(name, fmt::format("{}", static_cast<double>(value_at(stored, 0))));
    }
  }
}

/// The features whose tensors or attributes the file has. Those that only change a shape are not.
Features evident_features(const TensorFile& file, const Op& op, const Settings& settings) {
  Features found;
  for (const Op& form : forms_of(op)) {
    const auto is_given = [&](const Input& input) {
      const bool is_new = std::ranges::count(op.inputs, input.name, &Input::name) == 0;
      return file.holds(input.name) &&
             (is_new || (input.holds == Holds::fp8 && file.stored(input.name).dtype.bytes == 1));
    };
    const auto is_set = [&](const Attribute& each) {
      return std::ranges::count(op.attributes, each.name, &Attribute::name) == 0 &&
             settings.contains(each.name);
    };
    if (form.features.size() == 1 && (std::ranges::any_of(form.inputs, is_given) ||
                                      std::ranges::any_of(form.attributes, is_set))) {
      found.insert(*form.features.begin());
    }
  }
  return found;
}

/// Fills in the inputs, as far as they fit the problem's op.
void read_inputs(TensorFile file, const Settings& settings, Problem& problem) {
  const Op& form = *problem.op;
  for (const Input& input : form.inputs) {
    const auto setting = settings.find(input.name);
    if (input.broadcasts && input.holds == Holds::fp32 && !file.holds(input.name)) {
      Tensor scale(Format::fp64, {1});
      const double value = setting == settings.end() ? 1 : parse_real(input.name, setting->second);
      scale.write(0, {&value, 1});
      file.tensors[input.name] = as_stored(scale);
    }
    problem.inputs.emplace(input.name, conformed(file, form, input, problem.sizes));
    const auto spacing = settings.find(spacing_prefix + input.name);
    if (const auto* found =
            std::ranges::find(spacing_names, spacing == settings.end() ? "" : spacing->second);
        found != spacing_names.end()) {
      problem.spacings[input.name] = static_cast<Spacing>(found - spacing_names.begin());
    }
  }
  if (resized(form, problem.sizes, {}) != problem.sizes) {
    throw error_in(
        file, fmt::format("its tensors have {}, but in {}, {}", describe_sizes(form, problem.sizes),
                          form.name, form.size_rule.text));
  }
}

/// For the form with the fewest features that fits. If none does, the one that came nearest says
/// why.
Problem read_some_form(const TensorFile& file, const Op& op, const Settings& settings) {
  const Features evident = evident_features(file, op, settings);
  const Op* least = find_form(op, evident);
  if (least == nullptr) {
    throw error_in(file,
                   fmt::format("{} has no form with {}", op.name, join(evident, {}, " and ")));
  }
  std::string complaint;
  std::size_t max_read = 0;
  for (const Op& form : forms_of(op)) {
    // A feature that adds a tensor is evident, or absent.
    if (!std::ranges::includes(form.features, evident) ||
        form.inputs.size() > least->inputs.size()) {
      continue;
    }
    Problem problem;
    problem.op = find_form(op, form.features);
    try {
      read_inputs(file, settings, problem);
      return problem;
    } catch (const Error& error) {
      if (complaint.empty() || problem.inputs.size() > max_read) {
        complaint = error.what();
        max_read = problem.inputs.size();
      }
    }
  }
  throw Error(complaint);
}

/// Of the first input. If that is fp8, the metadata says.
Format dtype_under_test(const TensorFile& file, const Problem& problem) {
  const Input& first = problem.op->inputs.front();
  if (first.holds != Holds::fp8) {
    return problem.inputs.at(first.name).format();
  }
  const auto named = file.metadata.find("dtype");
  return (named == file.metadata.end() ? std::nullopt : parse_format(named->second))
      .value_or(Format::bf16);
}

/// Whether the tensors' ranks allow it, which tells a norm's weight from a linear layer's.
bool has_ranks_of(const TensorFile& file, const Op& op) {
  return std::ranges::all_of(op.inputs, [&](const Input& input) {
    const std::size_t rank = file.tensors.at(input.name).shape.size();
    return input.role == Role::shared ? rank == input.dimensions.size()
                                      : rank >= input.dimensions.size();
  });
}

/// Of ops whose inputs the file holds, those that it is most likely for.
std::vector<const Op*> likeliest(const TensorFile& file, std::vector<const Op*> ops) {
  const auto misfits = [&](const Op* op) { return !has_ranks_of(file, *op); };
  if (std::ranges::all_of(ops, misfits)) {
    // Its error says what is wrong. A lone x is too little to go by.
    std::erase_if(ops, [](const Op* op) { return op->inputs.size() == 1; });
    ops.resize(std::min<std::size_t>(ops.size(), 1));
    return ops;
  }
  std::erase_if(ops, misfits);
  std::erase_if(ops, [all = ops](const Op* op) {
    return std::ranges::any_of(all, [&](const Op* other) {
      return other->inputs.size() > op->inputs.size() &&
             std::ranges::all_of(op->inputs, [&](const Input& input) {
               return std::ranges::count(other->inputs, input.name, &Input::name) > 0;
             });
    });
  });
  return ops;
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
  found = candidates.size() > 1 ? likeliest(file, found) : found;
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
  Settings all = settings;
  all.insert(file.metadata.begin(), file.metadata.end());
  add_scalars(file, all);
  for (const char* name : {"keep", "bias"}) {
    const auto takes = [&](const Op& form) {
      return std::ranges::count(form.inputs, name, &Input::name) > 0;
    };
    if (file.holds(name) && std::ranges::none_of(forms_of(op), takes)) {
      throw error_in(file, fmt::format("it holds '{}', which {} does not take", name, op.name));
    }
  }
  Problem problem = read_some_form(file, op, all);
  problem.dtype = dtype_under_test(file, problem);
  try {
    problem.attributes =
        complete_attributes(*problem.op, problem.sizes, parse_attributes(*problem.op, all));
  } catch (const Error& error) {
    throw error_in(file, error.what());
  }
  if (const std::string fault = find_bad_index(problem); !fault.empty()) {
    throw error_in(file, fault);
  }
  return problem;
}

Tensors read_outputs(const TensorFile& file, Problem& problem) {
  const Op& op = *problem.op;
  Tensors outputs;
  for (const Op* each : op.outputs()) {
    const std::string& name = each->output;
    if (each == &op && op.is_backward() && !file.holds(name)) {
      continue;
    }
    Sizes sizes = problem.sizes;
    const Tensor tensor =
        conformed(file, op, {name, each->output_dimensions, each->output_role}, sizes);
    // Folding would hide leading dimensions that are swapped.
    const std::string like = each == &op ? op.inputs.front().name : name.substr(sizeof "grad");
    const Shape& own = file.stored(name).shape;
    const Shape& theirs = file.stored(like).shape;
    if (own.size() + (each->gives_column() ? 1 : 0) == theirs.size() &&
        !std::equal(theirs.begin(), theirs.end() - 1, own.begin())) {
      throw error_in(file, fmt::format("tensor '{}' has shape {}, but '{}' has {}", name,
                                       to_string(own), like, to_string(theirs)));
    }
    if (outputs.empty() && each->output_holds == Holds::tested_dtype) {
      problem.dtype = tensor.format();
    }
    outputs[name] = tensor.reshaped(own);
  }
  for (const Op& gradient : find_form(op, {backward_feature})->gradients) {
    if (file.holds(gradient.output) && !op.is_backward()) {
      throw error_in(file, fmt::format("it holds '{}', but no 'grad_out'", gradient.output));
    }
  }
  return outputs;
}

void write_problem(const Path& path, const Problem& problem, const Tensors& outputs,
                   Metadata extra) {
  Tensors tensors = problem.inputs;
  tensors.insert(outputs.begin(), outputs.end());
  if (problem.op->inputs.front().holds == Holds::fp8) {
    extra["dtype"] = name_of(problem.dtype);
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
