#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <iostream>

#include "harness/bisect/result.h"
#include "harness/bisect/simulated_prober.h"
#include "harness/runs/compare/completeness.h"
#include "reference/numbers/random.h"

namespace ulpgate::bisect {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using World = SimulatedProber::World;

Draw draw(std::uint64_t seed, std::size_t run, Index step = 0) {
  return {seed, static_cast<Index>(run), step, 1000, 1000, 0, 1};
}

Plan plan_for(Metric metric) {
  return {{.metrics = {metric}, .is_wall_clock = true}};
}

Result play(const Space& space, const Plan& plan, const World& world, std::size_t width = 1) {
  SimulatedProber prober(world, width);
  Result result = result_of(space, search(space, plan, prober), plan.criteria);
  result.runs = prober.runs();
  return result;
}

Result play(std::size_t commits, const Plan& plan, const World& world) {
  return play(numbered(chain(commits + 1)), plan, world);
}

std::vector<Node> named(const Result& result) {
  std::vector<Node> nodes;
  std::ranges::transform(result.culprits, std::back_inserter(nodes), &Culprit::node);
  return nodes;
}

Record exits(int code) {
  return {.ending = {code}};
}
Record takes(double seconds) {
  return {.seconds = seconds};
}

Record trains(const std::function<double(Index)>& gap) {
  Record record;
  for (Index step = 1; step <= 50; ++step) {
    record.run.loss.set(step, 2 + 5 / std::sqrt(static_cast<double>(step)) + gap(step));
    record.run.step_ms.set(step, 100);
  }
  return record;
}

Record steady() {
  return trains([](Index) { return 0.0; });
}

Record crashes(const std::string& type) {
  Record record = exits(1);
  record.run.crash = runs::Crash{type, "it broke"};
  return record;
}

std::vector<std::pair<Plan, World>> noiseless_worlds(Node culprit) {
  return {
      {plan_for(Metric::exit), [=](Node node, auto) { return exits(node >= culprit ? 1 : 0); }},
      {plan_for(Metric::time), [=](Node node, auto) { return takes(node >= culprit ? 1.1 : 1); }},
      {{},
       [=](Node node, auto) { return trains([=](Index) { return node >= culprit ? 0.1 : 0; }); }},
      {{},
       [=](Node node, auto) { return trains([=](Index) { return node >= culprit ? NAN : 0; }); }},
      {{}, [=](Node node, auto) { return node >= culprit ? crashes("KeyError") : steady(); }}};
}

TEST(Search, WithNoNoiseTakesAtMostLog2PlusSixRuns) {
  for (const std::size_t commits : {1, 2, 3, 7, 20, 33, 100, 256, 1000, 5000}) {
    for (Node culprit = 1; culprit <= commits; culprit += 1 + commits / 24 + culprit % 2) {
      const std::vector<std::pair<Plan, World>> worlds = noiseless_worlds(culprit);
      for (const auto& world : worlds) {
        const Result result = play(commits, world.first, world.second);
        const auto place = &world - worlds.data();
        ASSERT_THAT(named(result), ElementsAre(culprit)) << commits << " in world " << place;
        ASSERT_LE(result.runs, std::log2(commits) + 6)
            << commits << ", " << culprit << ", " << place;
      }
    }
  }
}

TEST(Search, FindsEachCulpritOfAGraphWithMerges) {
  Graph graph = chain(61);
  for (Node node = 6; node < graph.size(); node += 6) {
    graph.parents[node - 2] = {node - 6};
    graph.parents[node] = {node - 3, node - 1};
  }
  for (Node culprit = 1; culprit < graph.size(); ++culprit) {
    const Result result = play(numbered(graph), plan_for(Metric::exit), [&](Node node, auto) {
      return exits(ancestry(graph, node)[culprit] ? 1 : 0);
    });
    ASSERT_THAT(named(result), ElementsAre(culprit));
  }
}

/// How many of 40 trials name the culprit alone, and how many name anything else.
std::pair<int, int> score(const Plan& plan,
                          const std::function<Record(bool is_bad, const Draw& noise)>& world) {
  std::pair<int, int> counts;
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    const Node culprit = 1 + random_bits(seed, 0) % 64;
    const std::vector<Node> found = named(play(64, plan, [&](Node node, std::size_t run) {
      return world(node >= culprit, draw(seed, run));
    }));
    counts.first += found == std::vector{culprit} ? 1 : 0;
    counts.second += !found.empty() && found != std::vector{culprit} ? 1 : 0;
  }
  return counts;
}

TEST(Search, FindsASlowdownOfThreeDeviations) {
  const auto [right, wrong] = score(plan_for(Metric::time), [](bool is_bad, const Draw& noise) {
    return takes(1 + (is_bad ? 0.06 : 0) + 0.02 * noise.normal());
  });
  EXPECT_GE(right, 38);
  EXPECT_LE(wrong, 1);
}

