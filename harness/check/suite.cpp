#include "harness/check/suite.h"

#include <fmt/core.h>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/check/problem_file.h"
#include "harness/check/spacing.h"

namespace ulpgate {
namespace {

using Names = std::vector<std::string>;

Names case_names(const Op& op) {
  Names names;
  for (const Case& each : op.cases(Format::fp32)) {
    names.push_back(each.name);
  }
  for (const SpacedCase& each : spaced_cases(op, Format::fp32)) {
    names.push_back(each.values.name);
  }
  return names;
}

/// Keeps the ops that have any of `wanted`, each of which some op must have.
void narrow(std::vector<const Op*>& ops, std::string_view kind, const Names& wanted,
            Names (*names_of)(const Op&)) {
  for (const std::string& name : wanted) {
    if (std::ranges::none_of(
            ops, [&](const Op* op) { return std::ranges::count(names_of(*op), name); })) {
      const auto listing = [&](const Op* op) { return op->name + " has " + join(names_of(*op)); };
      throw Error(fmt::format("unknown {} '{}': {}.", kind, name, join(ops, listing, "; ")));
    }
  }
  std::erase_if(ops, [&](const Op* op) {
    const Names names = names_of(*op);
    return !wanted.empty() && std::ranges::find_first_of(names, wanted) == names.end();
  });
}

bool is_chosen(const SuiteChoice& choice, const Op& op, const Case& each) {
  if (std::ranges::count(choice.cases, each.name) > 0) {
    return true;
  }
  if (choice.cases.empty()) {
    if (!choice.shape.empty() || choice.selection >= Selection::typical) {
      return each.purpose == Purpose::typical;
    }
    return choice.selection == Selection::stress || op.golden_cases.contains(each.name);
  }
  return std::ranges::count(choice.cases, "all") > 0 &&
         (choice.shape.empty() || each.purpose != Purpose::sizes);
}

}  // namespace

std::vector<const Op*> ops_for(const SuiteChoice& choice, std::vector<const Op*> ops) {
  Names dimensions;
  for (const auto& [name, size] : choice.shape) {
    dimensions.push_back(name);
  }
  narrow(ops, "dimension", dimensions, dimensions_of);
  narrow(ops, "case", choice.cases, [](const Op& op) {
    Names names = case_names(op);
    names.emplace_back("all");
    return names;
  });
  require_attributes(choice.settings, ops);
  return ops;
}

std::vector<Case> stress_cases_in(const Op& op, Format dtype) {
  if (std::ranges::count(suite_dtypes, dtype) == 0) {
    throw Error(
        fmt::format("the stress cases are for fp32, fp16 and bf16, and not {}", name_of(dtype)));
  }
  return stress_cases(op, dtype);
}

std::vector<Case> choose_cases(const SuiteChoice& choice, const Op& op, std::vector<Case> cases) {
  std::erase_if(cases, [&](const Case& each) { return !is_chosen(choice, op, each); });
  for (Case& each : cases) {
    Sizes wanted = choice.shape;
    if (const auto golden = op.golden_cases.find(each.name);
        choice.selection == Selection::golden && golden != op.golden_cases.end()) {
      wanted.insert(golden->second.begin(), golden->second.end());
    } else if (choice.selection == Selection::production && each.purpose == Purpose::typical) {
      wanted.insert(op.bench_sizes.begin(), op.bench_sizes.end());
    }
    for (auto& [dimension, size] : each.sizes) {
      size = wanted.contains(dimension) ? wanted.at(dimension) : size;
    }
    for (const auto& [name, value] : parse_attributes(op, choice.settings)) {
      each.attributes[name] = value;
    }
    require_memory(op, each.sizes);
  }
  return cases;
}

std::vector<Path> write_cases(const Path& folder, const SuiteChoice& choice,
                              const std::vector<const Op*>& ops, std::vector<Format> dtypes) {
  if (dtypes.empty()) {
    dtypes.assign(suite_dtypes.begin(), suite_dtypes.end());
  }
  std::vector<std::tuple<const Op*, Format, Case>> chosen;
  for (const Op* op : ops_for(choice, ops.empty() ? every_op() : ops)) {
    for (const Format dtype : dtypes) {
      for (const Case& each : choose_cases(choice, *op, stress_cases_in(*op, dtype))) {
        chosen.emplace_back(op, dtype, each);
      }
    }
  }
  if (chosen.empty()) {
    throw Error("those cases differ from others in their strides alone, which a file cannot hold");
  }
  std::vector<Path> files;
  for (const auto& [op, dtype, each] : chosen) {
    files.push_back(folder /
                    fmt::format("{}.{}.{}.safetensors", op->name, name_of(dtype), each.name));
    write_problem(files.back(), generate_problem(*op, each, dtype, choice.seed));
  }
  return files;
}

Sizes fit(Sizes sizes, const std::vector<SizeLimit>& limits) {
  for (const SizeLimit& limit : limits) {
    Index& size = sizes.at(limit.dimension);
    const Index step = limit.multiple_of;
    size = std::min((std::max(size, limit.least) - 1) / step + 1, limit.most / step) * step;
  }
  return sizes;
}

void require_fit(const Sizes& sizes, const KernelInfo& kernel) {
  for (const SizeLimit& limit : kernel.limits) {
    const auto size = sizes.find(limit.dimension);
    if (size != sizes.end() && fit(sizes, {limit}) != sizes) {
      throw Error(fmt::format(
          "{} does not take {}={}. It takes {} to {}{}.", kernel.name, size->first, size->second,
          limit.least, limit.most,
          limit.multiple_of == 1 ? "" : fmt::format(", in multiples of {}", limit.multiple_of)));
    }
  }
}

}  // namespace ulpgate
