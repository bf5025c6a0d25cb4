#include "harness/cli/tests/test_command.h"

#include "harness/base/text.h"

namespace ulpgate::cli {

Tensor filled(const Shape& shape, double value, Format format) {
  Tensor tensor(format, shape);
  tensor.write(0, std::vector<double>(static_cast<std::size_t>(tensor.size()), value));
  return tensor;
}

Finished CommandLine::shell(const std::string& line) const {
  const Path build = installation_root();
  return run({"env", "PATH=" + (build / "bin:").string() + environment("PATH").value_or(""),
              "CUDA_VISIBLE_DEVICES=", "ULPGATE_CACHE=" + (folder.path() / "cache").string(),
              "GIT_CONFIG_NOSYSTEM=1",
              "GIT_CONFIG_GLOBAL=" + (folder.path() / "gitconfig").string(), "GIT_AUTHOR_NAME=Test",
              "GIT_COMMITTER_NAME=Test", "EMAIL=test@example.invalid",
              "kernels=" + (build / "tests/kernels").string(),
              "mock_gpu=" + (build / "tests/mock_gpu" / ULPGATE_CUDART_NAME).string(),
              std::string("source=") + ULPGATE_SOURCE_DIR, "sh", "-c",
              "cd " + shell_quoted(folder.path().string()) + " || exit\n" + line});
}

Json CommandLine::report(const std::string& arguments, int status) const {
  const Finished finished = shell("ulpgate " + arguments + " --json");
  EXPECT_EQ(finished.ending.code, status) << arguments << "\n" << finished.err;
  Json object = Json::parse(finished.out);
  EXPECT_EQ(object["schema"], 1);
  return object;
}

void CommandLine::expect_refusal(const std::string& arguments,
                                 const std::vector<std::string>& words) const {
  const Finished finished = shell("ulpgate " + arguments + " --json");
  EXPECT_EQ(finished.ending.code, 2) << arguments;
  // A bisection may have to run an end before it can refuse it. Nothing else may have started.
  const std::string progress =
      arguments.starts_with("bisect ")
          ? "((run [0-9]|  [^ ]|The ends differ|[0-9a-f]+ brings in)[^\n]*\n)*"
          : "";
  EXPECT_THAT(finished.err, ::testing::ContainsRegex("^" + progress + "error: ")) << arguments;
  const Json object = Json::parse(finished.out);
  EXPECT_EQ(object.at("verdict"), "error");
  for (const std::string& word : words) {
    EXPECT_THAT(object.value("message", ""), ::testing::HasSubstr(word)) << arguments;
  }
}

}  // namespace ulpgate::cli
