#include "harness/bisect/space/settings.h"

#include <gmock/gmock.h>

#include "harness/base/error.h"

namespace ulpgate::bisect {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

ConfigPair pair_of(const std::string& good, const std::string& bad) {
  const TemporaryFolder folder;
  write_atomically(folder.path() / "good", good);
  write_atomically(folder.path() / "bad", bad);
  return {folder.path() / "good", folder.path() / "bad"};
}

TEST(Settings, YamlKeepsEachValueAsItWasWritten) {
  const ConfigPair configs = pair_of(
      "base: &b {lr: 1.0e-5, name: 'no'}\nmodel:\n  <<: *b\n  act: gelu\n  out: ${a}/b\nold: 1\n",
      "base: {lr: 1.0e-5, name: 'no'}\r\nmodel: {lr: 1.0e-5, name: 'no', act: [a, b], out: "
      "x}\r\nnew: {a: 1}\r\n");
  ASSERT_EQ(configs.differences().size(), 4);
  EXPECT_EQ(configs.differences()[0].name, "model.act");
  EXPECT_EQ(configs.differences()[2].bad, std::nullopt);
  EXPECT_EQ(
      configs.mixed({0, 2, 3}),
      "base:\n  lr: 1.0e-5\n  name: \"no\"\nmodel:\n  lr: 1.0e-5\n  name: \"no\"\n  act: [a, b]\n"
      "  out: ${a}/b\nnew:\n  a: 1\n");
}

TEST(Settings, JsonStaysJson) {
  const ConfigPair configs = pair_of(
      "\xef\xbb\xbf{\n\t\"a\": null,\n\t\"b\": \"1\", \"c\": {}, \"d\": \"\\ud83d\\ude00\\n\"}",
      R"({"a": 1e-5, "b": 1, "c": {}, "d": "\ud83d\ude00\n"})");
  EXPECT_EQ(configs.differences().size(), 2);
  EXPECT_EQ(configs.mixed({0}),
            "{\"a\": 1e-5, \"b\": \"1\", \"c\": {}, \"d\": \"\xf0\x9f\x98\x80\\n\"}\n");
}

TEST(Settings, AMixtureIsKnownAgainAndSecretsAreNotShown) {
  const ConfigPair configs =
      pair_of("a: 1\nb: {c: 2, api_key: first-one}\n", "a: 3\nb: {c: 4, api_key: other-one}\n");
  EXPECT_EQ(configs.taken_in(configs.mixed({0, 2})), (std::set<std::size_t>{0, 2}));
  EXPECT_EQ(configs.differences()[2].bad, "***");
}

TEST(Settings, RefusesWhatItCannotSearch) {
  for (const auto& [text, words] :
       std::vector<std::pair<std::string, std::string>>{{"", "one mapping"},
                                                        {"[1]", "one mapping"},
                                                        {"a: [1", "line 1"},
                                                        {"{a: 1} # alike", "same settings"},
                                                        {"a: &a [*a]", "nested too deeply"}}) {
    EXPECT_THAT([&text = text] { pair_of("a: 1", text); }, ThrowsMessage<Error>(HasSubstr(words)));
  }
}

}  // namespace
}  // namespace ulpgate::bisect
