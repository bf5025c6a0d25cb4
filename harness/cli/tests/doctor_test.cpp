#include "harness/cli/tests/test_command.h"

namespace ulpgate::cli {
namespace {

using ::testing::HasSubstr;

class Doctor : public CommandLine {
 protected:
  /// The findings by name, with `variables` set.
  [[nodiscard]] std::map<std::string, Json> findings(const std::string& variables) const {
    const Finished finished = shell("export " + variables + "; ulpgate doctor --json");
    EXPECT_EQ(finished.ending.code, 0) << finished.err;
    const Json report = Json::parse(finished.out);
    std::map<std::string, Json> by_name;
    for (const Json& finding : report["findings"]) {
      by_name[finding["name"]] = finding;
    }
    return by_name;
  }
};

TEST_F(Doctor, ShowsWhatItFound) {
  auto found = findings("ULPGATE_CUDA_RUNTIME=$mock_gpu ULPGATE_SIM_ARCH=sm_89");
  for (const char* name : {"processor", "simulator", "gpu", "compiler", "git"}) {
    EXPECT_EQ(found[name]["found"], true) << found[name];
  }
  EXPECT_THAT(found["gpu"]["detail"].get<std::string>(), HasSubstr("sm_89"));
  EXPECT_THAT(found["compiler"]["detail"].get<std::string>(), HasSubstr("release 1"));
}

TEST_F(Doctor, ACompilerThatOnlyGivesItsVersionIsMissing) {
  write_atomically(folder.path() / "nvcc",
                   "#!/bin/sh\n[ $1 = --version ] && echo release 13.0 && exit\n"
                   "echo unsupported GNU version; exit 1\n");
  std::filesystem::permissions(folder.path() / "nvcc", std::filesystem::perms::owner_all);
  auto found = findings("CUDACXX=$PWD/nvcc");
  EXPECT_EQ(found["compiler"]["found"], false);
  EXPECT_THAT(found["compiler"]["detail"].get<std::string>(), HasSubstr("unsupported GNU"));
  EXPECT_EQ(found["gpu"]["found"], false);
}

TEST_F(Doctor, AProgramThatWasMovedAloneIsABrokenEnvironment) {
  const Finished finished =
      shell("mkdir bin; cp \"$kernels/../../bin/ulpgate\" bin; bin/ulpgate doctor");
  EXPECT_EQ(finished.ending.code, 2);
  EXPECT_THAT(finished.out, HasSubstr("missing  simulator"));
}

}  // namespace
}  // namespace ulpgate::cli
