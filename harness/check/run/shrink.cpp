#include <algorithm>
#include <utility>

#include "harness/check/run/failure_file.h"
#include "harness/check/kernels/sim_flags.h"
#include "harness/check/run/checker.h"

namespace ulpgate {
namespace {

/// A failure that has become marginal, or has another cause, would mislead whoever replays it.
bool fails_alike(const CaseResult& small, const CaseResult& large) {
  const auto words = [](const std::string& text) {
    return text.substr(0, text.find_first_of("0123456789"));
  };
  const auto objection = [&](const Objection& each) { return words(each.message); };
  if (small.verdict() != Verdict::fail || small.output != large.output ||
      words(small.failure) != words(large.failure) ||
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

std::pair<Problem, Trial::Outcome> Trial::shrink(Problem problem, Outcome failed) const {
  for (const std::string& dimension : dimensions_of(*problem.op)) {
    const Index size = problem.sizes.at(dimension);
    Sizes tried = problem.sizes;
    // From the smallest up, so that the search costs about one more run. Each size has the tail
    // that the whole has.
    for (Index tile = 1; !failed.has_hung && 4 * (tile + size % tile) <= 3 * size; tile *= 4) {
      Sizes sizes = problem.sizes;
      sizes[dimension] = tile + size % tile;
      sizes = fit(*problem.op, sizes, kernel_.info.limits);
      const auto has_grown = [&](const auto& each) {
        return each.second > problem.sizes.at(each.first);
      };
      if (sizes == problem.sizes || std::ranges::any_of(sizes, has_grown) ||
          sizes == std::exchange(tried, sizes)) {
        continue;
      }
      Problem smaller = cropped(problem, sizes);
      if (!find_bad_index(smaller).empty()) {
        continue;
      }
      OutputJudges judges(smaller, rule_);
      Outcome outcome = run(smaller, judges);
      if (outcome.has_hung) {
        return {problem, failed};
      }
      if (fails_alike(outcome.result, failed.result)) {
        problem = std::move(smaller);
        failed = std::move(outcome);
        break;
      }
    }
  }
  return {problem, failed};
}

/// A failure that no output shows is replayed by running the kernel again.
Command Trial::rerun_flags() const {
  if (kernel_.given_as.empty()) {
    return {};
  }
  const Target& target = device_.target();
  Command flags = {"check",  "--kernel", kernel_.given_as, "--device", std::string(target.device()),
                   "--arch", target.arch};
  std::ranges::copy(flags_for(target.sim), std::back_inserter(flags));
  for (const std::string& flag : kernel_.is_source() ? request_.nvcc_flags : Command()) {
    flags.push_back("--nvcc-flag=" + flag);
  }
  for (const Property property : request_.required) {
    flags.insert(flags.end(), {"--require", std::string(name_of(property))});
  }
  flags.emplace_back("--inputs");
  return flags;
}

std::string Trial::save(const Problem& problem, Outcome& failed) const {
  const auto [small, outcome] = shrink(problem, failed);
  const std::optional<Judgement>& judgement = outcome.result.judgement;
  const bool shows = judgement && judgement->verdict == Verdict::fail;
  return save_failure(request_.failures, small, outcome.outputs,
                      shows ? Command{"judge"} : rerun_flags(), rule_, failed.result);
}

}  // namespace ulpgate
