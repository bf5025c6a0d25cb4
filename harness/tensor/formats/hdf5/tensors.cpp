#include "harness/tensor/formats/hdf5/tensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "harness/base/text.h"
#include "harness/tensor/formats/bytes.h"
#include "harness/tensor/formats/hdf5/types.h"

namespace ulpgate {
namespace {

using namespace hdf5;

constexpr std::size_t deepest = 100;
/// What a link or a chunk counts as, in bytes of names.
constexpr std::size_t entry_cost = 64;

/// The library cannot tell damage from a later version of the format.
Error error_about(std::string_view subject, const Damage& damage) {
  return Error{fmt::format("{} is cut short, damaged or too new for HDF5 {}.{}: {}", subject,
                           H5_VERS_MAJOR, H5_VERS_MINOR, printable(damage.what()))};
}

/// The address of its header, which is the same for every link to one object.
haddr_t address_of(hid_t object) {
#if H5_VERSION_GE(1, 12, 0)
  H5O_info2_t info;
  checked(H5Oget_info3(object, &info, H5O_INFO_BASIC));
  haddr_t address = 0;
  checked(H5VLnative_token_to_addr(object, info.token, &address));
  return address;
#else
  H5O_info_t info;
  checked(H5Oget_info2(object, &info, H5O_INFO_BASIC));
  return info.addr;
#endif
}

/// Grows with the time of writing. The library appends to the file, but may put a header or a small
/// dataset into an earlier gap, so the later of the two tells more.
haddr_t place_of(hid_t dataset, hid_t creation, hid_t space) {
  haddr_t data = H5Dget_offset(dataset);
  if (H5Pget_layout(creation) == H5D_CHUNKED) {
    H5Dget_chunk_info(dataset, space, 0, nullptr, nullptr, &data, nullptr);
  }
  return std::max(address_of(dataset), data == HADDR_UNDEF ? 0 : data);
}

/// Why the way that a dataset is stored rules it out, if it does.
std::optional<std::string> objection(hid_t creation) {
  if (H5Pget_layout(creation) == H5D_VIRTUAL) {
    return "a virtual dataset";
  }
  if (checked(H5Pget_external_count(creation)) > 0) {
    return "in external storage";
  }
  // Each at most once, which bounds what a chunk can unpack to.
  std::set<H5Z_filter_t> allowed = {H5Z_FILTER_DEFLATE, H5Z_FILTER_SHUFFLE, H5Z_FILTER_FLETCHER32};
  const auto count = static_cast<unsigned>(checked(H5Pget_nfilters(creation)));
  for (unsigned i = 0; i < count; ++i) {
    std::array<char, 32> name{};
    const H5Z_filter_t filter = checked(H5Pget_filter2(creation, i, nullptr, nullptr, nullptr,
                                                       name.size() - 1, name.data(), nullptr));
    if (allowed.erase(filter) == 0) {
      return fmt::format("packed with the HDF5 filter {} '{}'", filter, name.data());
    }
  }
  return std::nullopt;
}

Shape shape_of(hid_t space) {
  std::vector<hsize_t> sizes(static_cast<std::size_t>(checked(H5Sget_simple_extent_ndims(space))));
  checked(H5Sget_simple_extent_dims(space, sizes.data(), nullptr));
  return {sizes.begin(), sizes.end()};
}

class Walker {
 public:
  Walker(const MappedFile& mapped, std::optional<Format> raw)
      : mapped_(mapped),
        raw_(raw),
        allowance_(mapped.size),
        budget_((1U << 20U) + 16 * mapped.size) {
    // A soft link's path may lead through an external link.
    const auto refuse = [](const char*, const char*, const char*, const char*, unsigned*, hid_t,
                           void*) -> herr_t { return -1; };
    checked(H5Pset_elink_cb(links_, refuse, nullptr));
  }

  void walk(hid_t group, const std::string& prefix) {
    const haddr_t self = address_of(group);
    // All that a link back to an enclosing group leads to is named already.
    if (!enclosing_.insert(self).second) {
      return;
    }
    if (enclosing_.size() > deepest) {
      throw Error(fmt::format("its groups are nested over {} deep", deepest));
    }
    add_attributes(group, prefix.empty() ? "" : prefix.substr(0, prefix.size() - 1) + "@", self);
    for (const std::string& link : link_names(group)) {
      const std::string name = prefix + link;
      spend(name);
      try {
        follow(group, link, name);
      } catch (const Damage& damage) {
        throw error_about(tensor_phrase(name), damage);
      }
    }
    enclosing_.erase(self);
  }

