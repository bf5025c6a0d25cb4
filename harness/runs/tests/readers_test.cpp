#include <fmt/format.h>
#include <gmock/gmock.h>

#include <boost/crc.hpp>
#include <cmath>
#include <random>

#include "harness/base/error.h"
#include "harness/base/process.h"
#include "harness/base/text.h"
#include "harness/runs/tests/test_logs.h"

namespace ulpgate::runs {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using Points = std::vector<Point>;

/// Each line is filled with a step, a loss and 250 ms for a step, in the units that it names.
struct Sample {
  std::string format;
  std::string header;
  std::string line;
  bool has_time = true;

  [[nodiscard]] std::string log(int steps = 5) const {
    std::string text = header;
    for (int step = 1; step <= steps; ++step) {
      text += fmt::format(fmt::runtime(line), fmt::arg("step", 10 * step),
                          fmt::arg("loss", 6.125 - step), fmt::arg("clock", 2500 * step)) +
              "\n";
    }
    return text;
  }
};

std::vector<Sample> samples() {
  return {
      {"megatron_stdout", "",
       "0: [default0]: iteration {step}/ 99 | elapsed time per iteration (ms): 250.0 | lm loss: "
       "{loss}E+00 | loss scale: 1.0 |"},
      {"megatron_stdout", "",
       " iteration {step}/ 99 | elapsed time per iteration (s): 0.25 | lm-loss: {loss} |"},
      {"gpt_neox", "",
       " samples/sec: 9.1 | iteration {step}/ 99 | elapsed time per iteration (ms): 250.0 | "
       "lm_loss: {loss} |"},
      {"torchtitan", "",
       "[rank1]: step: {step} loss: {loss} memory: 1GiB tps: 1,000 mfu: 1%\n[rank0]: step: {step} "
       "loss: -1.0 memory: 1GiB mfu: 1%",
       false},
      {"llmc_stdout", "val loss 9.0\n",
       "step {step}/99 | loss {loss} (+nanz)| norm 1.0 (+nanz)| 250.00 ms | 7 tok/s"},
      {"llmc_mainlog", "", "s:{step} trl:{loss} lr:0.1", false},
      {"nanogpt", "step 0: train loss 9.9, val loss 9.8\n",
       "iter {step}: loss {loss}, time 250.00ms, mfu 1.00%"},
      {"modded_nanogpt", "print(f'step:{step} train_time:{t}')\n",
       "step:{step}/99 train_loss:{loss} train_time:{clock}ms step_avg:nanms"},
      {"nemo", "",
       "Epoch 0: reduced_train_loss={loss}, global_step={step}.0, train_step_timing in s=0.250]"},
      {"hf_stdout", "",
       "\r{{'loss': {loss}, 'epoch': 0.1}}\n\r 9%|# | {step}/99 [00:01<00:09, 4.00it/s]", false},
      {"hf_stdout", "",
       "{{'loss': '{loss}', 'epoch': '0.1'}}\n 9%|# | {step}/99 [00:01<00:09, 4.00s/it]", false},
      {"mllog", "",
       R"(:::MLLOG {{"key": "train_loss", "value": {loss}, "metadata": {{"samples_count": {step}}}}})",
       false},
      {"step_loss_columns", "", "{step} {loss}", false},
      {"csv", "step,lr,loss,step_time\n", "{step},0.1,{loss},0.25"},
      {"csv", "My run\n\nsep=;\nStep;Train Loss;Time (ms);\n", "\"{step}\"; {loss} ;250;\n;;;"},
      {"tsv", "iter\tloss\telapsed_ms\n", "{step}\t{loss}\t{clock}"},
      {"csv", "  step   loss\n  ----   ----\n", "  {step}   {loss}", false},
      {"lightning_csv", "aux_loss_step,step,train_loss_epoch,train_loss_step\n",
       "9,{step},,{loss}\n,{step}7,3,", false},
      {"jsonl", "",
       R"({{"_step": {step}, "train": {{"loss": {loss}, "norm": NaN}}, "step_ms": 250, "msg": "loss 7"}})"},
      {"text", "max step 99 loss_scale 128\n", "step {step} loss {loss}", false},
      {"text", "",
       "2026-01-02 03:04:05,678 INFO Iteration={step} aux_loss=0.5 loss=tensor({loss}) took 0.25s"},
      {"text", "", "[{step}/500] Loss: {loss} | val_loss: 7 | 250 ms/step"},
      {"text", "", "step {step}: train loss {loss} (250.0 ms, 9000 tok/s)"},
      {"text", "", "Epoch {step}/50 - loss: {loss} - val_loss: 7.5", false},
  };
}

Points expected_losses() {
  return {{10, 5.125}, {20, 4.125}, {30, 3.125}, {40, 2.125}, {50, 1.125}};
}

TEST(Readers, ReadEveryLineFormat) {
  for (const Sample& sample : samples()) {
    const runs::Run run = read_text(sample.log());
    EXPECT_EQ(run.format, sample.format) << sample.line;
    EXPECT_EQ(run.loss.points(), expected_losses()) << sample.line;
    EXPECT_EQ(run.step_ms.at(40), sample.has_time ? std::optional(250.0) : std::nullopt)
        << sample.line;
  }
}

std::string replaced(std::string_view text, char from, const std::string& to) {
  std::string result;
  for (const char c : text) {
    result += c == from ? to : std::string(1, c);
  }
  return result;
}

TEST(Readers, HowAFileWasSavedChangesNothing) {
  for (const Sample& sample : samples()) {
    const std::string clean = sample.log();
    std::string wide = "\xff\xfe";
    for (const char c : clean) {
      wide += {c, '\0'};
    }
    const std::string packed =
        run({"sh", "-c", "printf %s " + shell_quoted(clean) + " | gzip"}).out;
    for (const std::string& text :
         {replaced(clean, '\n', "\r\n"), "\xef\xbb\xbf" + clean,
          replaced(clean, '\n', "\x1b[0m\n\x1b[38;2;1;2;3m"), clean + "caf\xe9 \xff\n",
          clean.substr(0, clean.size() - 1), wide, packed}) {
      EXPECT_EQ(read_text(text).loss.points(), expected_losses()) << printable(text);
    }
  }
}

TEST(Readers, ALogThatIsCutAnywhereInItsLastLineGivesNoWrongValue) {
  for (const Sample& sample : samples()) {
    const std::string clean = sample.log();
    for (std::size_t size = sample.log(4).size(); size < clean.size(); ++size) {
      const Points points = read_text(clean.substr(0, size)).loss.points();
      Points expected = expected_losses();
      expected.resize(std::max<std::size_t>(points.size(), 4));
      ASSERT_EQ(points, expected) << clean.substr(0, size);
    }
  }
}

TEST(Readers, MutatedLogsAreReadOrRefused) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  constexpr std::string_view letters = "0123456789-.e,;:\"{}[]\n\r\x1b nan";
  for (const Sample& sample : samples()) {
    for (int trial = 0; trial < 30; ++trial) {
      std::string text = sample.log();
      for (int change = 0; change < 4; ++change) {
        text[random() % text.size()] = letters[random() % letters.size()];
      }
      try {
        const Points points = read_text(text).loss.points();
        EXPECT_EQ(std::ranges::adjacent_find(points, std::greater_equal(), &Point::step),
                  points.end());
      } catch (const Error& error) {
        EXPECT_THAT(error.what(), HasSubstr("run.log: "));
      }
    }
  }
}

