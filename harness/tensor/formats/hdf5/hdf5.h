// HDF5 files of tensors, each stored as its raw bits with the attribute `dtype`. The library is not
// safe to call from two threads.
#pragma once

#include <functional>

#include "harness/tensor/formats/safetensors.h"

namespace ulpgate {

struct Hdf5Contents {
  struct Dataset {
    Tensor tensor;
    Metadata attributes;
  };
  Metadata attributes;
  std::map<std::string, Dataset> datasets;  ///< at the file's top
};

/// Its errors name the file. `vet` sees the file's attributes before anything else is read.
Hdf5Contents read_hdf5(const Path& path, const std::function<void(const Metadata&)>& vet = {});

/// Every part has a checksum, and the same contents give the same bytes. `path` gets all of it, or
/// stays as it was.
void write_hdf5(const Path& path, const Hdf5Contents& contents);

}  // namespace ulpgate