  TensorFile finish() && {
    file_.format = FileFormat::hdf5;
    std::ranges::stable_sort(file_.order, {},
                             [&](const std::string& name) { return places_[name]; });
    return std::move(file_);
  }

 private:
  void spend(const std::string& name) {
    const std::size_t cost = entry_cost + name.size();
    if (cost > budget_) {
      throw Error("it links to its groups so often that it expands past the size limit");
    }
    budget_ -= cost;
  }

  /// An array is named by its elements, as a list is.
  void add_attributes(hid_t object, const std::string& prefix, haddr_t place) {
    for (const std::string& attribute : attribute_names(object)) {
      // The first is a part of a dataset's type, and the others are HDF5's own cross-references.
      if ((attribute == "dtype" && H5Iget_type(object) == H5I_DATASET) ||
          attribute == "DIMENSION_LIST" || attribute == "REFERENCE_LIST") {
        continue;
      }
      const std::string name = prefix + attribute;
      spend(name);
      const Values values = attribute_values(object, attribute);
      if (!values.type.empty()) {
        file_.add_metadata(name, "<" + values.type + ">");
        file_.digests[name] = values.digest;
        places_[name] = place;
      }
      for (std::size_t i = 0; i < values.texts.size(); ++i) {
        const std::string element = values.texts.size() == 1 ? name : fmt::format("{}.{}", name, i);
        allowance_.claim(entry_cost + element.size());
        file_.add_metadata(element, values.texts[i]);
        places_[element] = place;
      }
    }
  }

  Values attribute_values(hid_t object, const std::string& name) {
    const Handle attribute(H5Aopen(object, name.c_str(), H5P_DEFAULT));
    return about(fmt::format("its attribute '{}'", printable(name)),
                 [&] { return values_of(attribute, allowance_); });
  }

  void refuse(const std::string& name, const std::string& what) {
    file_.add(name, {unsupported_dtype(what), {}});
    file_.digests[name] = "";
  }

  void follow(hid_t group, const std::string& link, const std::string& name) {
    H5L_info_t info;
    checked(H5Lget_info(group, link.c_str(), &info, links_));
    if (info.type != H5L_TYPE_HARD && info.type != H5L_TYPE_SOFT) {
      refuse(name, "an external link");
      return;
    }
    const hid_t opened = H5Oopen(group, link.c_str(), links_);
    if (opened < 0 && info.type == H5L_TYPE_SOFT) {
      refuse(name, "a link to nothing in this file");
      return;
    }
    const Handle object(opened);
    if (H5Iget_type(object) == H5I_GROUP) {
      walk(object, name + ".");
    } else if (H5Iget_type(object) == H5I_DATASET) {
      add_dataset(object, name);
    }
  }

  void add_dataset(hid_t dataset, const std::string& name) {
    const Handle creation(H5Dget_create_plist(dataset));
    // This comes first: asking for a virtual dataset's shape may open its sources.
    if (const std::optional<std::string> what = objection(creation)) {
      refuse(name, *what);
      return;
    }
    const Handle type(H5Dget_type(dataset));
    const Handle space(H5Dget_space(dataset));
    const H5S_class_t extent = H5Sget_simple_extent_type(space);
    if (extent == H5S_NULL) {
      refuse(name, "a dataset without a shape");
      file_.digests[name] = "none";
    } else if (extent == H5S_SCALAR && H5Tget_class(type) == H5T_STRING) {
      file_.add_metadata(name, about(tensor_phrase(name),
                                     [&] { return values_of(dataset, allowance_).texts.at(0); }));
    } else {
      add_tensor(dataset, type, creation, shape_of(space), name);
    }
    places_[name] = place_of(dataset, creation, space);
    add_attributes(dataset, name + "@", places_[name]);
  }