TEST(Search, FindsADivergenceAmongUnseededRuns) {
  const auto [right, wrong] = score({}, [](bool is_bad, const Draw& noise) {
    return trains([&](Index step) {
      return (is_bad ? 0.05 : 0) + 0.01 * noise.normal() +
             0.02 * noise.at(noise.row, step).normal();
    });
  });
  EXPECT_GE(right, 38);
  EXPECT_LE(wrong, 1);
}

TEST(Search, NamesNothingInNoiseAlone) {
  const auto [right, wrong] = score({{.is_wall_clock = true}}, [](bool, const Draw& noise) {
    Record record = trains(
        [&](Index step) { return 0.01 * (noise.normal() + noise.at(noise.row, step).normal()); });
    record.seconds = 1 + 0.03 * noise.at(noise.row, 99).normal();
    return record;
  });
  EXPECT_EQ(right + wrong, 0);
}

TEST(Search, CopesWithAFlakyCommand) {
  const auto fails_in = [](double good, double bad) {
    return [=](bool is_bad, const Draw& noise) {
      return exits(noise.uniform() < (is_bad ? bad : good) ? 1 : 0);
    };
  };
  Plan plan = plan_for(Metric::exit);
  for (const auto& [right, wrong] :
       {score(plan, fails_in(0, 0.6)), score(plan, fails_in(0.1, 0.9))}) {
    EXPECT_GE(right, 36);
    EXPECT_LE(wrong, 2);
  }
  plan.criteria.is_flaky = true;
  const auto [right, wrong] = score(plan, fails_in(0, 0.35));
  EXPECT_GE(right, 34);
  EXPECT_LE(wrong, 1);
}

TEST(Search, DoesNotBlameACommitForAMachineThatChanged) {
  for (const double change : {0.07, -0.07}) {
    for (std::size_t when = 1; when < 12; ++when) {
      for (const Node culprit : {5, 32, 33, 61, 999}) {
        const Result result = play(64, plan_for(Metric::time), [&](Node node, std::size_t run) {
          return takes(std::exp((node >= culprit ? 0.07 : 0) + (run >= when ? change : 0) +
                                0.001 * draw(when, run).normal()));
        });
        ASSERT_EQ(named(result), culprit > 64 ? std::vector<Node>() : std::vector{culprit})
            << change << " from run " << when;
      }
    }
  }
}

TEST(Search, NamesBothCommitsThatShareASlowdown) {
  for (const double noise : {0.0, 0.004}) {
    const Result result = play(100, plan_for(Metric::time), [&](Node node, std::size_t run) {
      return takes((node >= 23 ? 1.05 : 1) * (node >= 71 ? 1.12 : 1) +
                   noise * draw(1, run).normal());
    });
    ASSERT_THAT(named(result), ElementsAre(23, 71));
    EXPECT_NEAR(result.culprits[0].effect, 1.05, 0.01);
    EXPECT_NEAR(result.culprits[1].effect, 1.12, 0.01);
  }
}

TEST(Search, DoesNotNameASpeedUp) {
  EXPECT_THAT(named(play(100, plan_for(Metric::time),
                         [](Node node, auto) {
                           return takes((node >= 23 ? 0.9 : 1) * (node >= 71 ? 1.3 : 1));
                         })),
              ElementsAre(71));
}

TEST(Search, NamesNothingForASlowCreep) {
  const Result result = play(100, plan_for(Metric::time), [](Node node, auto) {
    return takes(1 + 0.001 * static_cast<double>(node));
  });
  EXPECT_EQ(result.verdict, Verdict::inconclusive);
  EXPECT_THAT(named(result), IsEmpty());
}

TEST(Search, NamesNothingForTheLargestOfManyStepsThatAreAllUnderTheLimit) {
  const Result result = play(100, plan_for(Metric::time), [](Node node, auto) {
    return takes((node >= 40 ? 1.01 : 1) + 0.00015 * static_cast<double>(node));
  });
  EXPECT_THAT(named(result), IsEmpty());
}

TEST(Search, ASlowdownUnderTheLimitIsNoRegression) {
  const World world = [](Node node, auto) { return takes(node >= 9 ? 1.01 : 1); };
  Plan plan = plan_for(Metric::time);
  EXPECT_EQ(play(20, plan, world).verdict, Verdict::no_regression);
  plan.criteria.min_slowdown = 0.005;
  EXPECT_THAT(named(play(20, plan, world)), ElementsAre(9));
}

