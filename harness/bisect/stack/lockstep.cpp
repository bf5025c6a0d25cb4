// The search is along the states that the repositories had together. It leaves that path in three
// cases: to get around states that do not run, to tell such a state from a failure, and to see
// whether a culprit needs another repository's commit.

#include "harness/bisect/stack/lockstep.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <utility>

#include "harness/base/text.h"
#include "harness/bisect/stack/detours.h"

namespace ulpgate::bisect {
namespace {

using States = std::vector<State>;

std::vector<std::size_t> lines_between(const State& from, const State& to) {
  std::vector<std::size_t> lines;
  for (std::size_t line = 0; line < from.size(); ++line) {
    if (from[line] != to[line]) {
      lines.push_back(line);
    }
  }
  return lines;
}

class Lockstep {
 public:
  Lockstep(const Timeline& timeline, Plan plan, Prober& prober)
      : timeline_(timeline), plan_(std::move(plan)), prober_(prober) {}

  Result run() {
    const States path = timeline_.path(timeline_.first(), timeline_.last());
    Result result = search_along(path, plan_.criteria.metrics, conclude);
    if (timeline_.seeks_fix) {
      return result;
    }
    std::vector<Culprit> unvetted = std::exchange(result.culprits, {});
    try {
      for (; !unvetted.empty(); unvetted.erase(unvetted.begin())) {
        vet_failure(unvetted.front(), result);
      }
      for (std::size_t place = 0, count = result.culprits.size(); place < count; ++place) {
        add_partners(place, result);
      }
    } catch (const Stopped& stopped) {
      std::ranges::transform(unvetted, std::back_inserter(result.candidates), &Culprit::label);
      note_stop(stopped.why, plan_, result);
    }
    return result;
  }

 private:
  Result search_along(States path, const std::vector<Metric>& metrics, decltype(&conclude) finish) {
    Plan plan = plan_;
    plan.criteria.metrics = metrics;
    for (;;) {
      const Space space = timeline_.space_of(path);
      Outcome outcome = search(space, plan, prober_);
      try {
        if (outcome.stop == Stop::finished && reorder(path, space, outcome)) {
          continue;
        }
      } catch (const Stopped& stopped) {
        outcome.stop = stopped.why;
        outcome.max_runs = plan.max_runs;
      }
      return finish(space, outcome, plan.criteria);
    }
  }

  [[nodiscard]] StateTest running(PairComparer& comparer) const {
    return [&](const State& state) {
      return comparer.runs(timeline_.subject_at(state), "finding which commits run together");
    };
  }

  /// Where a suspect is hidden among states that do not run. Returns whether the path has changed.
  bool reorder(States& path, const Space& space, const Outcome& outcome) {
    for (const Finding& finding : outcome.findings) {
      for (const Suspect& suspect : finding.next_step.suspects) {
        const Node before = suspect.nodes.front() - 1;
        const State& after = path[suspect.nodes.back()];
        const std::optional<Regression> regression = regression_at(space, finding, suspect);
        if (!regression || lines_between(path[before], after).size() < 2 ||
            !reordered_.emplace(path[before], after).second) {
          continue;
        }
        PairComparer comparer(*regression, plan_, prober_);
        const States way = way_around(timeline_, path[before], after, running(comparer));
        if (!std::ranges::equal(way, std::span(path).subspan(before, way.size()))) {
          std::ranges::copy(way, path.begin() + static_cast<std::ptrdiff_t>(before));
          return true;
        }
      }
    }
    return false;
  }

  /// Whether a run of the state has failed in the very words of the bad end's.
  [[nodiscard]] bool fails_as_bad_end(const State& state, bool needs_exception) const {
    const auto words_at = [&](const State& at) {
      const Subject subject = timeline_.subject_at(at);
      std::set<std::string> all;
      for (const Record& record : prober_.records()) {
        if (record.subject == subject && record.has_run() &&
            (record.run.crash || !needs_exception)) {
          all.insert(words_of_failure(record));
        }
      }
      all.erase("");
      return all;
    };
    const std::set<std::string> theirs = words_at(timeline_.last());
    return std::ranges::any_of(words_at(state),
                               [&](const std::string& words) { return theirs.contains(words); });
  }

  /// The latest state that passes, as far as can be found from `state`.
  [[nodiscard]] State last_that_passes(State state, const StateTest& passes) const {
    for (;;) {
      state = climb(state, timeline_.last(), passes).back();
      const States later = timeline_.path(state, timeline_.last());
      std::size_t ahead = lines_between(state, later.back()).size() > 1 ? 4 : later.size();
      while (ahead < std::min(later.size(), longest_mismatch) && !passes(later[ahead])) {
        ahead *= 2;
      }
      if (ahead >= std::min(later.size(), longest_mismatch)) {
        return state;
      }
      state = later[ahead];
    }
  }