  void add_tensor(hid_t dataset, hid_t type, hid_t creation, const Shape& shape,
                  const std::string& name) {
    const bool is_labelled = checked(H5Aexists(dataset, "dtype")) > 0;
    StoredTensor view =
        element_type(type, is_labelled ? join(attribute_values(dataset, "dtype").texts) : "", raw_);
    view.shape = shape;
    about(tensor_phrase(name), [&] {
      place(view, data_of(dataset, type, creation, view));
      if (view.dtype.kind == Dtype::Kind::unsupported) {
        if (H5Pget_layout(creation) == H5D_CHUNKED) {
          check_chunks(creation, view.shape, H5Tget_size(type));
        }
        file_.digests[name] = values_of(dataset, allowance_).digest;
      }
    });
    file_.add(name, std::move(view));
  }

  void check_chunks(hid_t creation, const Shape& shape, std::size_t element_bytes) {
    std::vector<hsize_t> chunk(shape.size());
    checked(H5Pget_chunk(creation, static_cast<int>(chunk.size()), chunk.data()));
    // The library unpacks a whole chunk at a time, even one larger than the dataset.
    Allowance(mapped_.size)
        .claim(checked_bytes({chunk.begin(), chunk.end()}, element_bytes).value_or(SIZE_MAX));
    // It also takes kilobytes for each chunk, even one that was never written.
    std::size_t count = 1;
    for (std::size_t axis = 0; axis < chunk.size(); ++axis) {
      count *= static_cast<hsize_t>(shape[axis] - 1) / std::max<hsize_t>(chunk[axis], 1) + 1;
    }
    if (count > budget_ / entry_cost) {
      throw Error(fmt::format("claims {} chunks, more than a file of {} bytes can list", count,
                              mapped_.size));
    }
    budget_ -= count * entry_cost;
  }

  MappedFile data_of(hid_t dataset, hid_t type, hid_t creation, const StoredTensor& view) {
    const std::size_t bytes = checked_bytes(view.shape, view.dtype.bytes).value_or(0);
    if (view.dtype.kind == Dtype::Kind::unsupported || bytes == 0) {
      return {};
    }
    const H5D_layout_t layout = H5Pget_layout(creation);
    const hsize_t stored = layout == H5D_CHUNKED ? 0 : H5Dget_storage_size(dataset);
    if ((stored != 0 || layout == H5D_COMPACT) && stored != bytes) {
      throw Error(fmt::format("claims {} bytes, and the file has {} for it", bytes, stored));
    }
    if (layout == H5D_CONTIGUOUS && stored != 0) {
      Cursor cursor{view_of(mapped_), "is placed so that it"};
      cursor.take(H5Dget_offset(dataset));
      return share(mapped_, cursor.take(bytes));
    }
    allowance_.claim(bytes);
    if (layout == H5D_CHUNKED) {
      check_chunks(creation, view.shape, view.dtype.bytes);
    }
    MappedFile data = allocate_zeros(bytes);
    // In the file's own type, so that the library converts nothing.
    checked(H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, data.data.get()));
    return data;
  }

  const MappedFile& mapped_;
  std::optional<Format> raw_;
  Allowance allowance_;
  /// In bytes of names. Groups that link twice to the next one double the names at each level.
  std::size_t budget_;
  Handle links_{H5Pcreate(H5P_LINK_ACCESS)};
  std::set<haddr_t> enclosing_;
  std::map<std::string, haddr_t> places_;
  TensorFile file_;
};

}  // namespace

bool is_hdf5(std::string_view bytes) {
  for (std::size_t at = 0; at < bytes.size(); at = std::max<std::size_t>(512, 2 * at)) {
    if (bytes.substr(at).starts_with("\x89HDF\r\n\x1a\n")) {
      return true;
    }
  }
  return false;
}

TensorFile read_hdf5_tensors(const Path& path, const MappedFile& mapped,
                             std::optional<Format> raw) {
  try {
    const Handle access(access_settings());
    const Handle file(H5Fopen(std::filesystem::absolute(path).c_str(), H5F_ACC_RDONLY, access));
    const Handle root(H5Gopen2(file, "/", H5P_DEFAULT));
    Walker walker(mapped, raw);
    walker.walk(root, "");
    return std::move(walker).finish();
  } catch (const Damage& damage) {
    throw error_about("it", damage);
  }
}

}  // namespace ulpgate
