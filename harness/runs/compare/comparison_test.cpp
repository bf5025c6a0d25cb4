#include "harness/runs/compare/comparison.h"

#include <gmock/gmock.h>

#include <cmath>
#include <utility>

#include "harness/base/error.h"
#include "harness/runs/tests/test_logs.h"
#include "reference/numbers/random.h"

namespace ulpgate::runs {
namespace {

constexpr Step steps = 500;

double normal(std::uint64_t key, Step step) {
  return Draw{key, 0, step, 1, steps, 0, 1}.normal();
}

/// A falling loss with the roughness of its batches. `noise` is the run's own, which also gives it
/// an offset that lasts.
Run simulated(std::uint64_t seed, double noise,
              const std::function<double(Step, double)>& change = {}, double step_ms = 100) {
  Run run;
  for (Step step = 1; step <= steps; ++step) {
    const double course = 3 + 7 * std::exp(-static_cast<double>(step) / 40);
    const double loss = course * (1 + 0.03 * normal(0, step) +
                                  noise * (normal(seed, step) + 0.7 * normal(seed, 0)));
    run.loss.set(step, change ? change(step, loss) : loss);
    run.step_ms.set(step, step < 4 ? 5000 : step_ms * (1 + 0.02 * normal(~seed, step)));
  }
  return run;
}

LossVerdict against_one(double noise, const std::function<double(Step, double)>& change) {
  return compare_runs({simulated(1, noise)}, simulated(2, noise, change)).loss;
}

TEST(Loss, TellsKindsOfNoiseApart) {
  EXPECT_EQ(against_one(0, {}).noise, Noise::none);
  EXPECT_EQ(against_one(1e-5, {}).noise, Noise::rounding);
  EXPECT_EQ(against_one(1e-3, {}).noise, Noise::seed);
  EXPECT_EQ(
      against_one(0, [](Step step, double loss) { return loss * (1 + 0.04 * normal(9, step)); })
          .noise,
      Noise::data_order);
}

TEST(Loss, HealthyRunsAreNeverCalledDiverged) {
  int same = 0;
  for (std::uint64_t trial = 1; trial <= 300; ++trial) {
    const double noise = std::pow(10.0, -3.0 - static_cast<double>(trial % 3));
    std::vector<runs::Run> baselines;
    for (std::uint64_t run = 0; run <= trial % 4; ++run) {
      baselines.push_back(simulated(10 * trial + run, noise));
    }
    const Comparison comparison = compare_runs(baselines, simulated(10 * trial + 9, noise));
    ASSERT_GE(comparison.outcome, Outcome::inconclusive) << trial;
    same += comparison.outcome == Outcome::same ? 1 : 0;
  }
  EXPECT_GT(same, 280);
}

TEST(Loss, EachFaultIsNamedWithItsFirstStep) {
  const auto from_300 = [](auto fault) {
    return [=](Step step, double loss) { return step < 300 ? loss : fault(step, loss); };
  };
  const std::vector<std::pair<LossCause, std::function<double(Step, double)>>> faults = {
      {LossCause::not_finite, from_300([](Step, double) { return NAN; })},
      {LossCause::frozen, from_300([](Step, double) { return 3.0; })},
      {LossCause::offset, from_300([](Step, double loss) { return loss * 1.02; })},
      {LossCause::offset, from_300([](Step, double loss) { return loss * 0.98; })},
      {LossCause::drift, from_300([](Step step, double loss) {
         return loss + 0.001 * static_cast<double>(step - 299);
       })},
      {LossCause::spike,
       from_300([](Step step, double loss) { return step < 303 ? loss + 2 : loss; })}};
  for (const double noise : {0.0, 1e-5, 1e-3}) {
    for (const auto& [cause, fault] : faults) {
      const LossVerdict verdict = against_one(noise, fault);
      EXPECT_EQ(verdict.cause, cause) << noise;
      EXPECT_NEAR(static_cast<double>(verdict.first_step.value_or(0)), 300, noise < 1e-3 ? 0 : 25)
          << static_cast<int>(cause);
    }
  }
}

TEST(Loss, ASpikeThatTheBaselineSharesIsNothing) {
  const auto spike = [](Step step, double loss) { return step == 300 ? loss + 1.5 : loss; };
  EXPECT_EQ(compare_runs({simulated(1, 1e-3, spike)}, simulated(2, 1e-3, spike)).loss.outcome,
            LossOutcome::same);
}

TEST(Loss, MoreBaselinesSettleWhatOneCannot) {
  const runs::Run candidate = simulated(9, 5e-4, [](Step, double loss) { return loss * 1.007; });
  EXPECT_EQ(compare_runs({simulated(1, 5e-4)}, candidate).outcome, Outcome::inconclusive);
  EXPECT_EQ(
      compare_runs({simulated(1, 5e-4), simulated(2, 5e-4), simulated(3, 5e-4)}, candidate).outcome,
      Outcome::diverged);
}

TEST(Loss, AToleranceOverridesTheBand) {
  const runs::Run moved =
      simulated(1, 0, [](Step step, double loss) { return step == 7 ? loss * 1.0001 : loss; });
  EXPECT_EQ(compare_runs({simulated(1, 0)}, moved).outcome, Outcome::same);
  EXPECT_EQ(compare_runs({simulated(1, 0)}, moved, {.tolerance = 0}).loss.first_step, 7);
  EXPECT_EQ(compare_runs({simulated(1, 0)}, moved, {.tolerance = 0.001}).outcome, Outcome::same);
}

TEST(Loss, NothingInCommonIsNeverTheSame) {
  const runs::Run early = read_text("step 1 loss 3\nstep 2 loss 2\nstep 3 loss 1\n");
  const runs::Run late = read_text("step 4 loss 3\nstep 5 loss 2\nstep 6 loss 1\n");
  const runs::Run broken = read_text("step 1 loss nan\nstep 2 loss nan\nstep 3 loss nan\n");
  EXPECT_EQ(compare_runs({early}, late).outcome, Outcome::inconclusive);
  EXPECT_EQ(compare_runs({early}, late, {.tolerance = 0}).outcome, Outcome::inconclusive);
  EXPECT_EQ(compare_runs({broken}, broken).outcome, Outcome::inconclusive);
  EXPECT_EQ(compare_runs({broken}, early).outcome, Outcome::diverged);
  const runs::Run timed = read_text("step 1 time 3 ms\nstep 2 time 3 ms\n");
  EXPECT_THROW(compare_runs({timed}, read_text(R"({"results": [{"command": "a", "median": 1}]})")),
               Error);
}

TEST(Loss, ALossThatStopsBeingReportedIsADivergence) {
  runs::Run mute = simulated(1, 0);
  const std::vector<Point> points = std::exchange(mute.loss, {}).points();
  for (const Point& point : std::span(points).first(400)) {
    mute.loss.set(point.step, point.value);
  }
  const LossVerdict verdict = compare_runs({simulated(1, 0)}, mute).loss;
  EXPECT_EQ(verdict.cause, LossCause::missing);
  EXPECT_EQ(verdict.first_step, 401);
}

TEST(Time, IsJudgedAfterWarmUpAndBesideTheLoss) {
  const auto judged = [](double step_ms, double min_slowdown = 0.02) {
    return compare_runs({simulated(1, 0)}, simulated(2, 0, {}, step_ms), {{}, min_slowdown}).time;
  };
  const Ratio ratio = judged(105).ratio.value_or(Ratio());
  EXPECT_EQ(ratio.outcome, TimeOutcome::slower);
  EXPECT_THAT(1.05, ::testing::AllOf(::testing::Gt(ratio.low), ::testing::Lt(ratio.high)));
  EXPECT_EQ(judged(105, 0.1).outcome, TimeOutcome::same);
  EXPECT_EQ(judged(101).outcome, TimeOutcome::same);
  EXPECT_EQ(judged(90).outcome, TimeOutcome::faster);
  const Comparison both =
      compare_runs({simulated(1, 0)}, simulated(2, 0, [](Step, double) { return NAN; }, 120));
  EXPECT_EQ(both.outcome, Outcome::diverged);
  EXPECT_EQ(both.time.outcome, TimeOutcome::slower);
}

TEST(Time, ThroughputCountsAndOneSlowBenchmarkIsEnough) {
  runs::Run fast;
  runs::Run slow;
  for (Step step = 1; step < 20; ++step) {
    fast.throughput.set(step, 1000);
    slow.throughput.set(step, 800);
  }
  EXPECT_NEAR(compare_runs({fast}, slow).time.ratio.value_or(Ratio()).value, 1.25, 1e-9);
  fast.benchmarks = {{"a", 1, 0.001, 10}, {"b", 1, 0.001, 10}, {"noisy", 1, 0.2, 10}};
  slow.benchmarks = {{"a", 0.5, 0.001, 10}, {"b", 1.1, 0.001, 10}, {"noisy", 1.2, 0.2, 10}};
  const TimeVerdict verdict = compare_runs({fast}, slow).time;
  EXPECT_EQ(verdict.outcome, TimeOutcome::slower);
  EXPECT_EQ(verdict.rows.at(0).name, "b");
  EXPECT_EQ(verdict.rows.at(1).outcome, TimeOutcome::inconclusive);
}

TEST(Loss, ASpikeFromWhichAChaoticRunRecoversIsOnlyMentioned) {
  const auto chaotic = [](std::uint64_t seed, double spike) {
    return simulated(seed, 0, [=](Step step, double loss) {
      return loss * (1 + (step < 20 ? 0 : 0.002 * normal(seed, step)) + (step == 90 ? spike : 0));
    });
  };
  const LossVerdict verdict = compare_runs({chaotic(1, 0)}, chaotic(2, 0.2)).loss;
  EXPECT_EQ(verdict.outcome, LossOutcome::same);
  EXPECT_EQ(verdict.passing_gap, 90);
  EXPECT_EQ(verdict.first_difference, 20);
  EXPECT_EQ(compare_runs({chaotic(1, 0)}, chaotic(2, 1)).loss.cause, LossCause::spike);
}

TEST(Loss, BaselinesThatRepeatEachOtherDoNotCondemnAReshuffle) {
  const runs::Run reshuffled = simulated(
      1, 0, [](Step step, double loss) { return loss * (1.004 + 0.03 * normal(7, step)); });
  EXPECT_NE(compare_runs({simulated(1, 0), simulated(1, 0), simulated(1, 0)}, reshuffled).outcome,
            Outcome::diverged);
}

TEST(Same, NeedsTheWholeRun) {
  const auto log = [](int last, const std::string& loss = "", const std::string& end = "") {
    std::string text;
    for (int step = 1; step <= last; ++step) {
      text += "step " + std::to_string(step) + " time 5 ms " +
              (step > 3 && !loss.empty() ? loss : "loss " + std::to_string(9.0 / step)) + "\n";
    }
    return read_text(text + end);
  };
  EXPECT_EQ(compare_runs({log(30)}, log(30)).outcome, Outcome::same);
  EXPECT_EQ(compare_runs({log(30)}, log(29)).outcome, Outcome::inconclusive);
  EXPECT_EQ(compare_runs({log(9)}, log(30)).outcome, Outcome::inconclusive);
  EXPECT_EQ(compare_runs({log(30)}, log(9), {.until_step = 9}).outcome, Outcome::same);
  EXPECT_EQ(compare_runs({log(30, "loss nan")}, log(30, "loss nan")).loss.cause,
            LossCause::both_not_finite);
  EXPECT_EQ(compare_runs({log(30)}, log(30, "", "*** JOB 1 ON n CANCELLED AT 9 ***\n")).outcome,
            Outcome::inconclusive);
  EXPECT_EQ(compare_runs({log(30, "", "step 30 val loss 2\n")}, log(30)).outcome,
            Outcome::inconclusive);
}

TEST(Same, NeedsEveryBenchmark) {
  const auto report = [](const std::string& more) {
    return read_text(R"({"benchmarks": [{"name": "a", "real_time": 1})" + more + "]}");
  };
  const runs::Run whole = report(R"(, {"name": "b", "real_time": 1})");
  EXPECT_EQ(compare_runs({whole}, report("")).outcome, Outcome::inconclusive);
  EXPECT_EQ(compare_runs({whole}, report(R"(, {"name": "b", "error_occurred": true})")).outcome,
            Outcome::crashed);
}

Run timed(const std::function<double(Step)>& step_ms) {
  Run run;
  for (Step step = 1; step <= steps; ++step) {
    run.step_ms.set(step, step_ms(step));
  }
  return run;
}

TEST(Time, StallsAndACreepCount) {
  const auto against_steady = [](const std::function<double(Step)>& step_ms) {
    return compare_runs({timed([](Step) { return 100.0; })}, timed(step_ms)).time;
  };
  const TimeVerdict stalls =
      against_steady([](Step step) { return step % 15 == 0 ? 1000.0 : 100.0; });
  EXPECT_EQ(stalls.outcome, TimeOutcome::slower);
  EXPECT_NEAR(stalls.ratio.value_or(Ratio()).value, 1.6, 0.01);
  EXPECT_EQ(against_steady([](Step step) {
              return 100 + 15 * std::pow(static_cast<double>(step) / steps, 8);
            }).outcome,
            TimeOutcome::slower);
  EXPECT_EQ(against_steady([](Step step) { return step == 200 ? 500.0 : 100.0; }).outcome,
            TimeOutcome::same);
}

TEST(Time, OnABusyMachineOneBaselineShowsOnlyALargeSlowdown) {
  const auto busy = [](std::uint64_t seed, double step_ms) {
    return timed([=](Step step) { return step_ms * std::exp(0.2 * normal(seed, step)); });
  };
  EXPECT_EQ(compare_runs({busy(1, 100)}, busy(2, 125)).outcome, Outcome::inconclusive);
  EXPECT_EQ(compare_runs({busy(1, 100)}, busy(2, 200)).outcome, Outcome::slower);
}

TEST(Changes, AreWhatIsLeftWithoutTimesPathsAndMeasurements) {
  const auto log = [](const std::string& noise, const std::string& rest) {
    return read_text("[rank0]: 2026-01-0" + noise + " 10:00:0" + noise + " saving to /scratch/job" +
                     noise + "/out\nloaded in " + noise + ".5 seconds, pid " + noise + "\nshard 1" +
                     noise + " read\nshard 2 read\n" + rest + "step 1 loss 2\n");
  };
  const std::vector<Change> changes =
      compare_runs({log("1", "torch 2.4.1\nbatch ...... 8\n")},
                   log("2", "torch 2.5.0\nbatch ...... 4\nusing the fused attention back end\n"))
          .changes;
  ASSERT_EQ(changes.size(), 3);
  EXPECT_EQ(changes[0].baseline + changes[0].candidate, "torch 2.4.1torch 2.5.0");
  EXPECT_EQ(changes[1].candidate, "using the fused attention back end");
  EXPECT_EQ(changes[2].candidate, "batch 4");
}

}  // namespace
}  // namespace ulpgate::runs