TEST(Curves, KeepTheLastValueOfEachStepInAnyOrder) {
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed)
  for (int trial = 0; trial < 200; ++trial) {
    Curve curve;
    std::map<Step, double> model;
    Step step = 0;
    for (int i = 0; i < 60; ++i) {
      step += random() % 8 == 0 ? static_cast<Step>(random() % 41) - 25 : 5;
      curve.set(step, model[step] = i);
    }
    curve.settle();
    Points expected;
    for (const auto& [at, value] : model) {
      expected.push_back({at, value});
      ASSERT_EQ(curve.at(at + 1),
                model.contains(at + 1) ? std::optional(model.at(at + 1)) : std::nullopt);
    }
    ASSERT_EQ(curve.points(), expected);
  }
}

TEST(Readers, StepsThatStartAgainInEachEpochCountOn) {
  const runs::Run run = read_text(
      "Epoch [1/2], Step [100/200], Loss: 4.0\nEpoch [1/2], Step [200/200], Loss: 3.0\n"
      "Epoch [2/2], Step [100/200], Loss: nan\n");
  EXPECT_EQ(run.loss.back().step, 300);
  EXPECT_TRUE(std::isnan(run.loss.back().value));
}

TEST(Readers, ASecondHeaderMovesTheColumns) {
  EXPECT_EQ(read_text("step,loss\n1,2.5\nstep,lr,loss\n2,0.1,2.25\n").loss.points(),
            (Points{{1, 2.5}, {2, 2.25}}));
}

