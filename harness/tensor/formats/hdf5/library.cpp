#include "harness/tensor/formats/hdf5/library.h"

namespace ulpgate::hdf5 {
namespace {

template <class Info>
herr_t note_name(hid_t /*parent*/, const char* name, const Info* /*info*/, void* list) {
  static_cast<std::vector<std::string>*>(list)->emplace_back(name);
  return 0;
}

}  // namespace

void throw_damage() {
  std::string innermost = "HDF5 gives no reason";
  const auto note = [](unsigned depth, const H5E_error2_t* error, void* text) -> herr_t {
    if (depth == 0 && error->desc != nullptr) {
      *static_cast<std::string*>(text) = error->desc;
    }
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, note, &innermost);
  throw Damage(innermost);
}

hid_t access_settings() {
  // At exit the library would try again to close a file that it could not write, and crash.
  static const bool is_started = H5dont_atexit() >= 0;
  static_cast<void>(is_started);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  // A file must not choose code to load.
  H5PLset_loading_state(0);
  const hid_t settings = H5Pcreate(H5P_FILE_ACCESS);
  H5Pset_file_locking(settings, false, true);
  return settings;
}

std::vector<std::string> attribute_names(hid_t object) {
  std::vector<std::string> names;
  checked(
      H5Aiterate2(object, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, note_name<H5A_info_t>, &names));
  return names;
}

std::vector<std::string> link_names(hid_t group) {
  std::vector<std::string> names;
  checked(H5Literate(group, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, note_name<H5L_info_t>, &names));
  return names;
}

}  // namespace ulpgate::hdf5
