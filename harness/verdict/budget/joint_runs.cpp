#include "harness/verdict/budget/joint_runs.h"

#include <algorithm>

#include "harness/base/parallel.h"
#include "harness/verdict/budget/replay_source.h"

namespace ulpgate {
namespace {

const Op& whole_op(const Slicer& slicer) {
  return *find_form(*slicer.problem().op, slicer.problem().op->features,
                    slicer.problem().attributes);
}

Index group_rows_of(const Op& output, const Sizes& sizes) {
  return matrix_shape_of(output, sizes).end()[-2];
}

}  // namespace

bool JointRuns::suit(const Slicer& slicer) {
  constexpr Index max_elements = 1 << 19;  // of all outputs together
  const Problem& problem = slicer.problem();
  if (!problem.op->is_backward() || !problem.op->backward.joint || slicer.backend() != nullptr) {
    return false;
  }
  const Index groups = slicer.groups().count();
  Index elements = 0;
  Index longest = 1;
  for (const Op* output : whole_op(slicer).outputs()) {
    elements += groups * group_rows_of(*output, problem.sizes) * slicer.cols();
    longest = std::max(longest, group_rows_of(*output, problem.sizes));
  }
  const RowSample sample = sample_rows(groups * longest, std::max(longest, slicer.cols()), longest);
  return elements <= max_elements && 3 * std::ssize(sample.random) >= groups * longest;
}

void JointRuns::prepare(const Slicer& slicer, const std::vector<Replay>& replays) {
  std::vector<Replay> missing;
  std::ranges::copy_if(replays, std::back_inserter(missing),
                       [this](const Replay& each) { return !results_.contains(each); });
  if (missing.empty()) {
    return;
  }
  Problem problem = slicer.problem();
  problem.op = &whole_op(slicer);
  const Slicer whole(problem);
  const Index height = whole.groups().longest();
  const auto groups = static_cast<std::size_t>(whole.rows() / height);
  std::vector<std::vector<Array>> results(1 + missing.size(), std::vector<Array>(groups));
  parallel_for(groups, [&](std::size_t group) {
    const Index first = static_cast<Index>(group) * height;
    const BlockRun run(problem.op->backward.joint, whole.slice(rows_from(first, height)),
                       Care::full, first);
    results.back()[group] = run.reference();
    parallel_for(missing.size(),
                 [&](std::size_t i) { results[i][group] = run.replay(missing[i]); });
  });
  results_[std::nullopt] = std::move(results.back());
  for (std::size_t i = 0; i < missing.size(); ++i) {
    results_[missing[i]] = std::move(results[i]);
  }
}

Array JointRuns::rows(const Slicer& slicer, const Rows& block,
                      const std::optional<Replay>& replay) const {
  const Problem& problem = slicer.problem();
  Index above = 0;
  for (const Op* output : whole_op(slicer).outputs()) {
    if (output->output == problem.op->output) {
      break;
    }
    above += group_rows_of(*output, problem.sizes);
  }
  Rows places = block;
  for (Index& place : places) {
    place = above + place % slicer.groups().longest();
  }
  return rows_at(results_.at(replay).at(static_cast<std::size_t>(slicer.group_of(block))), places);
}

}  // namespace ulpgate
