// Bisects commits, and goes on inside a submodule that the culprit moves.

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "harness/base/error.h"
#include "harness/bisect/bisection.h"

namespace ulpgate::bisect {
namespace {

class CommitSearch {
 public:
  CommitSearch(const Plan& plan, Worktrees& worktrees, Prober& prober)
      : plan_(plan), worktrees_(worktrees), prober_(prober) {}

  /// `prefix` is the repository's path within the superproject, with a '/' at its end.
  void follow_up(const Repository& repository, const Range& range, const std::string& prefix,
                 Result& result) {
    for (Culprit& culprit : std::exchange(result.culprits, {})) {
      if (range.bases.contains(culprit.node)) {
        blame_base(range, culprit, result);
        continue;
      }
      if (range.space.graph.weights[culprit.node] < 1) {
        result.notes.push_back(
            fmt::format("{:.12} touches nothing that --path names.", culprit.label.id));
      }
      const Commit commit = repository.commit(culprit.label.id);
      const Changes changes = repository.changes(commit);
      culprit.author = commit.author;
      culprit.files = changes.files;
      const auto holds_it = [&](const MovedSubmodule& moved) {
        return descend(range.space, culprit, {prefix + moved.path, moved.from, moved.to}, result);
      };
      if (std::ranges::none_of(changes.submodules, holds_it)) {
        result.culprits.push_back(std::move(culprit));
      }
    }
  }

 private:
  static void blame_base(const Range& range, const Culprit& culprit, Result& result) {
    result.verdict = Verdict::inconclusive;
    result.notes.push_back(
        fmt::format("By {0}, {1:.12} already behaves like {3:.12}, though it is an ancestor of "
                    "{2:.12} too. So the change lies before it, and was undone on the way to "
                    "{2:.12}. Bisect between {1:.12} and an older commit to find the change, or "
                    "between {1:.12} and {2:.12} to find what undid it.",
                    name_of(culprit.metric), culprit.label.id, range.space.labels.front().id,
                    range.space.labels.back().id));
  }

  /// The submodule's commits, each under the culprit's own superproject.
  static Range range_within(const Repository& inner, const Space& outer, const Culprit& culprit,
                            const MovedSubmodule& moved) {
    Range range = range_between(inner, moved.from, moved.to, {});
    if (range.space.seeks_fix) {
      throw Error("it moves the submodule backwards");
    }
    range.space.seeks_fix = outer.seeks_fix;
    for (Subject& subject : range.space.subjects) {
      Subject pinned = outer.subjects[culprit.node];
      pinned.pins[moved.path] = subject.commit;
      subject = pinned;
    }
    range.space.subjects.back() = outer.subjects[culprit.node];
    if (culprit.files.size() == 1 && !outer.graph.parents[culprit.node].empty()) {
      range.space.subjects.front() = outer.subjects[outer.graph.parents[culprit.node].front()];
    }
    return range;
  }

  /// Returns whether it found culprits in there, and has added them to the result.
  bool descend(const Space& outer, const Culprit& culprit, const MovedSubmodule& moved,
               Result& result) {
    const auto give_up = [&](const std::string& why) {
      result.notes.push_back(fmt::format("{:.12} moves the submodule {} from {:.12} to {:.12}. {}",
                                         culprit.label.id, moved.path, moved.from, moved.to, why));
      return false;
    };
    // Only a history that cannot be searched is a note. The search's own errors end the bisection.
    std::unique_ptr<Repository> inner;
    Range range;
    try {
      inner = std::make_unique<Repository>(
          worktrees_.source_of(moved.path, outer.subjects[culprit.node]));
      range = range_within(*inner, outer, culprit, moved);
    } catch (const Error& error) {
      return give_up(std::string("The submodule cannot be bisected: ") + error.what());
    }
    Plan plan = plan_;
    plan.criteria.metrics = {culprit.metric};
    const Outcome outcome = search(range.space, plan, prober_);
    Result within = result_of(range.space, outcome, plan.criteria);
    follow_up(*inner, range, moved.path + "/", within);
    adopt(within, culprit, moved, result);
    if (outcome.stop == Stop::interrupted || outcome.stop == Stop::out_of_runs ||
        outcome.stop == Stop::stopped_working || outcome.stop == Stop::resumes) {
      result.verdict = Verdict::inconclusive;
    } else if (outcome.stop == Stop::unusable_end || outcome.stop == Stop::ends_fail) {
      return give_up("It does not run with the older submodule, so the search stops here.");
    } else if (within.verdict == Verdict::no_regression) {
      return give_up("That is not the cause.");
    }
    std::ranges::move(within.notes, std::back_inserter(result.notes));
    return !within.culprits.empty();
  }

  static void adopt(Result& within, const Culprit& outer, const MovedSubmodule& moved,
                    Result& result) {
    for (Culprit culprit : within.culprits) {
      culprit.submodule = culprit.submodule.empty() ? moved.path : culprit.submodule;
      culprit.superproject = outer.label;
      culprit.confidence *= outer.confidence;
      culprit.effect *= culprit.metric == Metric::loss && !culprit.is_failure ? outer.effect : 1;
      result.culprits.push_back(std::move(culprit));
    }
    for (Measurement& row : within.measurements) {
      row.label.title = moved.path + ": " + row.label.title;
      row.is_good_end = row.is_bad_end = false;
      result.measurements.push_back(std::move(row));
    }
    std::ranges::move(within.other_changes, std::back_inserter(result.other_changes));
    std::ranges::move(within.candidates, std::back_inserter(result.candidates));
    if (result.verdict == Verdict::found && within.verdict == Verdict::ambiguous) {
      result.verdict = Verdict::ambiguous;
    }
  }

  const Plan& plan_;
  Worktrees& worktrees_;
  Prober& prober_;
};

}  // namespace

Result bisect_commits(const Repository& repository, const Range& range, const Plan& plan,
                      Worktrees& worktrees, Prober& prober) {
  Result result = conclude(range.space, search(range.space, plan, prober), plan.criteria);
  CommitSearch(plan, worktrees, prober).follow_up(repository, range, "", result);
  return result;
}

}  // namespace ulpgate::bisect