TEST(Search, DoesNotBlameAChangeOfRounding) {
  const World world = [](Node node, auto) {
    return trains([&](Index step) {
      return (node >= 10 ? 1e-4 * draw(0, 0, step).normal() : 0) +
             (node >= 40 ? 0.002 * static_cast<double>(step) : 0);
    });
  };
  EXPECT_THAT(named(play(60, {}, world)), ElementsAre(40));
  EXPECT_EQ(play(30, {}, world).verdict, Verdict::no_regression);
  EXPECT_THAT(named(play(30, {{.tolerance = 0}}, world)), ElementsAre(10));
}

/// A seeded training whose batches two commits reshuffle.
struct ReshuffledWorld {
  std::uint64_t seed = 0;
  std::array<Node, 2> reshuffles{};
  Node culprit = 0;
  double regression = 0;  ///< as a share of the loss
  double rounding = 0;    ///< how far two runs of one commit scatter, in the same unit

  Record operator()(Node node, std::size_t run) const {
    constexpr Index steps = 200;
    const auto normal = [&](Index stream, Index step) {
      return Draw{seed, stream, step, 1000, steps + 1, 0, 1}.normal();
    };
    const Index order = (node >= reshuffles[0] ? 1 : 0) + (node >= reshuffles[1] ? 1 : 0);
    const auto own = static_cast<Index>(run) + 3;
    Record record;
    for (Index step = 0; step < steps; ++step) {
      const double ramp = std::min(static_cast<double>(step) / 50, 1.0);
      const double luck = rounding * (normal(own, step) + normal(own, steps));
      record.run.loss.set(
          step, (3 + 1.5 * std::exp(-static_cast<double>(step) / 20) + 0.1 * normal(order, step)) *
                    (1 + ramp * (luck + (node >= culprit ? regression : 0))));
    }
    return record;
  }
};

TEST(Search, NamesTheRegressionAloneBetweenTwoReshuffles) {
  const std::uint64_t trials = std::stoul(environment("ULPGATE_TRIALS").value_or("40"));
  std::uint64_t right = 0;
  std::vector<std::size_t> runs;
  for (std::uint64_t seed = 0; seed < trials; ++seed) {
    const Node culprit = 2 + random_bits(seed, 0) % 62;
    const ReshuffledWorld world{seed,
                                {1 + random_bits(seed, 1) % (culprit - 1),
                                 culprit + 1 + random_bits(seed, 2) % (64 - culprit)},
                                culprit,
                                0.02,
                                seed % 2 == 0 ? 0 : 0.001};
    const Result result = play(64, {}, world);
    right += named(result) == std::vector{culprit} ? 1 : 0;
    runs.push_back(result.runs);
  }
  std::ranges::sort(runs);
  std::cout << right << " of " << trials << " are right, in a median of " << runs[trials / 2]
            << " runs\n";
  EXPECT_GE(100 * right, 97 * trials);
}

TEST(Search, ListsReshufflesAndImprovementsApart) {
  const Result reshuffled = play(64, {}, ReshuffledWorld{1, {9, 40}});
  EXPECT_EQ(reshuffled.verdict, Verdict::no_regression);
  ASSERT_EQ(reshuffled.other_changes.size(), 2);
  EXPECT_EQ(reshuffled.other_changes[0].change.kind, LossChange::Kind::data_order);
  const Result hidden = play(64, {}, [](Node node, auto) {
    return trains([&](Index) { return (node >= 20 ? -0.5 : 0) + (node >= 45 ? 0.1 : 0); });
  });
  EXPECT_THAT(named(hidden), ElementsAre(45));
  ASSERT_EQ(hidden.other_changes.size(), 1);
  EXPECT_LT(hidden.other_changes[0].change.effect, 0);
}

TEST(Search, NoiseThatCouldHideARegressionIsNoProofOfNone) {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    EXPECT_NE(
        play(24, plan_for(Metric::time),
             [&](Node node, std::size_t run) {
               return takes((node >= 9 ? 1.15 : 1) * std::exp(0.12 * draw(seed, run).normal()));
             })
            .verdict,
        Verdict::no_regression);
  }
}

TEST(Search, FindsARegressionOnValidationAlone) {
  EXPECT_THAT(named(play(20, {},
                         [](Node node, auto) {
                           Record record = steady();
                           for (const runs::Step step : {10, 20, 30, 40, 50}) {
                             record.run.val_loss.set(
                                 step,
                                 (node >= 9 ? 1.4 : 1) * (2 + 9.0 / static_cast<double>(step)));
                           }
                           return record;
                         })),
              ElementsAre(9));
}

TEST(Search, OneCutLogChangesNothing) {
  for (std::size_t unlucky = 0; unlucky < 7; ++unlucky) {
    EXPECT_THAT(named(play(8, {},
                           [&](Node node, std::size_t run) {
                             Record record = trains(
                                 [&](Index step) { return node >= 5 && step > 35 ? 0.3 : 0; });
                             runs::cut_after(run == unlucky ? 30 : 50, record.run);
                             return record;
                           })),
                ElementsAre(5))
        << unlucky;
  }
}

