#include "harness/check/files/problem_file.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/check/files/file_inputs.h"
#include "harness/verdict/problem/crop.h"
#include "harness/verdict/rules/compare.h"
#include "reference/cases/backward.h"

namespace ulpgate {
namespace {

const char* const spacing_prefix = "spacing.";

using Names = std::vector<std::string>;

/// Formats with no metadata hold attributes as tensors of one element, or of two.
void add_scalars(const TensorFile& file, Settings& settings) {
  for (const auto& [name, stored] : file.tensors) {
    if (stored.dtype.kind == Dtype::Kind::unsupported || stored.backend != nullptr) {
      continue;
    }
    const auto value = [&stored = stored](Index place) {
      return static_cast<double>(value_at(stored, place));
    };
    if (stored.size() == 1) {
      settings.emplace(name, fmt::format("{}", value(0)));
    } else if (stored.size() == 2) {
      settings.emplace(name, fmt::format("[{},{}]", value(0), value(1)));
    }
  }
}

bool is_scale(const Input& input) {
  return input.broadcasts && input.holds == Holds::fp32;
}

Names tensors_of(const Op& form) {
  Names names;
  std::ranges::transform(form.inputs, std::back_inserter(names), &Input::name);
  std::ranges::transform(form.others, std::back_inserter(names), &Op::output);
  return names;
}

/// Whether a feature that the file does not ask for by name may still fit its shapes.
bool may_be_hidden(const TensorFile& file, const Op& op, const std::string& feature) {
  const Op& form = *find_form(op, {feature});
  const auto is_at_hand = [&](const Input& input) {
    return file.holds(input.name) || is_scale(input);
  };
  return form.others.size() == op.others.size() && std::ranges::all_of(form.inputs, is_at_hand) &&
         (form.inputs.size() > op.inputs.size() || dimensions_of(form) != dimensions_of(op));
}

/// Those that take every tensor and attribute which the file has for any feature, with the fewest
/// features first.
std::vector<const Op*> possible_forms(const TensorFile& file, const Op& op,
                                      const Settings& settings) {
  Features evident;
  std::vector<Names> wanted;  // of each, a form needs one feature
  wanted.reserve(file.tensors.size() + settings.size() + 1);
  for (const auto& [name, tensor] : file.tensors) {
    wanted.push_back(features_adding(op, name, tensors_of));
  }
  for (const auto& [name, text] : settings) {
    wanted.push_back(is_none(text) ? Names() : features_adding(op, name, passed_attributes));
  }
  if (const std::string& first = op.inputs.front().name; file.stored(first).dtype.bytes == 1) {
    wanted.push_back(features_adding(op, first, [](const Op& form) {
      return form.inputs.front().holds == Holds::fp8 ? Names{form.inputs.front().name} : Names();
    }));
  }
  std::erase(wanted, Names());
  for (const Names& features : wanted) {
    evident.insert(features.begin(), features.begin() + (features.size() == 1 ? 1 : 0));
  }
  if (file.holds(grad_out)) {
    evident.insert(backward_feature);
  }
  std::vector<Features> choices = {evident};
  for (const std::string& feature : op.offers) {
    for (std::size_t i = 0, count = choices.size();
         i < count && !evident.contains(feature) && may_be_hidden(file, op, feature); ++i) {
      choices.push_back(choices[i]);
      choices.back().insert(feature);
    }
  }
  std::ranges::stable_sort(choices, {}, &Features::size);
  std::vector<const Op*> forms;
  for (const Features& features : choices) {
    const auto is_met = [&](const Names& any) {
      return std::ranges::find_first_of(any, features) != any.end();
    };
    if (const Op* form = find_form(op, features);
        form != nullptr && std::ranges::all_of(wanted, is_met)) {
      forms.push_back(form);
    }
  }
  if (forms.empty()) {
    throw error_in(file,
                   fmt::format("{} has no form with {}", op.name, join(evident, {}, " and ")));
  }
  return forms;
}

/// Those but the last in which it has size 1, or which it lacks: "batch+heads".
std::string broadcast_dimensions(const Input& input, Shape shape, bool has_batch) {
  const std::size_t rank = input.dimensions.size();
  shape.insert(shape.begin(), rank - std::min(shape.size(), rank), 1);
  Names ones;
  for (std::size_t axis = has_batch ? 0 : 1; axis + 1 < rank; ++axis) {
    if (std::span(shape).last(rank)[axis] == 1) {
      ones.push_back(input.dimensions[axis]);
    }
  }
  return ones.empty() ? "none" : join(ones, {}, "+");
}

Attributes read_attributes(const TensorFile& file, const Op& form, Settings settings) {
  for (const Attribute& each : form.attributes) {
    if (const auto held = file.tensors.find(each.format_of);
        !each.format_of.empty() && held != file.tensors.end()) {
      const Dtype& dtype = held->second.dtype;
      const std::string name(dtype.kind == Dtype::Kind::codes ? name_of(dtype.format) : dtype.name);
      if (std::ranges::count(each.words, name) == 0) {
        continue;
      }
      // Scales in fp32 may stand for those of any format.
      const std::string& given = settings.emplace(each.name, name).first->second;
      if (given.find(name) == std::string::npos && name != "fp32") {
        throw error_in(file, fmt::format("{} is {}, but tensor '{}' is {}", each.name, given,
                                         each.format_of, name));
      }
    }
  }
  for (const Input& input : form.inputs) {
    if (const std::string name = input.name + "_broadcast";
        std::ranges::count(form.attributes, name, &Attribute::name) > 0) {
      const Shape& first = file.stored(form.inputs.front().name).shape;
      settings[name] =
          broadcast_dimensions(input, file.stored(input.name).shape,
                               first.size() != input.dimensions.size() || first.front() > 1);
    }
  }
  try {
    return parse_attributes(form, settings);
  } catch (const Error& error) {
    throw error_in(file, error.what());
  }
}

/// Fills in the inputs, as far as they fit the problem's op.
void read_inputs(TensorFile file, const Settings& settings, Problem& problem) {
  const Op& form = *problem.op;
  std::vector<const Input*> left_out;
  for (const Input& input : form.inputs) {
    if (input.otherwise != nullptr && !file.holds(input.name)) {
      left_out.push_back(&input);
      continue;
    }
    if (const auto setting = settings.find(input.name);
        is_scale(input) && !file.holds(input.name)) {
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
  const Tensor& first = problem.inputs.at(form.inputs.front().name);
  for (const Input* input : left_out) {
    Tensor tensor(format_of(input->holds, first.format()),
                  shape_of(input->dimensions, problem.sizes));
    const Array row = input->otherwise(indices_of(problem)) + Array(1, tensor.cols(), 0);
    for (Index place = 0; place < tensor.size(); place += tensor.cols()) {
      tensor.write(place, row.row(0));
    }
    problem.inputs[input->name] = tensor.on(first.backend());
  }
}

/// Adds the derived ones.
void require_size_rule(const TensorFile& file, Problem& problem) {
  const Op& form = *problem.op;
  const Sizes settled = with_derived(form, resized(form, problem.sizes, {}), problem.attributes);
  for (const auto& [dimension, size] : problem.sizes) {
    if (settled.at(dimension) == size) {
      continue;
    }
    const bool is_derived = std::ranges::count(form.size_rule.derived, dimension) > 0;
    const auto setting = [&](const std::string& name) {
      return name + "=" + to_text(problem.attributes.at(name));
    };
    throw error_in(
        file, fmt::format("its tensors have {}, but in {}, {}{}",
                          is_derived ? fmt::format("{}={}", dimension, size)
                                     : describe_sizes(form, problem.sizes),
                          form.name, form.size_rule.text,
                          form.size_rule.derive == nullptr
                              ? ""
                              : ", and it has " + join(passed_attributes(form), setting, " ")));
  }
  problem.sizes = settled;
}

/// For the form with the fewest features that fits. If none does, the one that came nearest says
/// why.
Problem read_some_form(const TensorFile& file, const Op& op, const Settings& settings) {
  std::string complaint;
  std::size_t max_read = 0;
  for (const Op* form : possible_forms(file, op, settings)) {
    Problem problem;
    try {
      const Attributes given = read_attributes(file, *form, settings);
      problem.op = find_form(op, form->features, given);
      read_inputs(file, settings, problem);
      problem.attributes = complete_attributes(*problem.op, problem.sizes, given);
      require_size_rule(file, problem);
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

/// Folding would hide leading dimensions that are swapped.
void require_leading_dimensions(const TensorFile& file, const Op& output, const std::string& like) {
  const Shape& own = file.stored(output.output).shape;
  const Shape& theirs = file.stored(like).shape;
  if (!theirs.empty() && own.size() + (output.gives_column() ? 1 : 0) == theirs.size() &&
      !std::equal(theirs.begin(), theirs.end() - 1, own.begin())) {
    throw error_in(file, fmt::format("tensor '{}' has shape {}, but '{}' has {}", output.output,
                                     to_string(own), like, to_string(theirs)));
  }
}

/// The input whose gradient it is, or nothing.
const Gradient* gradient_for(const Op& form, const std::string& output) {
  const auto found = std::ranges::find(form.backward.gradients, output,
                                       [](const Gradient& each) { return "grad_" + each.input; });
  return found == form.backward.gradients.end() ? nullptr : &*found;
}

/// Of the first input. If that is quantised, the metadata says.
Format dtype_under_test(const TensorFile& file, const Problem& problem) {
  const Input& first = problem.op->inputs.front();
  if (first.holds == Holds::tested_dtype) {
    return problem.inputs.at(first.name).format();
  }
  const auto named = file.metadata.find("dtype");
  return (named == file.metadata.end() ? std::nullopt : parse_format(named->second))
      .value_or(Format::bf16);
}

/// A choice is judged by its values, in whatever dtype they come.
Holds holds_of_choice(const TensorFile& file, const Op& output) {
  const bool is_real = file.stored(output.output).dtype.kind == Dtype::Kind::floating;
  return is_real && output.output_holds != Holds::int32 ? Holds::fp32 : output.output_holds;
}

}  // namespace

Problem read_problem(const TensorFile& file, const Op& op, const Settings& settings) {
  Settings all = settings;
  all.insert(file.metadata.begin(), file.metadata.end());
  // Hugging Face's libraries write this into every safetensors file.
  if (const auto format = all.find("format");
      format != all.end() && (format->second == "pt" || format->second == "np")) {
    all.erase(format);
  }
  add_scalars(file, all);
  for (const char* name : {"keep", "bias"}) {
    if (file.holds(name) && std::ranges::count(in_any_form(op, tensors_of), name) == 0) {
      throw error_in(file, fmt::format("it holds '{}', which {} does not take", name, op.name));
    }
  }
  Problem problem = read_some_form(file, op, all);
  problem.dtype = dtype_under_test(file, problem);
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
    const Gradient* gradient = gradient_for(op, name);
    const bool is_optional =
        gradient == nullptr ? op.is_backward() && !each->misfit : gradient->is_optional;
    if (is_optional && !file.holds(name)) {
      continue;
    }
    const Holds holds = each->misfit ? holds_of_choice(file, *each) : Holds::tested_dtype;
    Sizes sizes = problem.sizes;
    // The gradient of an input that broadcasts may lack the same leading dimensions.
    const bool is_as_input =
        gradient != nullptr && each->output_role == Role::shared &&
        std::ranges::find(op.inputs, gradient->input, &Input::name)->broadcasts;
    const Tensor tensor = conformed(
        file, op, {name, each->output_dimensions, each->output_role, holds, is_as_input}, sizes);
    if (each == &op || gradient != nullptr) {
      require_leading_dimensions(file, *each,
                                 each == &op ? op.inputs.front().name : gradient->input);
    }
    if (outputs.empty() && each->output_holds == Holds::tested_dtype) {
      problem.dtype = tensor.format();
    }
    const StoredTensor& own = file.stored(name);
    outputs[name] = own.size() == tensor.size() ? tensor.reshaped(own.shape) : tensor;
  }
  for (const Gradient& gradient : op.backward.gradients) {
    if (file.holds("grad_" + gradient.input) && !op.is_backward()) {
      throw error_in(file, fmt::format("it holds 'grad_{}', but no 'grad_out'", gradient.input));
    }
  }
  return outputs;
}

std::string unjudged_parts(const Problem& problem, const Tensors& outputs) {
  std::vector<std::string> names;
  for (const Op& gradient : problem.op->gradients) {
    if (!outputs.contains(gradient.output)) {
      names.push_back(gradient.output + ", which is not given");
    }
  }
  for (const auto& [dimension, used] : used_sizes(problem)) {
    if (used < problem.sizes.at(dimension)) {
      names.push_back(
          fmt::format("{} from {} on, which are in no sequence or group", dimension, used));
    }
  }
  return names.empty() ? "" : "Not judged: " + join(names, {}, "; ") + ".";
}

void write_problem(const Path& path, const Problem& problem, const Tensors& outputs,
                   Metadata extra) {
  Tensors tensors = problem.inputs;
  tensors.insert(outputs.begin(), outputs.end());
  if (problem.op->inputs.front().holds != Holds::tested_dtype) {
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
