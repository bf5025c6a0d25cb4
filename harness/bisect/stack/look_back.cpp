#include "harness/bisect/stack/look_back.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "harness/base/error.h"
#include "harness/base/text.h"

namespace ulpgate::bisect {
namespace {

/// From the first date at which all the repositories existed.
std::vector<State> common_past(const Timeline& history) {
  const std::int64_t start = std::ranges::max(history.lines, {}, [](const Line& line) {
                               return line.times.front();
                             }).times.front();
  State first;
  for (const Line& line : history.lines) {
    const auto earlier = std::ranges::lower_bound(line.times, start) - line.times.begin();
    const bool has_one_then =
        earlier < std::ssize(line.times) && line.times[static_cast<std::size_t>(earlier)] == start;
    first.push_back(static_cast<std::size_t>(has_one_then ? earlier : earlier - 1));
  }
  return history.path(first, history.last());
}

class LookBack {
 public:
  LookBack(const Timeline& history, Plan plan, Prober& prober,
           const std::function<Result(const State&)>& bisect_from)
      : history_(history),
        past_(common_past(history)),
        plan_(std::move(plan)),
        prober_(prober),
        bisect_from_(bisect_from) {
    plan_.is_scouting = true;
  }

  Result run() {
    // One commit may be broken by itself, but old ones often cannot run any more at all.
    constexpr std::size_t patience = 4;
    const std::size_t depth = past_.size() - 1;
    if (depth == 0) {
      throw Error(
          "--good auto has nowhere to go, since the bad end is the first commit. In a shallow "
          "clone, run `git fetch --unshallow`.");
    }
    for (std::size_t distance = 1;
         !found_ && distance < std::max<std::size_t>(depth, 2) && unusable_.size() < patience;
         distance *= 2) {
      scout(std::min(2 * distance, depth));
    }
    while (!found_ && !unusable_.empty() && *unusable_.begin() > farthest() + 1) {
      const std::set<std::size_t> beyond = unusable_;
      scout(std::midpoint(farthest(), *beyond.begin()));
      unusable_.insert(beyond.begin(), beyond.end());
    }
    return found_ ? *found_ : give_up();
  }

 private:
  [[nodiscard]] std::size_t farthest() const { return *alike_.begin(); }
  [[nodiscard]] const State& state_at(std::size_t distance) const {
    return past_[past_.size() - 1 - distance];
  }

  void scout(std::size_t distance) {
    std::vector<State> path = {state_at(distance)};
    std::ranges::transform(alike_, std::back_inserter(path),
                           [&](std::size_t each) { return state_at(each); });
    const Space space = history_.space_of(path);
    const Outcome outcome = search(space, plan_, prober_);
    const bool is_unusable = outcome.stop == Stop::unusable_end ||
                             outcome.stop == Stop::good_fails || outcome.stop == Stop::ends_fail;
    if (is_unusable && outcome.witness->subject == space.subjects.front()) {
      unusable_.insert(distance);
      return;
    }
    if (outcome.stop != Stop::finished && outcome.stop != Stop::both_fail) {
      found_ = conclude(space, outcome, plan_.criteria);
      return;
    }
    // An older commit cannot do better than a bad end that passes.
    const bool bad_end_passes =
        plan_.criteria.metrics.back() <= Metric::crash &&
        std::ranges::all_of(outcome.trials.at(outcome.trials.bad), [&](const Record* record) {
          return signature_of(*record, plan_.criteria.metrics.back()).empty();
        });
    const bool differs = std::ranges::any_of(
        outcome.findings, [](const Finding& each) { return each.next_step.stage > Stage::same; });
    if (differs || bad_end_passes) {
      const std::string back = counted(static_cast<std::int64_t>(distance), "commit");
      plan_.tell(fmt::format("Taking {}, {} back, as the good end.", short_id(space.labels.front()),
                             back));
      if (Result result = bisect_from_(state_at(distance));
          result.verdict != Verdict::no_regression || bad_end_passes) {
        found_ = std::move(result);
        return;
      }
    }
    alike_.insert(distance);
    unusable_.clear();
  }

  /// The oldest state that runs gets all the runs that a good end would.
  Result give_up() {
    Result result = bisect_from_(state_at(std::max<std::size_t>(farthest(), 1)));
    if (result.verdict != Verdict::no_regression) {
      return result;
    }
    result.notes.insert(
        result.notes.begin(),
        fmt::format(
            "No good end was found in the {} before the bad end. {}",
            counted(static_cast<std::int64_t>(farthest()), "commit"),
            unusable_.empty()
                ? "The history goes no further back."
                : "Older ones do not build or run: mend that with --patch, or in the commands."));
    result.verdict = unusable_.empty() ? result.verdict : Verdict::inconclusive;
    return result;
  }

  const Timeline& history_;
  std::vector<State> past_;
  Plan plan_;
  Prober& prober_;
  const std::function<Result(const State&)>& bisect_from_;
  // By their distance from the bad end.
  std::set<std::size_t, std::greater<>> alike_ = {0};
  std::set<std::size_t> unusable_;  ///< beyond all of those
  std::optional<Result> found_;
};

}  // namespace

Result look_back(const Timeline& history, const Plan& plan, Prober& prober,
                 const std::function<Result(const State&)>& bisect_from) {
  return LookBack(history, plan, prober, bisect_from).run();
}

}  // namespace ulpgate::bisect
