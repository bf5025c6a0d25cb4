#include <gmock/gmock.h>

#include <cmath>

#include "harness/bisect/result.h"
#include "harness/bisect/simulated_prober.h"

namespace ulpgate::bisect {
namespace {

using ::testing::ElementsAre;
using Shape = std::function<double(Node, double step)>;

const Shape nothing = [](Node, double) { return 0.0; };

struct Played {
  std::vector<Node> named;
  runs::Step steps = 0;
  Result result;
  std::string progress;
};

/// Runs of 1,000 steps over 64 commits.
Played play(const Shape& loss_gap, const Shape& extra_ms, bool runs_whole = false) {
  SimulatedProber prober([&](Node node, std::size_t) {
    Record record;
    for (runs::Step step = 1; step <= 1000; ++step) {
      const auto at = static_cast<double>(step);
      record.run.loss.set(step, 2 + 5 / std::sqrt(at) + loss_gap(node, at));
      record.run.step_ms.set(step, 100 + extra_ms(node, at));
    }
    return record;
  });
  Played played;
  Plan plan{{.runs_whole = runs_whole, .ends_at_nan = !runs_whole}};
  plan.tell = [&](const std::string& line) { played.progress += line + "\n"; };
  const Space space = numbered(chain(65));
  played.result = result_of(space, search(space, plan, prober), plan.criteria);
  std::ranges::transform(played.result.culprits, std::back_inserter(played.named), &Culprit::node);
  played.steps = prober.steps();
  return played;
}

TEST(EndingEarly, HalvesTheStepsOfADivergenceASlowdownAndANan) {
  for (const Node culprit : {7, 40, 58}) {
    for (const auto& [gap, ms] : std::vector<std::pair<Shape, Shape>>{
             {[=](Node node, double step) { return node >= culprit && step > 20 ? 0.2 : 0; },
              nothing},
             {[=](Node node, double step) { return node >= culprit && step > 20 ? NAN : 0; },
              nothing},
             {nothing, [=](Node node, double) { return node >= culprit ? 10 : 0; }}}) {
      const Played early = play(gap, ms);
      EXPECT_THAT(early.named, ElementsAre(culprit));
      EXPECT_LE(2 * early.steps, play(gap, ms, true).steps) << early.progress;
    }
  }
}

TEST(EndingEarly, GivesTheSizeAndTheFirstStepOfWholeRuns) {
  const Played played = play(
      [](Node node, double step) { return node >= 9 && step > 20 ? 0.001 * step : 0; }, nothing);
  const Difference& difference = played.result.culprits.at(0).difference;
  EXPECT_EQ(difference.first_step, 21);
  EXPECT_NEAR(difference.after.value_or(0) - difference.before.value_or(0), 0.9505, 1e-9);
}

TEST(EndingEarly, FindsASecondCulpritThatActsOnlyLate) {
  const Played losses = play(
      [](Node node, double step) {
        return (node >= 10 ? 0.2 : 0) + (node >= 50 && step > 700 ? 0.5 : 0);
      },
      nothing);
  EXPECT_THAT(losses.named, ElementsAre(10, 50));
  EXPECT_THAT(losses.progress, ::testing::HasSubstr("whole runs do not bear out"));
  EXPECT_THAT(play(nothing,
                   [](Node node, double step) {
                     return (node >= 10 ? 10 : 0) + (node >= 50 && step > 600 ? 30 : 0);
                   })
                  .named,
              ElementsAre(10, 50));
}

TEST(EndingEarly, BlamesWhatWholeRunsBlame) {
  // A slower warm-up is made up for later, and another commit does the lasting harm.
  const Shape gap = [](Node node, double step) {
    return (node >= 10 && step < 150 ? 0.1 : 0) + (node >= 50 && step >= 100 ? 0.3 : 0);
  };
  EXPECT_THAT(play(gap, nothing).named, ElementsAre(50));
  // One commit brings the NaN, and a later one only brings it sooner.
  const Shape nan = [](Node node, double step) {
    return (node >= 10 && step > 800) || (node >= 50 && step > 20) ? NAN : 0;
  };
  EXPECT_THAT(play(nan, nothing).named, ElementsAre(10));
}

TEST(EndingEarly, FindsASlowdownAfterANan) {
  EXPECT_THAT(play([](Node node, double step) { return node >= 10 && step > 3 ? NAN : 0; },
                   [](Node node, double) { return node >= 50 ? 20 : 0; })
                  .named,
              ElementsAre(10, 50));
}

TEST(EndingEarly, ANanThatPassesAtBothEndsIsNoRegression) {
  const Played played =
      play([](Node node,
              double step) { return (step < 15 ? NAN : 0) + (node >= 30 && step > 500 ? 0.3 : 0); },
           nothing);
  EXPECT_THAT(played.named, ElementsAre(30));
}

TEST(EndingEarly, ANanThatPassesHidesNoLastingFault) {
  for (const double fault : {0.5, double{NAN}, 0.0}) {
    const Shape gap = [=](Node node, double step) {
      return (node >= 10 && step == 5 ? NAN : 0) + (node >= 50 && step > 30 ? fault : 0);
    };
    EXPECT_THAT(play(gap, nothing).named, ElementsAre(fault == 0 ? 10 : 50)) << fault;
  }
}

TEST(Builds, ARepeatIsPreferredWhereBuildsAreDear) {
  const auto builds_for = [](double seconds) {
    std::size_t builds = 0;
    for (Node culprit = 3; culprit < 250; culprit += 20) {
      SimulatedProber prober([&](Node node, std::size_t run) {
        // Noise with a standard deviation of 2%.
        const auto luck = static_cast<double>(culprit * 100 + run);
        return Record{.seconds = (node >= culprit ? 1.06 : 1) + 0.028 * std::sin(luck * luck)};
      });
      prober.charge_for_builds(seconds, 12);
      const Plan plan{{.metrics = {Metric::time}, .is_wall_clock = true}};
      const Space space = numbered(chain(257));
      EXPECT_EQ(result_of(space, search(space, plan, prober), plan.criteria).culprits.at(0).node,
                culprit);
      builds += prober.builds();
    }
    return builds;
  };
  EXPECT_LT(builds_for(10), builds_for(0));
}

}  // namespace
}  // namespace ulpgate::bisect
