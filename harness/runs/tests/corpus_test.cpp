// Real logs, which other people published. They are not in the repository.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iostream>

#include "harness/base/process.h"
#include "harness/base/text.h"
#include "harness/runs/compare/comparison.h"
#include "harness/runs/read/scan.h"
#include "harness/runs/statistics.h"

namespace ulpgate::runs {
namespace {

using Row = std::map<std::string, std::string>;

class Corpus : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!environment("ULPGATE_CORPUS")) {
      GTEST_SKIP() << "set ULPGATE_CORPUS to the folder that holds runs/logs";
    }
  }

  [[nodiscard]] std::vector<Row> table(const std::string& name) const {
    std::ifstream file(folder / name);
    std::string line;
    std::getline(file, line);
    const std::vector<std::string> header = split(line, '\t');
    std::vector<Row> rows;
    while (std::getline(file, line)) {
      Row& row = rows.emplace_back();
      for (const std::string& cell : split(line, '\t')) {
        row.emplace(header.at(row.size()), cell);
      }
    }
    return rows;
  }

  [[nodiscard]] Comparison compare(const std::vector<std::string>& baselines,
                                   const std::string& candidate,
                                   const CompareOptions& options = {}) const {
    std::vector<runs::Run> runs;
    runs.reserve(baselines.size());
    for (const std::string& name : baselines) {
      runs.push_back(read_run(folder / name));
    }
    return compare_runs(runs, read_run(folder / candidate), options);
  }

  Path folder = Path(environment("ULPGATE_CORPUS").value_or("")) / "runs/logs";
};

void expect_point(const Point& point, const std::string& step, const std::string& loss) {
  EXPECT_EQ(point.step, std::stol(step));
  if (loss == "nan") {
    EXPECT_TRUE(std::isnan(point.value));
  } else {
    EXPECT_NEAR(point.value, std::stod(loss), 1e-6 * std::stod(loss));
  }
}

TEST_F(Corpus, EveryLogReadsAsExpected) {
  std::size_t read = 0;
  for (Row& row : table("expected.tsv")) {
    SCOPED_TRACE(row["file"]);
    if (row["format"] == "series") {
      continue;  // one benchmark's history, and no run
    }
    const std::string series =
        row["format"] == "wandb_csv" ? row["notes"].substr(sizeof "column:") : "";
    const runs::Run run = read_run(folder / row["file"], {series, "", ""});
    ++read;
    EXPECT_TRUE(run.format == row["format"] || run.crash) << run.format;
    ASSERT_EQ(run.loss.size(), std::stoul(row["n_points"]));
    if (!run.loss.empty()) {
      expect_point(run.loss[0], row["first_step"], row["first_loss"]);
      expect_point(run.loss.back(), row["last_step"], row["last_loss"]);
    }
    Values times;
    std::ranges::transform(run.step_ms.points(), std::back_inserter(times), &Point::value);
    EXPECT_NEAR(median(times), std::stod("0" + row["median_step_ms"]), 0.001);
    EXPECT_EQ(run.crash.has_value(),
              contains(row["file"], "died") || contains(row["file"], "ansi_ranks"));
  }
  EXPECT_EQ(read, 77);
}

TEST_F(Corpus, PairsAreJudgedAsLabelled) {
  int same_pairs = 0;
  int undecided = 0;
  for (Row& row : table("pairs.tsv")) {
    SCOPED_TRACE(row["file_a"] + " " + row["file_b"]);
    const bool needs_exact = contains(row["why"], "only an exact mode");
    const Comparison result =
        compare({row["file_a"]}, row["file_b"], {needs_exact ? std::optional(0.0) : std::nullopt});
    const LossOutcome loss = row["aspect"] == "time" ? LossOutcome::same : result.loss.outcome;
    const TimeOutcome time = row["aspect"] == "loss" ? TimeOutcome::same : result.time.outcome;
    if (row["confidence"] != "certain") {
      continue;
    }
    if (row["truth"] == "diverged") {
      const Band band = result.loss.band.value_or(Band{{}, 1, 1});
      const bool within_seed_noise =
          result.loss.noise >= Noise::seed && std::abs(band.gap) < 0.01 * band.level;
      EXPECT_TRUE(loss == LossOutcome::diverged ||
                  (within_seed_noise && loss == LossOutcome::inconclusive));
      continue;
    }
    EXPECT_NE(loss, LossOutcome::diverged);
    EXPECT_EQ(time == TimeOutcome::slower, row["truth"] == "slower");
    if (row["truth"] == "same") {
      ++same_pairs;
      undecided += loss != LossOutcome::same || time > TimeOutcome::same ? 1 : 0;
    }
  }
  std::cout << undecided << " of " << same_pairs << " equal pairs are inconclusive\n";
  EXPECT_GT(same_pairs, 0);
  EXPECT_LE(4 * undecided, same_pairs);
}

TEST_F(Corpus, ThreeBaselinesShowAGapOfAFifthOfAPercent) {
  const std::string stem = "modded_nanogpt/mudd_";
  EXPECT_EQ(
      compare({stem + "a_run1.txt", stem + "a_run2.txt", stem + "a_run3.txt"}, stem + "b_run1.txt")
          .outcome,
      Outcome::diverged);
}

TEST_F(Corpus, RepeatedRunsSeldomDivergeFromAnySetOfTheOthers) {
  std::vector<runs::Run> repeats;
  for (int number = 1; number <= 8; ++number) {
    repeats.push_back(
        read_run(folder / ("modded_nanogpt/valueembed_run" + std::to_string(number) + ".txt")));
  }
  int comparisons = 0;
  int false_alarms = 0;
  for (unsigned chosen = 1; chosen < 256; ++chosen) {
    std::vector<runs::Run> baselines;
    std::vector<runs::Run> others;
    for (unsigned i = 0; i < 8; ++i) {
      ((chosen >> i & 1U) != 0 ? baselines : others).push_back(repeats[i]);
    }
    for (const runs::Run& candidate : others) {
      ++comparisons;
      false_alarms += judge_loss(baselines, candidate, {}).outcome == LossOutcome::diverged ? 1 : 0;
    }
  }
  // One of the eight was chosen as the worst of 38 repeats.
  std::cout << false_alarms << " false alarms in " << comparisons << " comparisons\n";
  EXPECT_LE(false_alarms, comparisons / 200);
}

}  // namespace
}  // namespace ulpgate::runs
