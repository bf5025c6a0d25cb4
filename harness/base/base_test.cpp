#include <gmock/gmock.h>

#include <atomic>
#include <chrono>
#include <csignal>

#include "harness/base/error.h"
#include "harness/base/memory.h"
#include "harness/base/parallel.h"
#include "harness/base/process.h"
#include "harness/base/strings.h"
#include "harness/base/text.h"

namespace ulpgate {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(Memory, TheTightestControlGroupCounts) {
  const TemporaryFolder folder;
  const Path& top = folder.path();
  write_atomically(top / "job/memory.max", "4000\n");
  write_atomically(top / "job/step/memory.max", "max\n");
  write_atomically(top / "memory/memory.limit_in_bytes", "3000\n");
  const auto limit = [&](std::string_view membership) {
    write_atomically(top / "membership", membership);
    return control_group_limit(top / "membership", top);
  };
  EXPECT_EQ(limit("0::/job/step\n"), 4000);
  EXPECT_EQ(limit("5:cpu:/job\n4:memory:/unseen\n"), 3000);
  EXPECT_GT(limit("0::/\n"), 1e300);
}

TEST(Text, SplitsAndTrims) {
  EXPECT_THAT(split(" a , b,,c ", ','), ElementsAre("a", "b", "", "c"));
  EXPECT_THAT(split("", ','), ElementsAre(""));
}

TEST(Text, ReplacesOnceAndChangesTheCaseOfAsciiAlone) {
  EXPECT_EQ(replaced("a-a", "a", "aa"), "aa-aa");
  EXPECT_EQ(upper_case("no_é{z"), "NO_é{Z");
  EXPECT_EQ(lower_case("NO_É[Z"), "no_É[z");
}

TEST(Text, GroupsDigits) {
  EXPECT_EQ(with_commas(-123456), "-123,456");
  EXPECT_EQ(counted(1000, "case"), "1,000 cases");
  EXPECT_EQ(counted(1, "case"), "1 case");
}

TEST(Text, QuotedWordsReachAShellAsText) {
  for (const std::string word : {"plain", "", "a b", "it's", "$(echo no) `echo no` \"*\"\n;"}) {
    EXPECT_EQ(run({"sh", "-c", "printf '[%s]' " + shell_quoted(word)}).out, "[" + word + "]");
  }
}

TEST(Text, NamesCannotLeaveAFolderOrDriveATerminal) {
  EXPECT_EQ(file_name_part("../a b"), "___a_b");
  EXPECT_EQ(printable("a\x1b[2Jb\nPASS \xc2\x9b é"), "a?[2Jb\\nPASS ? é");
  EXPECT_EQ(printable_lines("std::x\n  ::error::y\nz ##[group]"),
            "std::x\n  \\::error::y\nz ##\\[group]");
}

TEST(Files, AWriteThatFailsLeavesNothingBehind) {
  const TemporaryFolder folder;
  write_atomically(folder.path() / "in/the/way/file", "old");
  EXPECT_THAT([&] { write_atomically(folder.path() / "in/the/way", "new"); },
              ThrowsMessage<Error>(HasSubstr("in/the/way")));
  EXPECT_EQ(map_file(folder.path() / "in/the/way/file").size, 3);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path() / "in/the"), {}), 1);
}

TEST(Processes, ReportHowTheyEnded) {
  const Finished finished = run({"sh", "-c", "echo out; echo err >&2; exit 3"});
  EXPECT_EQ(finished.out + finished.err, "out\nerr\n");
  EXPECT_EQ(describe(finished.ending), "exited with status 3");
  EXPECT_EQ(run({"sh", "-c", "kill -TERM $$"}).ending.signal, SIGTERM);
  EXPECT_THAT([] { run({"no-such-program"}); }, ThrowsMessage<Error>(HasSubstr("no-such-program")));
}

TEST(Threads, VisitEachNumberOnceAndPassOnErrors) {
  std::atomic<std::size_t> sum = 0;
  threaded_for(100, 4,
               [&](std::size_t i) { parallel_for(3, [&](std::size_t j) { sum += i * j; }); });
  EXPECT_EQ(sum, 4950 * 3);
  const auto fail_once = [](std::size_t i) {
    if (i == 57) {
      throw Error("57");
    }
  };
  EXPECT_THROW(threaded_for(100, 4, fail_once), Error);
}

}  // namespace
}  // namespace ulpgate
