#include "harness/tensor/formats/hdf5/hdf5.h"

#include "harness/tensor/formats/hdf5/library.h"
#include "harness/tensor/formats/test_files.h"

namespace ulpgate {
namespace {

using namespace std::string_literals;
using hdf5::checked;
using hdf5::Handle;
using ::testing::ElementsAre;
using ::testing::Key;
using ::testing::Pair;

void add_dataset(hid_t parent, const char* name, hid_t type, const std::vector<hsize_t>& shape,
                 const std::string& data, hid_t creation = H5P_DEFAULT) {
  const Handle space(H5Screate_simple(static_cast<int>(shape.size()), shape.data(), nullptr));
  const Handle dataset(H5Dcreate2(parent, name, type, space, H5P_DEFAULT, creation, H5P_DEFAULT));
  if (!data.empty()) {
    checked(H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, data.data()));
  }
}

void add_attribute(hid_t parent, const char* name, hid_t type, const std::string& data) {
  const Handle space(H5Screate(H5S_SCALAR));
  checked(H5Awrite(Handle(H5Acreate2(parent, name, type, space, H5P_DEFAULT, H5P_DEFAULT)), type,
                   data.data()));
}

hid_t add_group(hid_t parent, const std::string& name) {
  return H5Gcreate2(parent, name.c_str(), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
}

hid_t chunks_of(hsize_t size) {
  const hid_t creation = H5Pcreate(H5P_DATASET_CREATE);
  checked(H5Pset_chunk(creation, 1, &size));
  return creation;
}

hid_t two_byte_float(std::size_t exponent_bits, std::size_t bias) {
  const hid_t type = H5Tcopy(H5T_IEEE_F32LE);
  checked(H5Tset_fields(type, 15, 15 - exponent_bits, exponent_bits, 0, 15 - exponent_bits));
  checked(H5Tset_size(type, 2));
  checked(H5Tset_ebias(type, bias));
  return type;
}

class Hdf5 : public TensorFileTest {
 protected:
  /// The bytes of a file with a user block, once `fill` has had it.
  std::string file_of(const std::function<void(hid_t)>& fill) {
    const Path draft = folder.path() / "draft.h5";
    {
      const Handle access(hdf5::access_settings());
      const Handle creation(H5Pcreate(H5P_FILE_CREATE));
      checked(H5Pset_userblock(creation, 1024));
      fill(Handle(H5Fcreate(draft.c_str(), H5F_ACC_TRUNC, creation, access)));
    }
    return read_text(draft);
  }
};

TEST_F(Hdf5, ContiguousAndPackedDatasetsInGroupsThatLoop) {
  const std::string contents = file_of([](hid_t file) {
    const Handle group(add_group(file, "layer"));
    add_dataset(group, "plain", H5T_IEEE_F32LE, {2}, packed(1.5F, -2.0F));
    const Handle creation(chunks_of(2));
    checked(H5Pset_shuffle(creation));
    checked(H5Pset_deflate(creation, 6));
    add_dataset(file, "packed", H5T_STD_I16BE, {3}, "\0\1\0\2\xff\xfd"s, creation);
    checked(H5Lcreate_hard(file, "/", group, "up", H5P_DEFAULT, H5P_DEFAULT));
  });
  const TensorFile file = read(contents);
  ASSERT_THAT(file.tensors, ElementsAre(Key("layer.plain"), Key("packed")));
  EXPECT_THAT(values_of<float>(file.stored("layer.plain")), ElementsAre(1.5, -2));
  EXPECT_TRUE(is_mapped(file.stored("layer.plain")));
  EXPECT_THAT(values_of<std::int16_t>(file.stored("packed")), ElementsAre(1, 2, -3));
  expect_every_cut_refused(contents);
}

TEST_F(Hdf5, TypesAndAttributes) {
  const std::string contents = file_of([](hid_t file) {
    const Handle boolean(H5Tenum_create(H5T_STD_I8LE));
    checked(H5Tenum_insert(boolean, "FALSE", "\0"));
    checked(H5Tenum_insert(boolean, "TRUE", "\1"));
    const Handle text(H5Tcopy(H5T_C_S1));
    checked(H5Tset_size(text, H5T_VARIABLE));
    add_dataset(file, "bool", boolean, {}, "\1");
    add_dataset(file, "fp16", Handle(two_byte_float(5, 15)), {}, "ab");
    add_dataset(file, "bf16", Handle(two_byte_float(8, 127)), {}, "ab");
    add_dataset(file, "e4m3", Handle(H5Tcreate(H5T_OPAQUE, 1)), {}, "a");
    add_dataset(file, "uint8", H5T_STD_U8LE, {0}, "");
    add_attribute(file, "causal", boolean, "\1");
    add_attribute(file, "eps", H5T_IEEE_F64LE, packed(1e-5));
    add_attribute(file, "op", text, packed("rms_norm"));
  });
  const TensorFile file = read(contents, Format::e4m3);
  EXPECT_EQ(file.tensors.size(), 5);
  for (const auto& [name, tensor] : file.tensors) {
    EXPECT_EQ(tensor.dtype.name, name);
  }
  EXPECT_THAT(file.metadata,
              ElementsAre(Pair("causal", "true"), Pair("eps", "1e-05"), Pair("op", "rms_norm")));
  expect_refusals({{contents, "--dtype e4m3"}});
}

TEST_F(Hdf5, AGoldenIsReadAsItsDtype) {
  Tensor tensor(Format::e4m3, {2});
  tensor.write(0, std::array{448.0, -0.5});
  write_hdf5(path, {{{"format_version", "1"}}, {{"case", {tensor, {}}}}});
  const TensorFile file = read_tensor_file(path, Format::e5m2);
  EXPECT_THAT(file.at("case").slice(0, 1).row(0), ElementsAre(448, -0.5));
  EXPECT_THAT(file.metadata, ElementsAre(Pair("format_version", "1")));
}

TEST_F(Hdf5, NothingOutsideTheFileIsRead) {
  const Path other = folder.path() / "other.h5";
  write_atomically(other,
                   file_of([](hid_t file) { add_dataset(file, "x", H5T_STD_U8LE, {}, "a"); }));
  const auto add_links = [&](hid_t file) {
    checked(H5Lcreate_external(other.c_str(), "/", file, "out", H5P_DEFAULT, H5P_DEFAULT));
    checked(H5Lcreate_soft("/out/x", file, "through", H5P_DEFAULT, H5P_DEFAULT));
    checked(H5Lcreate_soft("/self", file, "self", H5P_DEFAULT, H5P_DEFAULT));
    const Handle external(H5Pcreate(H5P_DATASET_CREATE));
    checked(H5Pset_external(external, other.c_str(), 0, 1));
    add_dataset(file, "external", H5T_STD_U8LE, {1}, "", external);
    const Handle borrowed(H5Pcreate(H5P_DATASET_CREATE));
    const Handle space(H5Screate(H5S_SCALAR));
    checked(H5Pset_virtual(borrowed, space, other.c_str(), "x", space));
    add_dataset(file, "virtual", H5T_STD_U8LE, {}, "", borrowed);
    const Handle filtered(chunks_of(1));
    checked(H5Pset_filter(filtered, 32001, H5Z_FLAG_OPTIONAL, 0, nullptr));
    add_dataset(file, "plugin", H5T_STD_U8LE, {1}, "a", filtered);
  };
  Metadata reasons;
  for (const auto& [name, tensor] : read(file_of(add_links)).tensors) {
    EXPECT_EQ(tensor.dtype.kind, Dtype::Kind::unsupported);
    reasons[name] = tensor.dtype.name;
  }
  EXPECT_THAT(reasons,
              ElementsAre(Pair("external", "in external storage"), Pair("out", "an external link"),
                          Pair("plugin", ::testing::HasSubstr("filter 32001")),
                          Pair("self", "a link to nothing in this file"),
                          Pair("through", "a link to nothing in this file"),
                          Pair("virtual", "a virtual dataset")));
}

TEST_F(Hdf5, BombsAndClashesAreRefused) {
  const auto unwritten = [this](hsize_t size, hsize_t chunk) {
    return file_of([=](hid_t file) {
      add_dataset(file, "x", H5T_IEEE_F32LE, {size}, "", Handle(chunks_of(chunk)));
    });
  };
  const auto doubling = [](hid_t file) {
    const Handle last(add_group(file, "0"));
    for (int level = 1; level < 40; ++level) {
      const Handle group(add_group(file, std::to_string(level)));
      for (const char* name : {"a", "b"}) {
        checked(H5Lcreate_hard(file, std::to_string(level - 1).c_str(), group, name, H5P_DEFAULT,
                               H5P_DEFAULT));
      }
    }
  };
  const auto clash = [](hid_t file) {
    add_dataset(file, "a.b", H5T_STD_U8LE, {}, "1");
    add_dataset(Handle(add_group(file, "a")), "b", H5T_STD_U8LE, {}, "2");
  };
  const auto odd_bias = [](hid_t file) {
    add_dataset(file, "x", Handle(two_byte_float(5, 16)), {}, "ab");
  };
  expect_refusals({{unwritten(1U << 30U, 1024), "tensor 'x' claims 4294967296 bytes"},
                   {unwritten(1U << 20U, 1), "tensor 'x' claims 1048576 chunks"},
                   {file_of(doubling), "expands past the size limit"},
                   {file_of(clash), "both be named 'a.b'"},
                   {file_of(odd_bias), "'x' is a float with 5 exponent"}});
}

}  // namespace
}  // namespace ulpgate
