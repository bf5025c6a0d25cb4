// `runs read` and `runs compare`, end to end.
#include <fmt/format.h>

#include "harness/cli/tests/test_command.h"

namespace ulpgate::cli {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

class Runs : public CommandLine {
 protected:
  void save(const std::string& name, double offset, double step_ms,
            const std::string& more = "") const {
    std::string text;
    for (int step = 1; step <= 40; ++step) {
      text += fmt::format("step {} loss {:.4f} time {} ms\n", step,
                          9.0 / step + 2 + (step > 20 ? offset : 0), step_ms);
    }
    write_atomically(folder.path() / name, text + more);
  }
};

TEST_F(Runs, ReadGivesTheContractsKeys) {
  write_atomically(folder.path() / "a.log", "step 1 loss 2.5 val loss 3\nstep 2 loss nan\n");
  const Json run = report("runs read a.log", 0);
  EXPECT_EQ(run["format"], "text");
  EXPECT_EQ(run["loss"].dump(), R"([[1,2.5],[2,"nan"]])");
  EXPECT_EQ(run["val_loss"].dump(), "[[1,3]]");
  EXPECT_EQ(run["step_ms"], Json::array());
  EXPECT_TRUE(run.at("crash").is_null());
  EXPECT_THAT(shell("gzip <a.log | ulpgate runs read /dev/stdin").out, HasSubstr("2 points"));
}

TEST_F(Runs, TheFirstVerdictThatAppliesSetsTheExitStatus) {
  save("a.log", 0, 100);
  const std::string compare = "runs compare --baseline a.log --candidate b.log";
  save("b.log", 0, 100);
  EXPECT_EQ(report(compare, 0)["verdict"], "same");
  save("b.log", 0, 110);
  EXPECT_EQ(report(compare, 1)["verdict"], "slower");
  EXPECT_EQ(report(compare + " --min-slowdown 15%", 0)["time"]["verdict"], "same");
  save("b.log", 0.5, 110);
  const Json both = report(compare, 1);
  EXPECT_EQ(both["verdict"], "diverged");
  EXPECT_EQ(both["loss"]["first_step"], 21);
  EXPECT_NEAR(both["time"]["ratio"].get<double>(), 1.1, 1e-9);
  save("b.log", 0.5, 110, "Segmentation fault (core dumped)\n");
  EXPECT_EQ(report(compare, 1)["verdict"], "crashed");
  write_atomically(folder.path() / "b.log", "step 99 loss 1.0\n");
  EXPECT_EQ(report(compare, 3)["verdict"], "inconclusive");
}

TEST_F(Runs, ReportsShowTheCurvesAndKeepALogsTextAsText) {
  save("a.log", 0, 100);
  save("<b>.log", 0.5, 100, "using <script>alert(1)</script>\n");
  const std::string text =
      shell("ulpgate runs compare --baseline a.log --candidate '<b>.log' --html p.html").out;
  EXPECT_THAT(text, StartsWith("DIVERGED"));
  for (const char* part : {"7% from day to day", "+ using <script>", "x xx x", "o oo o"}) {
    EXPECT_THAT(text, HasSubstr(part));
  }
  const std::string page = shell("cat p.html").out;
  for (const char* part : {"<polygon", "Step time", "&#60;script&#62;"}) {
    EXPECT_THAT(page, HasSubstr(part));
  }
  for (const char* part : {"<script", "<b>", "http"}) {
    EXPECT_THAT(page, Not(HasSubstr(part)));
  }
}

TEST_F(Runs, BadUsageIsRefused) {
  save("a.log", 0, 100);
  expect_refusal("runs read missing.log", {"missing.log", "No such file"});
  expect_refusal("runs compare --baseline a.log", {"--candidate"});
  expect_refusal("runs compare --baseline a.log --candidate a.log --min-slowdown 2",
                 {"such as 2%"});
}

}  // namespace
}  // namespace ulpgate::cli
