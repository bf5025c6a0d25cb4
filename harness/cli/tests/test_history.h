// For tests: real git repositories to bisect.
#pragma once

#include "harness/base/text.h"
#include "harness/cli/tests/test_command.h"

namespace ulpgate::cli {

class History : public CommandLine {
 protected:
  /// Runs shell lines that must succeed, and returns what they print. `repository NAME` makes one
  /// and goes into it, and `commit N` commits all, with N in the file `n`, under the tag cN.
  std::string sh(const std::string& lines) {
    const Finished finished = shell(R"(set -e
      repository() { git init -q -b main "$1"; cd "$1"; }
      commit() { echo "$1" >n; git add -A; git commit -qm "${2:-Change $1}"; git tag "c$1"; }
      )" + lines);
    EXPECT_EQ(finished.ending.code, 0) << lines << "\n" << finished.err;
    return stripped(finished.out);
  }

  /// The repository `r`, with the commits c0 to c`last` in a line.
  void make_line(int last) {
    sh("repository r; for n in $(seq 0 " + std::to_string(last) + "); do commit $n; done");
  }

  std::string id(const std::string& revision) { return sh("git -C r rev-parse " + revision); }

  /// The one culprit of a search that must find it.
  Json culprit(const std::string& arguments) {
    const Json found = report("bisect " + arguments, 0);
    EXPECT_EQ(found.value("culprits", Json()).size(), 1) << found.dump(1);
    return found.at("culprits").at(0);
  }
};

}  // namespace ulpgate::cli
