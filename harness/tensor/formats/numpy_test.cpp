#include <fmt/format.h>
#include <sys/resource.h>

#include "harness/base/memory.h"
#include "harness/tensor/formats/bytes.h"
#include "harness/tensor/formats/test_files.h"

namespace ulpgate {
namespace {

using namespace std::string_literals;
using ::testing::ElementsAre;
using ::testing::Pair;
using Numpy = TensorFileTest;
using AnyFile = TensorFileTest;

std::string with_header(const std::string& header, char version = 1) {
  const std::string length = packed(static_cast<std::uint32_t>(header.size()));
  return "\x93NUMPY"s + version + '\0' + length.substr(0, version == 1 ? 2 : 4) + header;
}

std::string npy(const std::string& descr, const std::string& shape, const std::string& data,
                bool is_fortran = false, char version = 1) {
  return with_header(fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': {}, }}  \n", descr,
                                 is_fortran ? "True" : "False", shape),
                     version) +
         data;
}

std::string pair_of_floats() {
  return npy("<f4", "(2,)", packed(1.5F, -2.0F));
}

TEST_F(Numpy, EachVersionIsMappedInPlace) {
  for (const char version : {'\1', '\2', '\3'}) {
    const TensorFile file = read(npy("<f8", "(1, 2)", packed(0.1, -3.0), false, version));
    EXPECT_THAT(file.at("").slice(0, 1).row(0), ElementsAre(0.1, -3));
    EXPECT_TRUE(is_mapped(file.stored("")));
  }
}

TEST_F(Numpy, FortranOrderAndBigEndian) {
  const TensorFile file = read(npy(">i2", "(2, 3)", "\0\1\0\4\0\2\0\5\0\3\xff\xfa"s, true));
  EXPECT_THAT(values_of<std::int16_t>(file.stored("")), ElementsAre(1, 2, 3, 4, 5, -6));
  EXPECT_THAT(
      read(npy(">f2", "(2, 2)", "\x3c\0\x42\0\x40\0\x44\0"s, true)).at("").slice(0, 1).row(0),
      ElementsAre(1, 2));
}

TEST_F(Numpy, TheRawFormatNamesOnlyVoidsOfItsWidth) {
  const std::vector<std::tuple<std::string, Format, std::string>> cases = {
      {"<V2", Format::bf16, "bf16"},   {"|V1", Format::e4m3, "e4m3"},
      {"<V2", Format::e4m3, "void16"}, {"<u2", Format::bf16, "uint16"},
      {"<f2", Format::bf16, "fp16"},   {"<f1", Format::e4m3, "e5m2"},
      {"|b1", Format::e4m3, "bool"},   {"|i1", Format::e4m3, "int8"}};
  for (const auto& [descr, raw, name] : cases) {
    EXPECT_EQ(read(npy(descr, "(0,)", ""), raw).tensors.at("").dtype.name, name);
  }
}

TEST_F(Numpy, DamageAndOtherDtypesAreNamed) {
  expect_refusals({
      {npy("<V2", "()", "ab"), "its tensor is void16"},
      {npy("<V2", "()", "ab"), "--dtype bf16"},
      {npy("<c8", "()", "abcdefgh"), "complex64"},
      {npy("|O", "(1,)", "a pickle"), "objects"},
      {with_header("{'descr': [('a]', '<f4')], 'fortran_order': False, 'shape': ()}"),
       "structured"},
      {npy("<f4", "(1000000000000,)", "abcd"), "cut short"},
      {npy("<f4", "(4611686018427387904, 4)", ""), "overflows"},
      {npy("<f4", "(99999999999999999999,)", ""), "overflows"},
      {npy("<f4", "(-1,)", ""), "negative"},
      {npy("<f4", "()", "abcd", false, 4), "version 4.0"},
      {with_header("{'descr': '<f4', 'shape': ()}"), "not a dict of"},
      {"\x93NUMPY\2\0\xff\xff\xff\xff"s, "claims 4294967295 bytes"},
      {pair_of_floats() + pair_of_floats(), "saved to twice"},
  });
  expect_every_cut_refused(pair_of_floats());
}

TEST_F(Numpy, AnArchiveHasStoredAndDeflatedMembersAndStrings) {
  const TensorFile file = read(zip_of({{"stored.npy", pair_of_floats()},
                                       {"deflated.npy", pair_of_floats(), true},
                                       {"op.npy", npy("<U3", "()", packed(U'a', U'€', U'\0'))},
                                       {"raw.npy", npy("|S2", "()", "ok")}}));
  EXPECT_THAT(values_of<float>(file.stored("stored")), ElementsAre(1.5, -2));
  EXPECT_THAT(values_of<float>(file.stored("deflated")), ElementsAre(1.5, -2));
  EXPECT_TRUE(is_mapped(file.stored("stored")));
  EXPECT_FALSE(is_mapped(file.stored("deflated")));
  EXPECT_THAT(file.metadata, ElementsAre(Pair("op", "a€"), Pair("raw", "ok")));
}

TEST_F(Numpy, ZerosThatDeflateAThousandfoldAreNoBomb) {
  const std::string zeros = npy("|u1", "(8000000,)", std::string(8'000'000, '\0'));
  EXPECT_EQ(read(zip_of({{"x.npy", zeros, true}})).stored("x").size(), 8'000'000);
}

TEST(Unpacking, KeepsToHalfOfWhatTheProcessMayUse) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "the sanitizer needs unlimited address space";
#endif
  const auto claim = [third = static_cast<std::size_t>(usable_memory() / 3)] {
    Allowance(third).claim(third);
  };
  EXPECT_NO_THROW(claim());
  rlimit usual{};
  ASSERT_EQ(::getrlimit(RLIMIT_AS, &usual), 0);
  const rlimit halved{static_cast<rlim_t>(usable_memory() / 2), usual.rlim_max};
  ASSERT_EQ(::setrlimit(RLIMIT_AS, &halved), 0);
  EXPECT_THROW(claim(), Error);
  ::setrlimit(RLIMIT_AS, &usual);
}

