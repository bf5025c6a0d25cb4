// Each series is read as what it is, in every format.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>

#include "harness/base/strings.h"
#include "harness/runs/secrets.h"
#include "harness/runs/tests/test_logs.h"

namespace ulpgate::runs {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using Points = std::vector<Point>;

/// `line` may name the step as {0}, and a falling loss as {1}.
std::string lines(const std::string& line, int count = 8) {
  std::string text;
  for (int step = 1; step <= count; ++step) {
    text += fmt::format(fmt::runtime(line), step, 20.5 - step) + "\n";
  }
  return text;
}

TEST(Meanings, FollowTheName) {
  const std::map<Role, std::vector<std::string>> names = {
      {Role::loss, {"xent", "train/nll", "ppl", "Train/Samples/train_loss", "cross_entropy"}},
      {Role::val_loss, {"val_ppl", "eval/loss"}},
      {Role::grad_norm, {"grad_norm", "train/gnorm"}},
      {Role::throughput, {"It/sec", "Tokens/sec", "samples_per_second", "SamplesPerSec", "t/s"}},
      {Role::time, {"s/it", "sec/step", "ms per batch", "step_time", "Mean [ms]"}},
      {Role::clock, {"elapsed", "_runtime", "total time (s)"}},
      {Role::none, {"Train/Samples/lr", "tokens", "train/samples", "eval_runtime", "bandwidth"}}};
  for (const auto& [role, all] : names) {
    for (const std::string& name : all) {
      EXPECT_EQ(meaning_of(name).role, role) << name;
    }
  }
  EXPECT_EQ(read_text(lines("step {0} ppl 99.5 loss {1}")).loss.at(1), 19.5);
}

TEST(Meanings, AClockGivesTheTimesOfSteps) {
  EXPECT_EQ(read_text(lines("step {0} loss {1} elapsed 10{0}.0s", 3)).step_ms.at(3), 1000);
  EXPECT_EQ(read_text(lines("step {0} loss {1} time {0}s")).step_ms.at(3), 1000);
  const std::string creeping = lines("step {0} loss {1} time 10{0} ms");
  EXPECT_THAT(read_text(creeping).unsure_time, HasSubstr("--role"));
  const runs::Run told = read_text(creeping, {"", "", "", {{"time", Role::clock}}});
  EXPECT_EQ(told.step_ms.at(3), 1);
  EXPECT_EQ(told.unsure_time, "");
}

TEST(Meanings, TimesKeepTheirUnits) {
  const Points times = {{1, 950}, {2, 1500}, {3, 63000}, {4, 500}};
  EXPECT_EQ(read_text("step,step_time\n1,950ms\n2,1.5 s\n3,0:01:03\n4,0.5\n").step_ms.points(),
            times);
  EXPECT_EQ(read_text("step 1 dt 950ms\nstep 2 dt 1.5s\nstep 3 dt 1.05min\nstep 4 dt 500ms\n")
                .step_ms.points(),
            times);
}

TEST(Meanings, ValidationRowsAndOtherKeysLeaveTheTrainingLossAlone) {
  for (const std::string& text :
       {"step,split,loss\n" + lines("{0},train,{1}\n{0},val,7"),
        "key,value,step\n" + lines("loss,{1},{0}\nlr,0.1,{0}\nval_loss,7,{0}"),
        lines("[train] step {0} loss {1}\n[val] step {0} loss 7"),
        lines("step {0} loss {1}\nstep {0} loss 7 (eval)"),
        lines(R"({{"step": {0}, "loss": {1}}})"
              "\n"
              R"({{"step": {0}, "mode": "val", "loss": 7}})")}) {
    const runs::Run run = read_text(text);
    EXPECT_EQ(run.loss.at(8), 12.5) << text;
    EXPECT_EQ(run.val_loss.at(8), 7) << text;
  }
}

TEST(Meanings, ARecordMaySpanLinesAndBatchesCountOn) {
  const runs::Run spread =
      read_text(lines("[step={0}/8]\n    train/CrossEntropyLoss={1}\n    "
                      "throughput/tokens_per_second=50\n    eval/CrossEntropyLoss=7"));
  EXPECT_EQ(spread.loss.at(8), 12.5);
  EXPECT_EQ(spread.throughput.at(8), 50);
  const std::string epoch =
      lines("Train: 0 [{0}/8] Loss: {1} Time: 1.5s, 9.5/s") + "Test: [2/2] Loss: 7.5\n";
  const runs::Run epochs = read_text(epoch + epoch);
  EXPECT_EQ(epochs.loss.size(), 16);
  EXPECT_EQ(epochs.val_loss.points(), (Points{{8, 7.5}, {16, 7.5}}));
  EXPECT_EQ(epochs.step_ms.at(16), 1500);
  EXPECT_EQ(read_text(lines("step {0} | loss train: {1}, val: 7")).val_loss.at(8), 7);
}

TEST(Meanings, NoKeyIsDropped) {
  std::string keys;
  for (int key = 0; key < 5000; ++key) {
    keys += fmt::format(R"("a{}": 1, )", key);
  }
  EXPECT_EQ(read_text(lines("{{" + keys + R"("step": {0}, "loss": {1}}})", 2)).loss.size(), 2);
}

TEST(Nans, AreReadHoweverTheyAreWritten) {
  for (const std::string& text :
       {"step,loss,lr\n" + lines("{0},{1},0.1") + "9,,0.1\n",
        lines(R"({{"step": {0}, "loss": {1}}})") + R"({"step": 9, "loss": null})" + "\n",
        "step,rank,loss\n" + lines("{0},0,{1}") + "9,0,nan\n10,0,1\n9,1,1\n",
        lines("step {0} loss {1}") + "step 9 loss nan\nstep 9 loss 1.5\n",
        lines("[rank0]: step {0} loss {1}") + "[rank0]: step 9 loss nan\n" +
            lines("[rank1]: step {0} loss {1}", 9)}) {
    EXPECT_TRUE(std::isnan(read_text(text).loss.at(9).value_or(0))) << text;
  }
  const std::string restarted = lines("step {0} loss nan") + lines("step {0} loss {1}");
  EXPECT_EQ(read_text(restarted).loss.at(8), 12.5);
  EXPECT_EQ(read_text("step,loss,test_loss\n" + lines("{0},{1},") + "9,,3\n").loss.size(), 8);
}

TEST(Nans, InGradientsCountUnlessTheUpdateWasSkipped) {
  EXPECT_EQ(read_text(lines("step {0} loss {1} grad_norm nan")).nan_gradient, 1);
  EXPECT_EQ(read_text("step,loss,grad_norm\n1,3,1\n2,2,nan\n3,1,1\n").nan_gradient, 2);
  EXPECT_EQ(read_text("step,loss,grad_norm,loss_scale\n1,3,1,8\n2,2,nan,4\n3,1,1,4\n").nan_gradient,
            std::nullopt);
  EXPECT_EQ(
      read_text(lines("step: {0} loss: {1} grad_norm: nan memory: 1GiB mfu: 1%")).nan_gradient, 1);
}

TEST(ProgressBars, GiveStepsAndDoNotCrowdOutLines) {
  std::string trainer;
  for (int step = 1; step <= 100; ++step) {
    trainer += step % 50 == 0 ? "{'loss': '2.5', 'epoch': '1'}\n" : "";
    trainer += fmt::format("\r {0}%|# | {0}/100 [00:01<00:09, 4.00it/s]\r", step);
  }
  EXPECT_EQ(read_text(trainer).loss.points(), (Points{{50, 2.5}, {100, 2.5}}));
  const std::string epoch = lines(
      "\rEpoch E: 9%|# | {0}/8 [00:01<00:09, 4.00it/s, train_loss=99]"
      "\rEpoch E: 9%|# | {0}/8 [00:01<00:09, 4.00it/s, train_loss={1}]");
  const runs::Run lightning =
      read_text(replaced(epoch, " E:", " 0:") + "Validation: 9%|# | 1/9 [00:01<00:09, 9.00it/s]\n" +
                replaced(epoch, " E:", " 1:"));
  EXPECT_EQ(lightning.loss.size(), 16);
  EXPECT_EQ(lightning.loss.at(9), 19.5);
  const runs::Run keras = read_text(lines("Epoch {0}/8\n 1/50 [>...] - ETA: 9s - loss: 99\r50/50 "
                                          "[====] - 2s 35ms/step - loss: {1}") +
                                    "9/9 [====] - 0s 9ms/step - loss: 99\n");
  EXPECT_EQ(keras.loss.size(), 8);
  EXPECT_EQ(keras.loss.at(8), 12.5);
  EXPECT_EQ(keras.step_ms.at(8), 35);
}

TEST(Readers, ReadMarkdownTablesAndMlflow) {
  const runs::Run table = read_text(
      "| model | size | test | t/s |\n| --- | --: | --: | --: |\n| m 3B | 1.78 GiB | pp512 | 50.00 "
      "± 0.10 |\n");
  ASSERT_EQ(table.benchmarks.size(), 1);
  EXPECT_EQ(table.benchmarks[0].name, "m 3B, pp512");
  EXPECT_EQ(table.benchmarks[0].seconds, 0.02);
  const TemporaryFolder folder;
  write_atomically(folder.path() / "meta.yaml", "");
  write_atomically(folder.path() / "metrics/train/loss", lines("1700000000000 {1} {0}"));
  write_atomically(folder.path() / "metrics/lr", lines("1700000000000 0.1 {0}"));
  EXPECT_EQ(read_run(folder.path()).loss.at(8), 12.5);
  EXPECT_EQ(read_run(folder.path() / "metrics/train/loss").loss.at(8), 12.5);
}

TEST(Readers, ATrainersStateMayCountTokens) {
  const runs::Run run = read_text(R"({"log_history": [{"loss": 3, "step": 5, "train_runtime": 1},
      {"loss": 2, "step": 10, "train_runtime": 2}, {"train_loss": 9, "step": 10, "train_runtime": 9}]})");
  EXPECT_EQ(run.loss.points(), (Points{{5, 3}, {10, 2}}));
  EXPECT_EQ(run.step_ms.points(), (Points{{10, 200}}));
}

TEST(Secrets, AreRedactedAndTokensOfTextAreNot) {
  for (const std::string text :
       {"HF_TOKEN=hunter22 python train.py", "--api-key hunter22", "'password': 'a hunter22'",
        "https://me:hunter22@example.invalid/m", "Authorization: Bearer hunter22",
        "401 for hf_hunter22hunter22hunter22", "curl -u me:hunter22 x",
        "['go', '--token', 'hunter22']", "| api_key | hunter22 |", "PGPASSWORD=a,hunter22",
        "docker login -u me -p hunter22", "HF_TOKEN_WRITE=hunter22", "x?a=1&sig=hunter22",
        "token=None,password=hunter22", "wandb_api_key ..... hunter22"}) {
    EXPECT_THAT(redacted(text), Not(HasSubstr("hunter22")));
  }
  for (const std::string text :
       {"max_tokens=1000000 tokenizer=llama eos_token=</s>", "HF_TOKEN=$HF_TOKEN",
        "ms per token: 12.5", "hub_token=None", "https://example.invalid:80/a"}) {
    EXPECT_EQ(redacted(text), text);
  }
}

}  // namespace
}  // namespace ulpgate::runs