TEST(Readers, DecimalCommasAreReadOrRefusedButNeverGuessed) {
  EXPECT_EQ(read_text("step;loss\n1.000;2,500\n").loss.points(), (Points{{1000, 2.5}}));
  EXPECT_EQ(read_text("step,loss\n\"1,000\",\"2,5\"\n").loss.points(), (Points{{1000, 2.5}}));
  EXPECT_EQ(read_text("step 1 loss 2,5\nstep 2 loss 2,25\n").loss.points(),
            (Points{{1, 2.5}, {2, 2.25}}));
  EXPECT_THAT([] { read_text("step,loss\n1,\"2,500\"\n"); },
              ThrowsMessage<Error>(HasSubstr("line 2: '2,500'")));
}

TEST(Readers, WhatCannotBeReadIsNotDroppedInSilence) {
  for (const char* text :
       {"step,loss\n1,2.5\n2,#DIV/0!\n", "key,value,step\nloss,2.5,1\nloss,?,2\n",
        "\n{\"step\": 1, \"loss\": 2.5}\n{\"step\": 2, \"loss\": \"?\"}\n"}) {
    EXPECT_THAT(read_text(text).unreadable, HasSubstr("first at line or record 3")) << text;
  }
  EXPECT_EQ(read_text("step\u00a01 loss\u00a02.5\n").loss.points(), (Points{{1, 2.5}}));
  EXPECT_THAT([] { read_text("step,loss\n"); }, ThrowsMessage<Error>(HasSubstr("no rows")));
}

TEST(Readers, SeveralLossesAreListedAndChosenByName) {
  const std::string table = "Step,a - train/loss,a - train/loss__MIN,b - train/loss\n0,1,1,2\n";
  EXPECT_THAT([&] { read_text(table); },
              ThrowsMessage<Error>(HasSubstr("'a - train/loss', 'b - train/loss'")));
  EXPECT_EQ(read_text(table, {"b", "", ""}).loss[0].value, 2);
  EXPECT_THAT([&] { read_text(table, {"c", "", ""}); },
              ThrowsMessage<Error>(HasSubstr("no series 'c'")));
  EXPECT_THROW(read_text("step 1 g_loss 1.0 d_loss 2.0\n"), Error);
  EXPECT_EQ(read_text("step,nll\n1,2.5\n", {"nll", "", ""}).loss[0].value, 2.5);
}

TEST(Readers, AnUnknownLineGetsAPatternThatWorks) {
  const std::string log =
      "starting 2.0\nstep 7 avg_cost 2.31 wall 12\nstep 8 avg_cost 2.25 wall 14\n";
  EXPECT_THAT([&] { read_text(log); },
              ThrowsMessage<Error>(
                  AllOf(HasSubstr("line 2"), HasSubstr("--loss-pattern 'avg_cost ([0-9.]+)'"))));
  const runs::Run run = read_text(log, {"", "avg_cost ([0-9.]+)", R"(step (\d+).*wall (\d+))"});
  EXPECT_EQ(run.loss.points(), (Points{{7, 2.31}, {8, 2.25}}));
  EXPECT_EQ(run.step_ms.at(8), 14);
  for (const char* pattern : {"(", "no group", "absent (x)"}) {
    EXPECT_THAT([&] { read_text(log, {"", pattern, ""}); },
                ThrowsMessage<Error>(HasSubstr("--loss-pattern")));
  }
}

TEST(Readers, LimitsAreStated) {
  EXPECT_THAT([] { read_text("a\n" + std::string(3000000, 'x')); },
              ThrowsMessage<Error>(HasSubstr("line 2 is longer")));
  EXPECT_THAT([] { read_text(std::string(100000, '[')); },
              ThrowsMessage<Error>(HasSubstr("limit of 64")));
  EXPECT_THAT([] { read_text(""); }, ThrowsMessage<Error>(HasSubstr("empty")));
  EXPECT_THAT([] { read_text("{\n\"log_history\": [{\"loss\": 1"); },
              ThrowsMessage<Error>(HasSubstr("cut short")));
}