TEST_F(Numpy, ABadArchiveIsRefused) {
  const std::string x = pair_of_floats();
  const auto size = static_cast<std::uint32_t>(x.size());
  const std::string good = zip_of({{"x.npy", x}});
  expect_refusals({
      {zip_of({{"x.npy", x, true, {}, 1}}), "'x.npy' is damaged: CRC"},
      {zip_of({{"x.npy", x, true, 4'000'000'000}}), "'x.npy' claims 4000000000 bytes"},
      {zip_of({{"x.npy", x + "more", true, size}}), "'x.npy' is damaged"},
      {zip_of({{"x.npy", x.substr(0, size - 1), true, size}}), "'x.npy' is damaged"},
      {zip_of({{"x.npy", x, false, 300, {}, 300}, {"y.npy", x}}), "the file has only"},
      {zip_of({{"x.npy", npy("<f4", "(1000000000,)", "abcd"), true}}), "tensor 'x' is fp32"},
      {zip_of({{"x.npy", x}, {"x.npy", x}}), "twice"},
      {zip_of({{"x.npy", x}, {"x", x}}), "both be named 'x'"},
      {zip_of({{"x.npy", x}, {"y.pt", "other"}}), "'y.pt' is a member that is not"},
      {zip_of({{"notes.txt", "words"}}), "not one that numpy.savez or torch.save wrote"},
      {good + good, "saved to twice"},
  });
  expect_every_cut_refused(good);
}

TEST_F(AnyFile, WhatHoldsNoTensorsIsNamed) {
  expect_refusals({{"", "empty"},
                   {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
                   {"\x1f\x8b\x08 and the rest", "gzip"},
                   {"step 1 loss 2.5", "not a safetensors, .npy"}});
}

TEST_F(AnyFile, SafetensorsWhoseLengthLooksLikeAPickle) {
  std::string header = R"({"x":{"dtype":"I16","shape":[],"data_offsets":[0,2]}})";
  header.resize(0x0280, ' ');
  const TensorFile file = read(packed(std::uint64_t{header.size()}) + header + "\xfe\xff");
  EXPECT_THAT(values_of<std::int16_t>(file.stored("x")), ElementsAre(-2));
}

TEST_F(AnyFile, ExtensionsAreKnownInAnyCase) {
  EXPECT_TRUE(is_tensor_file_name("a/b.c.NPZ"));
  EXPECT_FALSE(is_tensor_file_name("a.pt/config.json"));
}

}  // namespace
}  // namespace ulpgate
