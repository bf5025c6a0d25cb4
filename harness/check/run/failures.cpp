// What the Checker does with a failure: it looks for a cause in the strides, shrinks and saves it.
#include <algorithm>
#include <utility>

#include "harness/base/text.h"
#include "harness/check/kernels/sim_flags.h"
#include "harness/check/plan/spacing.h"
#include "harness/check/plan/suite.h"
#include "harness/check/run/checker.h"
#include "harness/verdict/problem/crop.h"

namespace ulpgate {
namespace {

/// A failure that has become marginal, or has another cause, would mislead whoever replays it.
bool fails_alike(const CaseResult& small, const CaseResult& large) {
  const auto objection = [&](const Objection& each) { return leading_words(each.message); };
  if (small.verdict() != Verdict::fail || small.output != large.output ||
      leading_words(small.failure) != leading_words(large.failure) ||
      !std::ranges::equal(small.objections, large.objections, {}, objection, objection)) {
    return false;
  }
  if (!small.judgement || !large.judgement) {
    return true;
  }
  const Judgement& was = *large.judgement;
  const Judgement& is = *small.judgement;
  const double used = was.budget.used();
  return is.verdict == was.verdict &&
         (used <= 1 ? is.budget.used() <= 1 : is.budget.used() >= std::min(used, 2.0)) &&
         (was.causes.empty() ||
          std::ranges::equal(is.causes, was.causes, {}, &Cause::name, &Cause::name));
}

}  // namespace

void Checker::blame_strides() {
  RunKernel run = request_for(problem_);
  const std::string names = join(run.strides, [](const auto& each) { return each.first; });
  run.strides.clear();
  if (names.empty() || !passes(run)) {
    return;
  }
  if (result.judgement) {
    result.judgement->causes.clear();
  }
  const auto& [name, spacing] = *problem_.spacings.begin();
  if (spacing == Spacing::distant) {
    Shape& strides = run.strides[name] =
        strides_of(problem_.inputs.at(name).shape(), Spacing::dense);
    strides.front() *= 2;
    if (passes(run)) {
      result.objections.push_back(
          {Verdict::fail,
           "it passes with a small stride, so an offset into " + name + " overflows 32 bits"});
      return;
    }
    if (!takes(kernel_.info, Spacing::padded)) {
      result.failure.clear();
      result.judgement.reset();
      result.objections.push_back({Verdict::inconclusive,
                                   "huge_index is tested with a huge first stride, and it ignores "
                                   "that of " +
                                       name + ". Use it, or give a large --shape."});
      return;
    }
  }
  result.objections.push_back(
      {Verdict::fail,
       "it passes on contiguous inputs, so it mishandles the strides of " + names +
           (is_broadcast(spacing) ? ", which are zero here, as after out.sum().backward()" : "")});
}

/// A failure that no output shows is replayed by running the kernel again.
Command Checker::rerun_flags() const {
  if (kernel_.given_as.empty()) {
    return {};
  }
  const Target& target = launcher_.target();
  Command flags = {"check",  "--kernel", kernel_.given_as, "--device", std::string(target.device()),
                   "--arch", target.arch};
  std::ranges::copy(flags_for(target.sim), std::back_inserter(flags));
  for (const std::string& flag : kernel_.nvcc_flags) {
    flags.push_back("--nvcc-flag=" + flag);
  }
  for (const Property property : options_.required) {
    flags.insert(flags.end(), {"--require", std::string(name_of(property))});
  }
  flags.emplace_back("--inputs");
  return flags;
}

std::string Checker::save(bool shrinks) {
  Problem smallest = problem_;
  CaseResult failed = result;
  Tensors failed_outputs = outputs;
  for (const std::string& dimension :
       shrinks ? dimensions_of(*problem_.op) : std::vector<std::string>()) {
    const Index size = smallest.sizes.at(dimension);
    Sizes tried = smallest.sizes;
    // From the smallest up, so that the search costs about one more run. Each size has the tail
    // that the whole has.
    for (Index tile = 1; !has_hung_ && 4 * (tile + size % tile) <= 3 * size; tile *= 4) {
      Sizes sizes = smallest.sizes;
      sizes[dimension] = tile + size % tile;
      sizes = fit(*problem_.op, sizes, kernel_.info.limits);
      const auto has_grown = [&](const auto& each) {
        return each.second > smallest.sizes.at(each.first);
      };
      if (sizes == smallest.sizes || std::ranges::any_of(sizes, has_grown) ||
          sizes == std::exchange(tried, sizes)) {
        continue;
      }
      const std::optional<Problem> corner = cropped(smallest, sizes);
      if (!corner || corner->sizes == smallest.sizes ||
          fit(*corner->op, corner->sizes, kernel_.info.limits) != corner->sizes) {
        continue;
      }
      const Problem& smaller = *corner;
      const std::unique_ptr<Reference> reference = reference_.on(smaller);
      Checker checker(options_, kernel_, launcher_, rule_, smaller, *reference);
      checker.judge_and_guard(/*is_plain=*/false);
      has_hung_ = checker.has_hung_;
      if (!has_hung_ && fails_alike(checker.result, failed)) {
        std::tie(smallest, failed, failed_outputs) =
            std::tie(smaller, checker.result, checker.outputs);
        break;
      }
    }
  }
  // `judge` needs a formula, and an output that shows the failure.
  const bool shows =
      problem_.op->formula && failed.judgement && failed.judgement->verdict == Verdict::fail;
  result.saved.sizes = smallest.sizes;
  result.saved.is_first = shrinks;
  return save_failure(options_.failures.value_or(""), *reference_.on(smallest), failed_outputs,
                      shows ? Command{"judge"} : rerun_flags(), rule_, result);
}

}  // namespace ulpgate