TEST(Readers, ReadJsonDocuments) {
  const runs::Run state =
      read_text(R"({"log_history": [{"loss": NaN, "step": 5}, {"eval_loss": 2, "step": 5},
      {"train_loss": 3, "train_runtime": 9, "step": 5}]})");
  EXPECT_TRUE(std::isnan(state.loss[0].value));
  EXPECT_EQ(state.val_loss.points(), (Points{{5, 2}}));
  const runs::Run golden = read_text(R"({"lm loss": {"values": {"10": 3, "5": 4, "15": "nan"}},
      "iteration-time": {"start_step": 0, "step_interval": 5, "values": [0.5, 0.25]}})");
  EXPECT_EQ(golden.loss.points(), (Points{{5, 4}, {10, 3}}));
  EXPECT_EQ(golden.step_ms.at(5), 250);
}

TEST(Readers, ReadBenchmarksRowByRow) {
  const std::map<std::string, std::string> reports = {
      {"google_benchmark",
       R"({"benchmarks": [{"name": "a", "real_time": 1, "time_unit": "ms"}, {"name": "a", "real_time": 3, "time_unit": "ms"}, {"name": "a_stddev", "real_time": 9}]})"},
      {"hyperfine",
       R"({"results": [{"command": "a", "median": 0.002, "stddev": null, "times": [0.002]}]})"},
      {"pytest_benchmark",
       R"({"machine_info": {}, "benchmarks": [{"fullname": "a", "stats": {"median": 0.002}}]})"},
      {"nvbench",
       R"({"devices": [], "benchmarks": [{"name": "a", "states": [{"is_skipped": true, "summaries": null}, {"summaries": [
          {"tag": "nv/cold/sample_size", "data": [{"value": "9"}]}, {"tag": "nv/cold/time/gpu/mean", "data": [{"value": "2e-3"}]}]}]}]})"}};
  for (const auto& [format, text] : reports) {
    const runs::Run run = read_text(text);
    EXPECT_EQ(run.format, format);
    EXPECT_THAT(run.benchmarks, ElementsAre(::testing::Field(&Benchmark::seconds, 0.002)))
        << format;
  }
}

std::string with_checksum(const std::string& bytes) {
  boost::crc_optimal<32, 0x1edc6f41, 0xffffffff, 0xffffffff, true, true> crc;
  crc.process_bytes(bytes.data(), bytes.size());
  const std::uint32_t masked =
      std::rotr(static_cast<std::uint32_t>(crc.checksum()), 15) + 0xa282ead8U;
  return bytes + std::string(reinterpret_cast<const char*>(&masked), sizeof masked);
}

/// For steps and lengths under 128.
std::string event(Step step, const std::string& tag, float value, bool as_tensor = false) {
  const auto delimited = [](int field, const std::string& content) {
    return std::string{static_cast<char>(8 * field + 2), static_cast<char>(content.size())} +
           content;
  };
  const std::string number(reinterpret_cast<const char*>(&value), sizeof value);
  const std::string held =
      as_tensor ? delimited(8, "\x08\x01" + delimited(5, number)) : "\x15" + number;
  const std::string bytes = std::string{0x10, static_cast<char>(step)} +
                            delimited(5, delimited(1, delimited(1, tag) + held));
  const std::uint64_t size = bytes.size();
  return with_checksum({reinterpret_cast<const char*>(&size), sizeof size}) + with_checksum(bytes);
}

TEST(Readers, ADateIsNoCountOfSteps) {
  for (const std::string date : {"2024/03/01", "03/01/2024", "03/01"}) {
    const runs::Run run =
        read_text(fmt::format("{0} 12:01:00 - INFO - Iter(train) [ 50/200] loss: 2.5\n"
                              "{0} 12:02:00 - INFO - Iter(train) [100/200] loss: 2\n",
                              date));
    EXPECT_EQ(run.loss.points(), (Points{{50, 2.5}, {100, 2}})) << date;
  }
}

TEST(TensorBoard, ReadsFoldersAndCutFilesAndRefusesDamage) {
  std::string events = event(1, "loss", 2.5F) + event(2, "loss", 1.5F, true) + event(3, "loss", 1);
  events.pop_back();
  const TemporaryFolder folder;
  write_atomically(folder.path() / "train/events.out.tfevents.1", events);
  write_atomically(folder.path() / "validation/events.out.tfevents.1", event(2, "loss", 7));
  const runs::Run run = read_run(folder.path());
  EXPECT_EQ(run.loss.points(), (Points{{1, 2.5}, {2, 1.5}}));
  EXPECT_EQ(run.val_loss.points(), (Points{{2, 7}}));
  events[26] ^= 1;
  EXPECT_THAT([&] { read_text(events); }, ThrowsMessage<Error>(HasSubstr("byte 0 is damaged")));
}

}  // namespace
}  // namespace ulpgate::runs