TEST(Search, StopsWhenNothingBuildsAnyMore) {
  SimulatedProber prober([](Node node, std::size_t run) {
    return run < 3 ? exits(node > 300 ? 1 : 0) : Record{.status = Status::not_built};
  });
  EXPECT_EQ(search(numbered(chain(1000)), plan_for(Metric::exit), prober).stop,
            Stop::stopped_working);
  EXPECT_LT(prober.records().size(), 25);
}

TEST(Search, FindsASlowdownAndADivergenceBeforeACrash) {
  const Result result = play(80, {{.is_wall_clock = true}}, [](Node node, auto) {
    Record record =
        node >= 60 ? crashes("KeyError") : trains([&](Index) { return node >= 35 ? 0.1 : 0; });
    record.seconds = node >= 12 ? 1.2 : 1;
    return record;
  });
  EXPECT_THAT(named(result), ElementsAre(60, 35, 12));
}

TEST(Search, SkipsOtherCrashesAndListsWhatTheyHide) {
  const auto world = [](Node culprit) {
    return [=](Node node, auto) {
      if (node >= 14 && node <= 18) {
        return crashes("ImportError");
      }
      return node >= culprit ? crashes("KeyError") : steady();
    };
  };
  EXPECT_THAT(named(play(32, {}, world(21))), ElementsAre(21));
  const Result hidden = play(32, {}, world(16));
  EXPECT_EQ(hidden.verdict, Verdict::ambiguous);
  EXPECT_EQ(hidden.candidates.size(), 6);
  EXPECT_EQ(hidden.candidates.front().id, "14");
  EXPECT_THAT(named(hidden), IsEmpty());
}

TEST(Search, OneStrayFailureAtTheEndThatWorksDoesNotHideAFix) {
  for (const Plan& plan : {Plan{}, plan_for(Metric::exit)}) {
    Space space = numbered(chain(8));
    SimulatedProber prober([](Node node, std::size_t run) {
      if (node < 4) {
        return crashes("CompilationError");
      }
      return run == 1 ? crashes("ConnectionError") : steady();
    });
    ASSERT_EQ(search(space, plan, prober).stop, Stop::good_fails);
    space.seeks_fix = true;
    EXPECT_THAT(named(result_of(space, search(space, plan, prober), plan.criteria)),
                ElementsAre(4));
  }
}

TEST(Search, SaysThatBothEndsFailOnceEachHasDoneSoTwice) {
  for (const auto& [last, stop] :
       {std::pair{"KeyError", Stop::both_fail}, std::pair{"OSError", Stop::ends_fail}}) {
    SimulatedProber prober([&](Node node, auto) { return crashes(node == 0 ? "KeyError" : last); });
    EXPECT_EQ(search(numbered(chain(8)), {}, prober).stop, stop);
    EXPECT_EQ(prober.runs(), 4);
  }
}

TEST(Search, FindsTheSlowerRowAmongManyBenchmarks) {
  const Result result = play(40, {}, [](Node node, std::size_t run) {
    Record record;
    for (Index row = 0; row < 50; ++row) {
      const double slowdown = row == 7 && node >= 13 ? 1.2 : 1;
      record.run.benchmarks.push_back(
          {"row" + std::to_string(row), slowdown + 0.005 * draw(0, run, row).normal()});
    }
    return record;
  });
  ASSERT_THAT(named(result), ElementsAre(13));
  EXPECT_THAT(result.culprits[0].benchmarks, HasSubstr("row7"));
}

TEST(Search, GivesEachCulpritItsOwnBenchmarks) {
  const Result result = play(40, {}, [](Node node, auto) {
    Record record;
    record.run.benchmarks = {{"early", node >= 13 ? 2.0 : 1.0}, {"late", node >= 30 ? 3.0 : 1.0}};
    return record;
  });
  ASSERT_THAT(named(result), ElementsAre(13, 30));
  EXPECT_EQ(result.culprits[1].benchmarks, "late");
  EXPECT_NEAR(result.culprits[1].effect, 3, 1e-9);
}

TEST(Search, SeveralProbesAtOnceTakeFewerRounds) {
  const Space space = numbered(chain(257));
  SimulatedProber prober([](Node node, auto) { return exits(node >= 77 ? 1 : 0); }, 3);
  EXPECT_THAT(named(result_of(space, search(space, plan_for(Metric::exit), prober), {})),
              ElementsAre(77));
  EXPECT_LE(prober.rounds(), 7);
}

}  // namespace
}  // namespace ulpgate::bisect
