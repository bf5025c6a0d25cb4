#include "harness/check/run/reference.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/check/files/problem_file.h"
#include "harness/verdict/budget/exact_outputs.h"

namespace ulpgate {

bool FormulaReference::is_finite() {
  return std::ranges::all_of(exact_outputs(judges.problem()),
                             [](const auto& each) { return are_finite(each.second); });
}

Path FormulaReference::save(const Path& stem, const Tensors& outputs, const Metadata& labels) {
  Path file = stem.string() + ".safetensors";
  write_problem(file, judges.problem(), outputs, labels);
  return file;
}

std::string save_failure(const Path& folder, Reference& reference, const Tensors& outputs,
                         const Command& command, const Rule& rule, CaseResult& result) {
  const std::string stem =
      fmt::format("{}.{}.{}-{}.{}", file_name_part(result.kernel), name_of(result.dtype),
                  result.device, result.arch, file_name_part(result.name));
  SavedFailure& saved = result.saved;
  try {
    saved.file = reference.save(folder / stem, outputs,
                                {{"kernel", result.kernel},
                                 {"device", result.device},
                                 {"arch", result.arch},
                                 {"case", result.name}});
  } catch (const Error& error) {
    return fmt::format("Failures were not saved: {}. --failures names another folder.",
                       error.what());
  }
  if (!command.empty()) {
    saved.replay = command;
    saved.replay.push_back(saved.file.string().starts_with('-') ? "." / saved.file : saved.file);
    std::ranges::copy(rule_flags(rule, *result.op), std::back_inserter(saved.replay));
  }
  return "";
}

}  // namespace ulpgate
