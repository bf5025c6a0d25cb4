// `compare`, end to end.
#include "harness/cli/tests/test_command.h"
#include "harness/tensor/formats/safetensors.h"

namespace ulpgate::cli {
namespace {

using ::testing::HasSubstr;

class CompareFiles : public CommandLine {
 protected:
  void save(const std::string& name, const Tensors& tensors) const {
    write_safetensors(folder.path() / name, tensors, {});
  }
};

TEST_F(CompareFiles, IsExactUnlessUlpsAreGiven) {
  save("a",
       {{"x", filled({2, 3}, 1)}, {"none", filled({0, 3}, 1)}, {"one", filled({}, not_a_number)}});
  save("b", {{"x", filled({2, 3}, 0x1.04p0)},
             {"none", filled({0, 3}, 1)},
             {"one", filled({}, not_a_number)}});
  EXPECT_EQ(report("compare a a", 0)["tensors"].size(), 3);
  const Json row = report("compare a b", 1)["tensors"][2];
  EXPECT_EQ(row["name"], "x");
  EXPECT_EQ(row["elements"], 6);
  EXPECT_EQ(row["mismatches"], 6);
  EXPECT_EQ(row["max_ulp"], 2);
  EXPECT_EQ(report("compare a b --ulp 1", 1)["verdict"], "fail");
  EXPECT_EQ(report("compare a b --ulp 2", 0)["tensors"][2]["mismatches"], 0);
}

TEST_F(CompareFiles, OtherDtypesAndLoneTensorsFail) {
  save("a", {{"x", filled({4}, 1, Format::fp32)}});
  save("b", {{"x", filled({4}, 1)}});
  save("c", {{"x", filled({4}, 1)}, {"extra", filled({0}, 1)}});
  EXPECT_THAT(report("compare a b", 1)["tensors"][0]["message"], HasSubstr("fp32 is expected"));
  EXPECT_EQ(report("compare a b --exact", 1)["verdict"], "fail");
  EXPECT_EQ(report("compare a b --ulp 0", 0)["verdict"], "pass");
  EXPECT_EQ(report("compare b c", 1)["first_difference"], "extra");
  EXPECT_EQ(report("compare c b --ulp 9", 1)["first_difference"], "extra");
}

TEST_F(CompareFiles, FoldersShowTheFirstDifferenceInNaturalOrder) {
  for (const int layer : {1, 2, 10}) {
    const std::string name = "/step0/layer" + std::to_string(layer) + ".safetensors";
    save("a" + name, {{"h", filled({4}, 1)}});
    save("b" + name, {{"h", filled({4}, layer)}});
  }
  write_atomically(folder.path() / "a/notes.txt", "text");
  write_atomically(folder.path() / "a/._layer1.safetensors", "a Mac's litter");
  const Json result = report("compare a b", 1);
  EXPECT_EQ(result["first_difference"], "step0/layer2:h");
  EXPECT_THAT(result["notes"][0], HasSubstr("notes.txt"));
  EXPECT_THAT(shell("ulpgate compare a b").out, HasSubstr("first that differs is step0/layer2:h"));
  ASSERT_EQ(shell("cp -r a c && rm c/step0/layer10.*").ending.code, 0);
  EXPECT_EQ(report("compare a c", 1)["first_difference"], "step0/layer10:h");
}

TEST_F(CompareFiles, SaysWhichSidesAreRightAndWhereTheyRound) {
  Tensor x(Format::bf16, {8, 256});
  Tensor fused(Format::bf16, {8, 256});
  Tensor llama(Format::bf16, {8, 256});
  const double weight = round_to(Format::bf16, 1.3);
  for (Index row = 0; row < 8; ++row) {
    std::vector<double> values;
    double squares = 0;
    for (Index col = 0; col < 256; ++col) {
      values.push_back(round_to(Format::bf16, std::sin(static_cast<double>(256 * row + col))));
      squares += values.back() * values.back();
    }
    x.write(256 * row, values);
    for (Index col = 0; col < 256; ++col) {
      const double normalised =
          values[static_cast<std::size_t>(col)] / std::sqrt(squares / 256 + 1e-6);
      fused.write(256 * row + col, std::array{normalised * weight});
      llama.write(256 * row + col, std::array{round_to(Format::bf16, normalised) * weight});
    }
  }
  save("a", {{"x", x}, {"weight", filled({256}, weight)}, {"out", fused}});
  save("b", {{"x", x}, {"weight", filled({256}, weight)}, {"out", llama}});
  const std::string text = shell("ulpgate compare a b").out;
  EXPECT_THAT(text, HasSubstr("both are right"));
  EXPECT_THAT(text, HasSubstr("llama, which also rounds at normalised"));
  save("c", {{"y", fused}});
  save("d", {{"y", x}});
  EXPECT_FALSE(report("compare c d", 1)["tensors"][0].contains("judged"));
  const Json judged = report("compare c d --inputs a", 1)["tensors"][0]["judged"];
  EXPECT_EQ(judged["both_right"], false);
  EXPECT_EQ(judged["expected"]["recipe"], "fused");
  EXPECT_EQ(judged["actual"]["verdict"], "fail");
}

TEST_F(CompareFiles, BadInputNamesTheTensor) {
  save("a", {{"x", filled({2, 3}, 1)}});
  save("b", {{"x", filled({3, 2}, 1)}});
  save("none", {});
  ASSERT_EQ(shell("head -c -2 a >cut; mkdir empty").ending.code, 0);
  expect_refusal("compare a b", {"b: tensor 'x' has shape [3, 2]", "[2, 3]"});
  expect_refusal("compare a cut", {"cut", "'x'", "cut short"});
  expect_refusal("compare none none", {"no tensor"});
  expect_refusal("compare empty empty", {"empty: it holds no"});
  expect_refusal("compare empty a", {"a is not a folder"});
  expect_refusal("compare a missing", {"missing", "No such file"});
  expect_refusal("compare a", {"two files"});
}

}  // namespace
}  // namespace ulpgate::cli
