// Any logged number, read by its name and judged in its direction.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "harness/base/error.h"
#include "harness/runs/compare/comparison.h"
#include "harness/runs/tests/test_logs.h"

namespace ulpgate::runs {
namespace {

using Points = std::vector<Point>;

Run read_for(const std::string& name, const std::string& text) {
  return read_text(text, {name, "", "", {}, false});
}

TEST(AnyNumber, IsReadFromEachKindOfLog) {
  const Points expected = {{10, 1.5}, {20, 2.5}};
  for (const auto& [name, text] : std::vector<std::pair<std::string, std::string>>{
           {"mem", "step,loss,mem\n10,3,1.5\n20,2,2.5\n"},
           {"gpu/mem",
            "{\"step\": 10, \"gpu\": {\"mem\": 1.5}}\n{\"step\": 20, \"gpu\": {\"mem\": 2.5}}\n"},
           {"mem",
            "mem = 80\nstep 10 loss 3 | mem (GB): 1.5 | max_mem 7\r\nstep 20 loss 2 | mem (GB): "
            "2.5\r\n"},
           {"memory",
            "step: 10  loss: 3.0  memory: 1.50GiB(2%)  tps: 9  mfu: 1%\nstep: 20  loss: 2.0  "
            "memory: 2560MiB(3%)  tps: 9  mfu: 1%\n"},
           {"mem", "[rank0] step 10 mem 1.5\n[rank1] step 10 mem 1.25\n[rank1] step 20 mem 2.5\n"},
           {"acc", "{'step': 10, 'acc': 1.5}\n{'step': 20, 'acc': tensor(2.5)}\n"},
           {"acc", "epoch 1 step 10 acc=1.5\nepoch 2 step 10 acc=2.5\n"},
           {"tok/s", "step 10 | 1.5 tok/s 0.4 mfu\nstep 20 | 2.5 tok/s 0.4 mfu\n"},
           {"tok/s", "step 10 loss 3.0 tok/s 1.5\nstep 20 loss 2.0 tok/s 2.5\n"},
           {"val acc", "step 10 train acc 9 val acc 1.5\nstep 20 train acc 9 val acc 2.5\n"}}) {
    EXPECT_EQ(read_for(name, text).metric.points(), expected) << text;
  }
}

TEST(AnyNumber, ANameThatIsMissingOrAmbiguousIsRefused) {
  EXPECT_THROW(read_for("acc", "step 1 loss 2.5 accuracy 0.5\nstep 2 loss 2.4 accuracy 0.6\n"),
               Error);
  EXPECT_THROW(read_for("acc", "step 1 train acc 0.5\nstep 1 val acc 0.4\n"), Error);
  EXPECT_THROW(read_for("acc", "step 1 train acc 0.5 val acc 0.4\n"), Error);
  EXPECT_THROW(read_for("tok/s", "decode: 120 tok/s\nprefill: 9000 tok/s\n"), Error);
  EXPECT_THROW(read_for("acc", "task arc acc 0.8\ntask mmlu acc 0.5\n"), Error);
}

Outcome outcome_for(const Goal& goal, const std::vector<std::string>& texts) {
  std::vector<Run> all;
  std::ranges::transform(texts, std::back_inserter(all),
                         [&](auto& text) { return read_for(goal.name, text); });
  return compare_runs({all.begin(), all.end() - 1}, all.back(), {.goal = goal}).outcome;
}

TEST(AnyNumber, UnitsAndDurationsAreReadWhole) {
  for (const auto& [name, before, after] : std::vector<std::array<std::string, 3>>{
           {"memory", "memory: 900 MiB", "memory: 1.5 GiB"},
           {"memory", "memory: 900 bytes", "memory: 1.5kB"},
           {"latency", "latency: 950ms", "latency: 1.2s"},
           {"latency", "latency 900 us", "latency 1.5 ms"},
           {"train_runtime", "train_runtime = 0:20:05.10", "train_runtime = 0:41:10.50"},
           {"real", "real\t0m59.0s", "real\t1m20.0s"},
           {"tok/s", "900k tok/s", "1.2M tok/s"},
           {"error", R"(:::MLLOG {"key": "error", "value": 0.5})",
            R"(:::MLLOG {"key": "error", "value": 0.9})"}}) {
    EXPECT_EQ(outcome_for({name, false}, {before + "\n", after + "\n"}), Outcome::worse) << after;
  }
}

TEST(AnyNumber, StallsThatComeAgainCount) {
  std::array<std::string, 2> logs;
  for (int step = 1; step <= 60; ++step) {
    logs[0] += fmt::format("step {} latency 10 ms\n", step);
    logs[1] += fmt::format("step {} latency {} ms\n", step, step % 12 == 0 ? 500 : 10);
  }
  EXPECT_EQ(outcome_for({"latency", false}, {logs[0], logs[1]}), Outcome::worse);
}

TEST(AnyNumber, MemoryGoesByItsPeak) {
  const auto log = [](double peak) {
    return fmt::format("step 1 mem 5\nstep 2 mem {}\nstep 3 mem 5\n", peak);
  };
  EXPECT_EQ(outcome_for({"mem", false}, {log(8), log(8.1)}), Outcome::worse);
  EXPECT_EQ(outcome_for({"mem", false}, {log(8), log(8.01)}), Outcome::same);
  EXPECT_EQ(outcome_for({"mem", false}, {log(8), log(7)}), Outcome::same);
  EXPECT_EQ(outcome_for({"mem", false}, {log(8), "step 1 mem 5\nstep 2 mem 5\n"}),
            Outcome::inconclusive);
}

TEST(AnyNumber, AScoreIsWeighedAgainstTheBaselinesSpread) {
  const Goal goal{"acc", true};
  EXPECT_EQ(outcome_for(goal, {"acc 0.90\n", "acc 0.80\n"}), Outcome::worse);
  EXPECT_EQ(outcome_for(goal, {"acc 0.90\n", "acc 0.95\n"}), Outcome::same);
  EXPECT_EQ(outcome_for(goal, {"acc 0.90\n", "acc nan\n"}), Outcome::worse);
  EXPECT_EQ(outcome_for(goal, {"acc 0.90\n", "acc 0.887\n"}), Outcome::inconclusive);
  EXPECT_EQ(outcome_for(goal, {"acc 0.900\n", "acc 0.901\n", "acc 0.899\n", "acc 0.887\n"}),
            Outcome::worse);
}

}  // namespace
}  // namespace ulpgate::runs
