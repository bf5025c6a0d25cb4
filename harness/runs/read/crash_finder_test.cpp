#include <gmock/gmock.h>

#include "harness/runs/tests/test_logs.h"

namespace ulpgate::runs {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string traceback(const std::string& prefix, const std::string& exception) {
  std::string text;
  for (const std::string line :
       {"Traceback (most recent call last):", "  File \"train.py\", line 9, in <module>",
        "    main()", "  File \"model.py\", line 4, in forward", "    raise error",
        exception.c_str()}) {
    text += prefix + line + "\n";
  }
  return text;
}

std::string launcher(int code, int rank) {
  return "E0101 api.py:874] failed (exitcode: " + std::to_string(code) +
         ") local_rank: " + std::to_string(rank) + " (pid: 7)\n" +
         traceback("", "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ");
}

Crash crash_in(const std::string& text) {
  return read_text("step 1 loss 2.0\n" + text).crash.value_or(Crash{"none", ""});
}

TEST(Crashes, TheRootCauseIsGivenOnceWithItsRanks) {
  const Crash crash = crash_in(
      traceback("[rank0]: ", "RuntimeError: Connection closed by peer") +
      traceback("[rank3]:[rank3]: ", "torch.OutOfMemoryError: CUDA out of memory on GPU 3") +
      traceback("[rank1]: ", "torch.OutOfMemoryError: CUDA out of memory on GPU 1") +
      launcher(1, 0));
  EXPECT_EQ(crash.type, "torch.OutOfMemoryError");
  EXPECT_EQ(crash.message, "CUDA out of memory on GPU 3");
  EXPECT_EQ(crash.frame, "model.py:4 in forward");
  EXPECT_THAT(crash.ranks, ElementsAre(1, 3));
}

TEST(Crashes, InterleavedRanksKeepTheirOwnFrames) {
  const Crash crash = crash_in(
      "[rank0]: Traceback (most recent call last):\n[rank1]: Traceback (most recent call last):\n"
      "[rank1]:   File \"a.py\", line 1, in f\n[rank0]:   File \"b.py\", line 2, in g\n"
      "[rank1]: my.Problem: loss is nan at step 2\n[rank0]: RuntimeError: Connection reset by "
      "peer\n");
  EXPECT_EQ(crash.type + crash.frame, "my.Problema.py:1 in f");
}

TEST(Crashes, OfEveryKindAreKnown) {
  const std::string peer = traceback("[rank0]: ", "RuntimeError: Connection closed by peer");
  const std::vector<std::pair<std::string, std::string>> cases = {
      {peer + launcher(-11, 1), "SIGSEGV"},
      {peer + launcher(1, 0) + "  rank      : 9 (local_rank: 1)\n  exitcode  : -9 (pid: 8)\n",
       "SIGKILL"},
      {launcher(3, 1), "exit status"},
      {"[rank2]:[E ProcessGroupNCCL.cpp:563] [Rank 2] Watchdog caught collective operation "
       "timeout: WorkNCCL\n" +
           launcher(-6, 2),
       "NCCL timeout"},
      {"terminate called after throwing an instance of 'c10::Error'\n  what():  CUDA error: "
       "illegal access\n" +
           launcher(-6, 0),
       "c10::Error"},
      {"[CUDA ERROR] at file train.cu:7:\nmisaligned address\n", "CUDA error"},
      {"run.sh: line 3:  77 Segmentation fault      (core dumped) python train.py\n", "SIGSEGV"},
      {"run.sh: line 3:  77 Killed                  python train.py\nslurmstepd: error: Detected 1 "
       "oom_kill event in StepId=1\n",
       "out of memory"},
      {traceback("", "KeyError: 'a'") +
           "During handling of the above exception, another exception occurred:\n" +
           traceback("", "ValueError: b"),
       "ValueError"},
      {traceback("", "KeyError: 'a'") +
           "The above exception was the direct cause of the following exception:\n" +
           traceback("", "ValueError: b"),
       "KeyError"},
      {traceback("", "StopIteration"), "StopIteration"},
  };
  for (const auto& [text, type] : cases) {
    EXPECT_EQ(crash_in(text).type, type) << text;
  }
}

TEST(Crashes, ATracebackFollowedByStepsIsNoneUnlessTheLauncherSaysSo) {
  const std::string recovered = traceback("", "OSError: retrying") + "step 2 loss 1.9\n";
  EXPECT_EQ(crash_in(recovered).type, "none");
  EXPECT_EQ(crash_in(recovered + launcher(1, 0)).type, "OSError");
}

TEST(Crashes, AnUncaughtTracebackMayComeBeforeBufferedSteps) {
  EXPECT_EQ(crash_in("Traceback (most recent call last):\n"
                     "  File \"<frozen runpy>\", line 198, in _run_module_as_main\n"
                     "OSError: no room\nstep 2 loss 1.9\n")
                .type,
            "OSError");
}

TEST(Crashes, StopsAndHarmlessWordsAreNone) {
  EXPECT_EQ(crash_in("error_injection_rate ... 0\nValueError: mentioned in passing\n0 processes "
                     "Killed by us\n")
                .type,
            "none");
  for (const std::string& stop :
       {traceback("", "KeyboardInterrupt"),
        "slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2026-01-01 DUE TO TIME LIMIT ***\n" +
            launcher(-15, 0)}) {
    const runs::Run run = read_text("step 1 loss 2.0\n" + stop);
    EXPECT_FALSE(run.crash);
    EXPECT_THAT(run.unfinished,
                ::testing::AnyOf(HasSubstr("interrupted"), HasSubstr("TIME LIMIT")));
  }
}

}  // namespace
}  // namespace ulpgate::runs
