#include "harness/tensor/formats/hdf5/hdf5.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/error.h"
#include "harness/base/strings.h"
#include "harness/tensor/formats/hdf5/library.h"

namespace ulpgate {
namespace {

using namespace hdf5;

/// Empty for what is neither one whole number nor one text of a fixed length.
std::string text_of(hid_t attribute) {
  const Handle type(H5Aget_type(attribute));
  if (H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute))) != 1) {
    return "";
  }
  if (H5Tget_class(type) == H5T_INTEGER) {
    long long number = 0;
    checked(H5Aread(attribute, H5T_NATIVE_LLONG, &number));
    return std::to_string(number);
  }
  if (H5Tget_class(type) != H5T_STRING || H5Tis_variable_str(type) != 0) {
    return "";
  }
  std::string text(H5Tget_size(type), '\0');
  checked(H5Aread(attribute, type, text.data()));
  return text.substr(0, text.find('\0'));
}

Metadata attributes_of(hid_t object) {
  Metadata attributes;
  for (const std::string& name : attribute_names(object)) {
    attributes[name] = text_of(Handle(H5Aopen(object, name.c_str(), H5P_DEFAULT)));
  }
  return attributes;
}

Hdf5Contents::Dataset read_dataset(hid_t file, const std::string& name, std::size_t file_bytes) {
  const Handle dataset(H5Dopen2(file, name.c_str(), H5P_DEFAULT));
  const Handle type(H5Dget_type(dataset));
  const Handle space(H5Dget_space(dataset));
  Metadata attributes = attributes_of(dataset);
  std::vector<hsize_t> sizes(static_cast<std::size_t>(checked(H5Sget_simple_extent_ndims(space))));
  checked(H5Sget_simple_extent_dims(space, sizes.data(), nullptr));
  const Shape shape(sizes.begin(), sizes.end());
  const std::optional<Format> format = parse_format(attributes["dtype"]);
  if (!format || H5Tget_class(type) != H5T_INTEGER || H5Tget_size(type) != bytes_of(*format) ||
      checked_bytes(shape, bytes_of(*format)).value_or(SIZE_MAX) > file_bytes) {
    throw Damage(
        fmt::format("its dataset '{}' is not the bits of a tensor that the file could hold", name));
  }
  const Tensor tensor(*format, shape);
  checked(H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, tensor.bytes().data()));
  return {tensor, attributes};
}

void write_attributes(hid_t object, const Metadata& attributes) {
  const Handle space(H5Screate(H5S_SCALAR));
  for (const auto& [name, text] : attributes) {
    // Texts of variable length would lie in a heap that has no checksum.
    const Handle type(H5Tcopy(H5T_C_S1));
    checked(H5Tset_size(type, text.size() + 1));
    checked(H5Tset_cset(type, H5T_CSET_UTF8));
    const bool is_number = name == "format_version";
    const int number = is_number ? std::stoi(text) : 0;
    const hid_t chosen = is_number ? H5T_NATIVE_INT : hid_t{type};
    checked(
        H5Awrite(Handle(H5Acreate2(object, name.c_str(), chosen, space, H5P_DEFAULT, H5P_DEFAULT)),
                 chosen, is_number ? static_cast<const void*>(&number) : text.c_str()));
  }
}

/// With more than eight, attributes would move to a heap and a tree, which take 2 kB.
void set_up(hid_t creation) {
  checked(H5Pset_obj_track_times(creation, false));
  checked(H5Pset_attr_phase_change(creation, 64, 32));
}

void write_dataset(hid_t file, const std::string& name, const Hdf5Contents::Dataset& given) {
  const Tensor& tensor = given.tensor;
  const std::vector<hsize_t> sizes(tensor.shape().begin(), tensor.shape().end());
  std::vector<hsize_t> chunk = sizes;
  hsize_t room = 1U << 24U;
  for (std::size_t axis = chunk.size(); axis-- > 0;) {
    chunk[axis] = std::clamp<hsize_t>(chunk[axis], 1, room);
    room /= chunk[axis];
  }
  const auto rank = static_cast<int>(sizes.size());
  const Handle settings(H5Pcreate(H5P_DATASET_CREATE));
  set_up(settings);
  checked(H5Pset_chunk(settings, rank, chunk.data()));
  checked(H5Pset_fletcher32(settings));
  const Handle type(H5Tcopy(H5T_STD_U64LE));
  checked(H5Tset_size(type, bytes_of(tensor.format())));
  const Handle dataset(H5Dcreate2(file, name.c_str(), type,
                                  Handle(H5Screate_simple(rank, sizes.data(), nullptr)),
                                  H5P_DEFAULT, settings, H5P_DEFAULT));
  checked(H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, tensor.bytes().data()));
  Metadata attributes = given.attributes;
  attributes["dtype"] = name_of(tensor.format());
  write_attributes(dataset, attributes);
}

}  // namespace

Hdf5Contents read_hdf5(const Path& path, const std::function<void(const Metadata&)>& vet) {
  const MappedFile mapped = map_file(path);
  if (view_of(mapped).starts_with("version https://git-lfs")) {
    throw Error(path.string() + " is a Git LFS pointer. Run git lfs pull.");
  }
  try {
    const Handle file(H5Fopen(std::filesystem::absolute(path).c_str(), H5F_ACC_RDONLY,
                              Handle(access_settings())));
    Hdf5Contents contents{attributes_of(file), {}};
    if (vet) {
      vet(contents.attributes);
    }
    for (const std::string& name : link_names(file)) {
      contents.datasets[name] = read_dataset(file, name, mapped.size);
    }
    return contents;
  } catch (const Damage& damage) {
    throw Error(
        fmt::format("{} is cut short, damaged or not HDF5: {}", path.string(), damage.what()));
  }
}

void write_hdf5(const Path& path, const Hdf5Contents& contents) {
  const TemporaryFolder scratch;
  const Path draft = scratch.path() / "draft.h5";
  try {
    const Handle access(access_settings());
    checked(H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110));
    const Handle creation(H5Pcreate(H5P_FILE_CREATE));
    set_up(creation);
    const hid_t file = checked(H5Fcreate(draft.c_str(), H5F_ACC_TRUNC, creation, access));
    write_attributes(file, contents.attributes);
    for (const auto& [name, dataset] : contents.datasets) {
      write_dataset(file, name, dataset);
    }
    checked(H5Fclose(file));
    // A dataset is flushed as its handle goes, and a failure there is not reported.
    read_hdf5(draft);
  } catch (const std::runtime_error& error) {
    throw Error(fmt::format("cannot write {}: {}", path.string(), error.what()));
  }
  const MappedFile bytes = map_file(draft);
  write_atomically(path, std::vector{ByteSpan(bytes.data.get(), bytes.size)});
}

}  // namespace ulpgate
