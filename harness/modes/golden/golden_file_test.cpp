#include "harness/modes/golden/golden_file.h"

#include <gmock/gmock.h>

#include "harness/base/error.h"

namespace ulpgate {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class GoldenFile : public ::testing::Test {
 protected:
  void SetUp() override {
    // 448 and 256 are values that a float type of HDF5's would lose.
    tensor.write(0, std::vector<double>{448, 256, 0, -0.0, not_a_number, -1});
    write_goldens(folder.path(), key, {{"a", {tensor, {{"recipe", "fused"}}}}, {"b", {tensor, {}}}},
                  {});
  }

  void expect_refusal(const std::string& words) {
    EXPECT_THAT([&] { read_goldens(folder.path(), key); },
                ThrowsMessage<Error>(::testing::AllOf(HasSubstr(path.string()), HasSubstr(words))));
  }

  TemporaryFolder folder;
  GoldenKey key{"../k", "e4m3", "sim", "sm_90"};
  Path path = golden_path(folder.path(), key);
  Tensor tensor{Format::e4m3, {2, 3}};
};

TEST_F(GoldenFile, StaysInItsFolderAndAlwaysHasTheSameBytes) {
  EXPECT_EQ(path, folder.path() / "sim-sm_90/___k.e4m3.h5");
  const std::string first = read_text(path);
  write_goldens(folder.path(), key, read_goldens(folder.path(), key), {});
  EXPECT_EQ(read_text(path), first);
}

TEST_F(GoldenFile, AFlippedBitIsAnErrorOrChangesNothing) {
  const std::string clean = read_text(path);
  const Goldens expected = read_goldens(folder.path(), key);
  for (std::size_t place = 0; place < clean.size(); place += 3) {
    std::string damaged = clean;
    damaged[place] = static_cast<char>(damaged[place] ^ (1 << place % 8));
    write_atomically(path, damaged);
    try {
      Goldens read = read_goldens(folder.path(), key);
      for (const auto& [name, golden] : expected) {
        ASSERT_EQ(read[name].attributes, golden.attributes) << place;
        ASSERT_EQ(difference(read[name].tensor, tensor).bits, 0) << place;
      }
    } catch (const Error& error) {
      ASSERT_THAT(error.what(), HasSubstr(path.string()));
    }
  }
}

TEST_F(GoldenFile, ACutANewerOrAForeignOneIsRefused) {
  Hdf5Contents contents = read_hdf5(path);
  write_atomically(path, read_text(path).substr(0, 1500));
  expect_refusal("cut short");
  contents.attributes["device"] = "cuda";
  write_hdf5(path, contents);
  expect_refusal("cannot stand in");
  contents.attributes["format_version"] = "2";
  write_hdf5(path, contents);
  expect_refusal("format version 2");
}

}  // namespace
}  // namespace ulpgate
