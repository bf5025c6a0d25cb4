#include "harness/check/files/judge_files.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/error.h"
#include "harness/base/parallel.h"
#include "harness/base/text.h"
#include "harness/check/files/problem_file.h"
#include "harness/check/run/reference_gpu.h"
#include "harness/tensor/formats/read.h"
#include "harness/verdict/judge.h"

namespace ulpgate {
namespace {

/// The outputs of one problem, by their place in the results. They share its budget.
struct Submission {
  Problem problem;
  std::map<std::size_t, Tensors> outputs;
};

bool is_same_problem(const Problem& a, const Problem& b) {
  const auto is_same_input = [&](const Input& input) {
    const Tensor& ours = a.inputs.at(input.name);
    const Tensor& theirs = b.inputs.at(input.name);
    return ours.format() == theirs.format() && ours.shape() == theirs.shape() &&
           std::ranges::equal(ours.bytes(), theirs.bytes());
  };
  return std::tie(a.op, a.dtype, a.sizes, a.attributes) ==
             std::tie(b.op, b.dtype, b.sizes, b.attributes) &&
         std::ranges::all_of(a.op->inputs, is_same_input);
}

std::string label(const TensorFile& file, const std::string& key) {
  const auto found = file.metadata.find(key);
  return found == file.metadata.end() ? "" : found->second;
}

}  // namespace

Results judge_files(const std::vector<Path>& paths, const Op* op, const Settings& settings,
                    const Rule& rule, std::optional<Format> raw) {
  Results results;
  results.report.command = "judge";
  results.rule = rule;
  std::vector<Submission> submissions;
  std::vector<const Op*> ops;
  for (const Path& path : paths) {
    const TensorFile file = read_tensor_file(path, raw);
    Problem problem = read_problem(file, only_op(file, op), settings);
    const Tensors out = read_outputs(file, problem);
    results.report.note(unjudged_parts(problem, out));
    require_recipe(rule, *problem.op, storage_format(problem));
    if (const Op* plain = find_op(problem.op->name); std::ranges::count(ops, plain) == 0) {
      ops.push_back(plain);
    }
    CaseResult& result = results.cases.emplace_back(start_result(problem, rule));
    result.file = path;
    result.name = label(file, "case").empty() ? path.stem().string() : label(file, "case");
    result.kernel = label(file, "kernel");
    result.device = label(file, "device");
    result.arch = label(file, "arch");
    auto same = std::ranges::find_if(submissions, [&](const Submission& other) {
      return is_same_problem(problem, other.problem);
    });
    if (same == submissions.end()) {
      same = submissions.insert(same, {std::move(problem), {}});
    }
    same->outputs[results.cases.size() - 1] = out;
  }
  require_attributes(settings, ops);
  require_points(rule, ops);

  double bytes = 0;
  for (const Submission& each : submissions) {
    bytes = std::max(bytes, working_bytes(*each.problem.op, each.problem.sizes));
  }
  const std::unique_ptr<ReferenceDevice> device = choose_reference_device({});
  threaded_for(submissions.size(), problems_at_once(bytes), [&](std::size_t i) {
    OutputJudges judges(submissions[i].problem, rule, {}, device.get());
    for (const auto& [place, out] : submissions[i].outputs) {
      results.cases[place].take(judges.judge(out));
    }
  });
  return results;
}

}  // namespace ulpgate
