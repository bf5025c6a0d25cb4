#include "harness/check/run/failure_file.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/check/files/problem_file.h"

namespace ulpgate {

std::string save_failure(const Path& folder, const Problem& problem, const Tensors& outputs,
                         Command replay, const Rule& rule, CaseResult& result) {
  const Path path = folder / fmt::format("{}.{}.{}-{}.{}.safetensors",
                                         file_name_part(result.kernel), name_of(result.dtype),
                                         result.device, result.arch, file_name_part(result.name));
  try {
    write_problem(path, problem, outputs,
                  {{"kernel", result.kernel},
                   {"device", result.device},
                   {"arch", result.arch},
                   {"case", result.name}});
  } catch (const Error& error) {
    return fmt::format("Failures were not saved: {}.", error.what());
  }
  result.saved = path;
  result.saved_sizes = problem.sizes;
  if (!replay.empty()) {
    replay.push_back(path.string().starts_with('-') ? "." / path : path);
    std::ranges::copy(rule_flags(rule, *problem.op), std::back_inserter(replay));
    result.replay = replay;
  }
  return "";
}

}  // namespace ulpgate