  /// Repositories that merely do not fit each other may give the bad end's status too, so only a
  /// pass is sure. After the last state that passes, each repository's next commit is a suspect.
  void vet_failure(const Culprit& culprit, Result& result) {
    const State own = timeline_.state_of(culprit.subject);
    if (culprit.metric > Metric::crash || !culprit.regression ||
        fails_as_bad_end(own, /*needs_exception=*/true)) {
      result.culprits.push_back(culprit);
      return;
    }
    PairComparer comparer(*culprit.regression, plan_, prober_);
    const State last =
        last_that_passes(timeline_.state_of(culprit.regression->better), [&](const State& state) {
          return comparer.compare(timeline_.subject_at(state), culprit.subject,
                                  "telling the failure from a mismatch") == Showing::shows;
        });
    const States later = timeline_.path(last, timeline_.last());
    States suspects;
    for (const std::size_t line : lines_between(last, later.back())) {
      ++suspects.emplace_back(last)[line];
    }
    const auto is_unlike = [&](const State& state) {
      return !fails_as_bad_end(state, /*needs_exception=*/false);
    };
    if (!std::ranges::all_of(suspects, is_unlike)) {
      std::erase_if(suspects, is_unlike);
    }
    if (suspects.size() != 1) {
      for (const State& suspect : suspects) {
        result.candidates.push_back(timeline_.space_of({last, suspect}).labels.back());
      }
      result.notes.emplace_back(
          "Each of the candidates fails, and the output does not show which of them merely lacks "
          "the other "
          "repository's commit. Have --run exit with 125 where the repositories do not fit.");
      result.verdict = result.verdict == Verdict::found ? Verdict::ambiguous : result.verdict;
    } else if (timeline_.space_of({last, suspects.front()}).labels.back().id == culprit.label.id) {
      result.culprits.push_back(culprit);
    } else {
      Result further = search_along({last, suspects.front()}, {culprit.metric}, result_of);
      result.verdict = further.culprits.empty() ? Verdict::inconclusive : result.verdict;
      absorb(std::move(further), "the last state that passes", result);
    }
  }

  /// If the culprit does no harm beside the others' oldest commits that run with it, then one of
  /// their later commits is a culprit too.
  void add_partners(std::size_t place, Result& result) {
    const Culprit culprit = result.culprits[place];
    if (!culprit.regression) {
      return;
    }
    PairComparer comparer(*culprit.regression, plan_, prober_);
    const State state = timeline_.state_of(culprit.subject);
    const std::size_t own =
        lines_between(timeline_.state_of(culprit.regression->better), state).front();
    State old = state;
    for (std::size_t line = 0; line < state.size(); ++line) {
      old = line == own ? old : farthest_along(old, line, 0, running(comparer));
    }
    State parent = old;
    --parent[own];
    if (old == state ||
        comparer.compare(timeline_.subject_at(parent), timeline_.subject_at(old),
                         "trying the culprit with older commits of the others") != Showing::lacks) {
      return;
    }
    Result within = search_along(timeline_.path(old, state), {culprit.metric}, result_of);
    std::erase_if(within.culprits, [&](const Culprit& each) {
      return std::ranges::count(result.culprits, each.label.id,
                                [](auto& known) { return known.label.id; }) > 0;
    });
    for (Culprit& partner : within.culprits) {
      partner.partners.push_back(culprit.label);
      result.culprits[place].partners.push_back(partner.label);
      result.notes.push_back(
          fmt::format("It takes both {} and {}: neither does the harm without the other.",
                      short_id(partner.label), short_id(culprit.label)));
    }
    if (within.verdict == Verdict::no_regression) {
      within.notes.clear();
    } else if (within.culprits.empty()) {
      result.notes.push_back(
          fmt::format("{} does no harm beside older commits of the other repositories, so it takes "
                      "one of theirs too.",
                      short_id(culprit.label)));
    }
    absorb(std::move(within), "the states with " + short_id(culprit.label), result);
  }

  /// In commits.
  static constexpr std::size_t longest_mismatch = 33;

  const Timeline& timeline_;
  Plan plan_;
  Prober& prober_;
  std::set<std::pair<State, State>> reordered_;
};

}  // namespace

Result bisect_timeline(const Timeline& timeline, Plan plan, Prober& prober) {
  plan.criteria.may_mismatch = true;
  return Lockstep(timeline, std::move(plan), prober).run();
}

}  // namespace ulpgate::bisect
