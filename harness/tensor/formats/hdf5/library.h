// The HDF5 library's handles and errors, for the files that call it.
#pragma once

#include <hdf5.h>

#include <stdexcept>
#include <string>
#include <vector>

namespace ulpgate::hdf5 {

/// The library's own complaint.
struct Damage : std::runtime_error {
  using std::runtime_error::runtime_error;
};

[[noreturn]] void throw_damage();

template <class Status>
Status checked(Status status) {
  if (status < 0) {
    throw_damage();
  }
  return status;
}

class Handle {
 public:
  explicit Handle(hid_t id) : id_(checked(id)) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() { H5Idec_ref(id_); }
  operator hid_t() const { return id_; }  // NOLINT(google-explicit-constructor)

 private:
  hid_t id_;
};

/// For opening a file. It also sets the library up, so it comes before any other call.
hid_t access_settings();

// Both are in the file's own order: sorting by name crashes HDF5 1.10 on a damaged file.
std::vector<std::string> attribute_names(hid_t object);
std::vector<std::string> link_names(hid_t group);

}  // namespace ulpgate::hdf5
