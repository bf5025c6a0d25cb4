#include "harness/tensor/formats/safetensors.h"

#include <gmock/gmock.h>

#include "harness/base/error.h"
#include "reference/numbers/random.h"

namespace ulpgate {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

std::string with_length(const std::string& header) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header;
}

class Safetensors : public ::testing::Test {
 protected:
  TensorFile read(const std::string& contents) {
    write_atomically(path, contents);
    return read_safetensors(path);
  }

  TemporaryFolder folder;
  Path path = folder.path() / "dump.safetensors";
};

TEST_F(Safetensors, ReadsUnalignedDataBesideOtherDtypes) {
  const TensorFile file =
      read(with_length(R"({"ids":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},)"
                       R"("x":{"dtype":"BF16","shape":[1,2],"data_offsets":[1,5]},)"
                       R"("__metadata__":{"op":"rms_norm","eps":1e-05}})") +
           "\x07\x80\x3f\x40\xc0");
  EXPECT_THAT(file.at("x").slice(0, 1).row(0), ElementsAre(1, -3));
  EXPECT_EQ(file.metadata.at("eps"), "1e-05");
  EXPECT_THAT([&] { std::ignore = file.at("ids"); },
              ThrowsMessage<Error>(HasSubstr("'ids' is uint8")));
  EXPECT_THAT([&] { std::ignore = file.at("y"); },
              ThrowsMessage<Error>(HasSubstr("it holds ids, x")));
}

TEST_F(Safetensors, EveryFormatSurvivesAWrite) {
  Tensors tensors;
  for (const Format format : all_formats) {
    Tensor& tensor = tensors[std::string(name_of(format))] = Tensor(format, {1, 3});
    tensor.write(0, std::array{0.5, -3.0, 0.0});
  }
  write_safetensors(path, tensors, {{"note", "\"quoted\""}});
  const TensorFile file = read_safetensors(path);
  EXPECT_EQ(file.metadata.at("note"), "\"quoted\"");
  for (const auto& [name, tensor] : tensors) {
    EXPECT_EQ(file.at(name).format(), tensor.format());
    EXPECT_THAT(file.at(name).slice(0, 1).row(0), ElementsAre(0.5, -3, 0));
  }
}

TEST_F(Safetensors, DamageIsNamed) {
  const auto tensor = [](const std::string& shape, const std::string& offsets) {
    return with_length(R"({"x":{"dtype":"F32","shape":)" + shape + R"(,"data_offsets":)" + offsets +
                       "}}") +
           "12345678";
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "not a safetensors file"},
      {with_length("{\"a\":1}").substr(0, 12), "cut short"},
      {with_length("{nonsense"), "not a JSON object"},
      {with_length("{\"a\":" + std::string(100000, '[')), "nested too deeply"},
      {with_length(R"({"x":{},"x":{}})"), "'x' twice"},
      {with_length(R"({"x":3})"), "'x' has no valid"},
      {tensor("[4]", "[0,16]"), "'x' ends at byte 16"},
      {tensor("[3]", "[0,8]"), "'x' has 8 bytes"},
      {tensor("[-2]", "[0,8]"), "\"shape\""},
      {tensor("[2]", "[8,0]"), "data offsets"},
      {tensor("[4611686018427387906,4]", "[0,8]"), "'x' has 8 bytes"},
  };
  for (const auto& [contents, cause] : cases) {
    write_atomically(path, contents);
    EXPECT_THAT([&] { read_safetensors(path); },
                ThrowsMessage<Error>(AllOf(HasSubstr("dump.safetensors"), HasSubstr(cause))));
  }
}

TEST_F(Safetensors, AMutatedFileIsRefusedOrStaysWithinItself) {
  const std::string clean =
      with_length(
          R"({"x":{"dtype":"F16","shape":[2,3],"data_offsets":[0,12]},"__metadata__":{"a":"1"}})") +
      "abcdefghijkl";
  constexpr std::string_view letters = "0123456789[]{},:\"-.e \xff";
  int refused = 0;
  for (std::uint64_t trial = 0; trial < 500; ++trial) {
    std::string mutated = clean;
    mutated[random_bits(trial, 0) % mutated.size()] =
        letters[random_bits(trial, 1) % letters.size()];
    try {
      for (const auto& [name, tensor] : read(mutated).tensors) {
        EXPECT_LE(static_cast<std::size_t>(tensor.size()) * tensor.dtype.bytes, 12);
      }
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 250);
}

TEST(Tensors, DifferenceCountsElementsAndBits) {
  Tensor a(Format::bf16, {3});
  Tensor b(Format::bf16, {3});
  a.write(0, std::array{1.0, 0.0, 1.75});
  b.write(0, std::array{1.0, -0.0, 1.0});
  EXPECT_EQ(difference(a, b).elements, 2);
  EXPECT_EQ(difference(a, b).bits, 3);
}

}  // namespace
}  // namespace ulpgate
