// Which op a file is for, from the names and the ranks of its tensors.
#include <fmt/format.h>

#include <algorithm>

#include "harness/base/text.h"
#include "harness/check/files/file_inputs.h"
#include "harness/check/files/problem_file.h"

namespace ulpgate {
namespace {

/// Whether the tensors' ranks allow it, which tells a norm's weight from a linear layer's.
bool has_ranks_of(const TensorFile& file, const Op& op) {
  return std::ranges::all_of(op.inputs, [&](const Input& input) {
    const std::size_t rank = file.tensors.at(input.name).shape.size();
    if (op.is_elementwise) {
      return true;
    }
    return input.role == Role::shared ? rank == input.dimensions.size()
                                      : rank >= input.dimensions.size();
  });
}

/// How many of the op's outputs and attributes the file names.
Index signs_of(const TensorFile& file, const Op& op) {
  return std::ranges::count_if(op.others, [&](const Op& each) { return file.holds(each.output); }) +
         std::ranges::count_if(op.attributes, [&](const Attribute& each) {
           return file.holds(each.name) || file.metadata.contains(each.name);
         });
}

/// Of an op with several outputs, the file must have more than "out", or else more than one input.
bool lacks_outputs(const TensorFile& file, const Op& op) {
  const bool has_others =
      std::ranges::any_of(op.others, [&](const Op& each) { return file.holds(each.output); });
  return !op.others.empty() && !has_others &&
         (file.holds("out") || (op.inputs.size() == 1 && signs_of(file, op) == 0));
}

/// Of ops whose inputs the file holds, those that it is most likely for.
std::vector<const Op*> likeliest(const TensorFile& file, std::vector<const Op*> ops) {
  std::erase_if(ops, [&](const Op* op) { return lacks_outputs(file, *op); });
  const auto misfits = [&](const Op* op) { return !has_ranks_of(file, *op); };
  if (std::ranges::all_of(ops, misfits)) {
    // Its error says what is wrong. A lone x is too little to go by.
    std::erase_if(ops, [](const Op* op) { return op->inputs.size() == 1; });
    ops.resize(std::min<std::size_t>(ops.size(), 1));
    return ops;
  }
  std::erase_if(ops, misfits);
  // Of two with the same inputs, such as swiglu and geglu, the first unless the file says more.
  const auto rank = [&](const Op* op) {
    return std::tuple(op->inputs.size(), signs_of(file, *op), all_ops().data() - op);
  };
  std::erase_if(ops, [&, all = ops](const Op* op) {
    return std::ranges::any_of(all, [&](const Op* other) {
      return rank(other) > rank(op) && std::ranges::all_of(op->inputs, [&](const Input& input) {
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

}  // namespace ulpgate
