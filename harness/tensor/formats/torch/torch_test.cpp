#include "harness/tensor/formats/test_files.h"

namespace ulpgate {
namespace {

using namespace std::string_literals;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Key;
using ::testing::Pair;
using Torch = TensorFileTest;

// These give the opcodes that leave one value on a pickle's stack.
std::string text(const std::string& word) {
  return "X" + packed(static_cast<std::uint32_t>(word.size())) + word;
}

std::string integer(Index number) {
  return "\x8a\x08" + packed(number);
}

std::string tuple(const std::string& items) {
  return "(" + items + "t";
}

std::string dict(const std::string& pairs) {
  return "}(" + pairs + "u";
}

std::string call(const std::string& module, const std::string& name, const std::string& arguments) {
  return "c" + module + "\n" + name + "\n" + tuple(arguments) + "R";
}

std::string sizes(const Shape& shape) {
  std::string items;
  for (const Index size : shape) {
    items += integer(size);
  }
  return tuple(items);
}

std::string storage(const std::string& type = "Float", Index count = 6,
                    const std::string& key = "0") {
  return tuple(text("storage") + "ctorch\n" + type + "Storage\n" + text(key) + text("cuda:0") +
               integer(count)) +
         "Q";
}

std::string tensor(const Shape& shape = {6}, const Shape& strides = {1}, Index offset = 0,
                   const std::string& over = storage(), const std::string& more = "") {
  return call("torch._utils", more.starts_with('c') ? "_rebuild_tensor_v3" : "_rebuild_tensor_v2",
              over + integer(offset) + sizes(shape) + sizes(strides) + "\x89}" + more);
}

std::string pickled(const std::string& value) {
  return "\x80\x02" + value + ".";
}

std::string six_floats() {
  return packed(0.0F, 1.0F, 2.0F, 3.0F, 4.0F, 5.0F);
}

std::string archive(const std::string& value, const std::string& data = six_floats(),
                    const std::string& order = "little") {
  return zip_of({{"a/data.pkl", pickled(value)}, {"a/byteorder", order}, {"a/data/0", data}});
}

std::string legacy(const std::string& value, Index count = 6) {
  return pickled("\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19") + pickled(integer(1001)) +
         pickled("}") + pickled(value) + pickled(tuple(text("0"))) + packed(count) + six_floats();
}

std::string as_x(const std::string& value) {
  return archive(dict(text("x") + value));
}

TEST_F(Torch, ViewsShareOneMappedStorageInBothFormats) {
  const std::string parameter =
      call("torch._utils", "_rebuild_parameter", tensor({}, {}, 4) + "\x88}");
  const std::string state = call("collections", "OrderedDict", "") + text("w") + parameter + "s" +
                            dict(text("_metadata") + dict(text("version") + integer(1))) + "b";
  const std::string value =
      dict(text("t") + tensor({3, 2}, {1, 3}) + integer(7) + "](" + state + tensor({0}) + "e");
  for (const std::string& contents : {archive(value), legacy(value)}) {
    const TensorFile file = read(contents);
    ASSERT_THAT(file.tensors, ElementsAre(Key("7.0.w"), Key("7.1"), Key("t")));
    EXPECT_THAT(values_of<float>(file.stored("t")), ElementsAre(0, 3, 1, 4, 2, 5));
    EXPECT_THAT(values_of<float>(file.stored("7.0.w")), ElementsAre(4));
    EXPECT_TRUE(is_mapped(file.stored("t")));
    EXPECT_THAT(file.metadata, IsEmpty());
    expect_every_cut_refused(contents);
  }
}

TEST_F(Torch, ANewerDtypeCountsItsOffsetInItsOwnElements) {
  const std::string value = tensor({2}, {1}, 1, storage("Untyped"), "ctorch\nuint16\n");
  EXPECT_THAT(values_of<std::uint16_t>(read(archive(value, "\0\1\0\2\1\3"s, "big")).stored("")),
              ElementsAre(2, 0x103));
}

TEST_F(Torch, TheNegBitNegates) {
  const std::string flags = dict(text("conj") + "\x88" + text("neg") + "\x88");
  EXPECT_THAT(read(archive(tensor({2}, {1}, 1, storage(), flags))).at("").slice(0, 1).row(0),
              ElementsAre(-1, -2));
}

TEST_F(Torch, ScalarsBecomeMetadata) {
  const std::string values = "N\x88J\xff\xff\xff\xffM\xff\xffG\x3f\xd3\x33\x33\x33\x33\x33\x34" +
                             text("word") + "\x8a\x09\0\0\0\0\0\0\0\0\xff"s +
                             call("os", "system", text("false"));
  EXPECT_THAT(read(archive(tuple(values))).metadata,
              ElementsAre(Pair("0", "null"), Pair("1", "true"), Pair("2", "-1"), Pair("3", "65535"),
                          Pair("4", "0.30000000000000004"), Pair("5", "word"),
                          Pair("6", "-18446744073709551616"), Pair("7", "<os.system>")));
}

TEST_F(Torch, ANumpyArrayInAPickle) {
  const std::string dtype =
      call("numpy", "dtype", text("u2")) + tuple(integer(3) + text(">") + "NN") + "b";
  const std::string array =
      call("numpy._core.multiarray", "_reconstruct", "cnumpy\nndarray\n") +
      tuple(integer(1) + sizes({2}) + dtype + "\x89" +
            call("_codecs", "encode", text("\0\xc3\xbf\1\2"s) + text("latin1"))) +
      "b";
  EXPECT_THAT(values_of<std::uint16_t>(read(as_x(array)).stored("x")), ElementsAre(255, 0x102));
}

TEST_F(Torch, NoTensorIsDropped) {
  const std::string object = call("my", "Thing", "");
  expect_refusals({
      {as_x(tensor({3}, {1}, 0, storage("ComplexFloat", 3))), "'x' is complex64"},
      {as_x(tensor({6}, {1}, 0, storage("Untyped", 24), "ctorch\nfloat8_e4m3fnuz\n")), "fnuz"},
      {as_x(tensor({6}, {1}, 0, storage(), dict(text("new") + "\x88"))), "the flag 'new'"},
      {as_x(call("torch._utils", "_rebuild_sparse_tensor", tensor())), "'x' is sparse"},
      {as_x(call("torch._utils", "_rebuild_qtensor", storage())), "'x' is quantized"},
      {as_x(object + "q\1" + tuple("h\1" + tensor()) + "b"),
       "'x.__state__.0' is a pickled my.Thing"},
      {as_x(dict(tensor() + "N")), "'x' is a pickled dict"},
      {as_x("(" + tensor() + "\x91"), "'x' is a pickled set"},
      {as_x("C\x04PK\x03\x04"), "'x' is a pickled bytes"},
      {as_x(call("collections", "OrderedDict", "") + tensor() + "b"), "'x.__dict__'"},
  });
  for (const std::string& holder :
       {call("my", "Thing", tensor()), object + tensor() + "a", object + "N" + tensor() + "s"}) {
    EXPECT_EQ(read(as_x(holder)).tensors.size(), 1);
  }
}

TEST_F(Torch, DamageIsNamed) {
  expect_refusals({
      {as_x(tensor({6}, {1}, 1)), "tensor 'x' overruns its storage"},
      {as_x(tensor({2, 3}, {})), "tensor 'x' has 2 sizes but 0 strides"},
      {as_x(tensor({Index{1} << 62U, 4}, {0, 0})), "overflows"},
      {as_x(tensor({6}, {1}, 0, storage("Float", 7))), "tensor 'x' claims a storage of 28 bytes"},
      {as_x(tensor({6}, {1}, 0, storage("Float", 6, "1"))), "'a/data/1' is missing"},
      {as_x(tensor({6}, {1}, 0, storage("Odd"))), "torch.OddStorage"},
      {archive(tensor(), six_floats(), "middle"), "byte order"},
      {archive(dict(text("a.b") + tensor() + text("a") + dict(text("b") + "N"))), "named 'a.b'"},
      {archive("X\xff\xff\xff\x7f"), "cut short"},
      {archive("h\5"), "never stored"},
      {archive("R"), "stack underflows"},
      {archive("\x97"), "opcode 0x97"},
      {legacy(tensor(), Index{1} << 61U), "its storage '0' needs"},
      {legacy(tensor()) + "more", "4 bytes follow"},
      {pickled("}"), "plain pickle"},
      {zip_of({{"a/data.pkl", pickled("}")}, {"a/constants.pkl", ""}}), "TorchScript"},
  });
}

TEST_F(Torch, CyclesDepthAndRepetitionAreBounded) {
  std::string doubling = "N";
  for (int level = 0; level < 60; ++level) {
    doubling += "q\1h\1\x86";
  }
  const std::string deep = "N" + std::string(200'000, '\x85');
  expect_refusals({{archive("]q\1h\1a"), "contains itself"},
                   {archive(deep), "nested over 100 deep"},
                   {archive(doubling), "expands past the size limit"}});
  EXPECT_EQ(read(as_x(call("my", "Thing", deep + doubling))).metadata.at("x"), "<my.Thing>");
}

}  // namespace
}  // namespace ulpgate
