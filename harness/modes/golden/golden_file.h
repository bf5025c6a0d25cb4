// The recorded outputs of one kernel, in one dtype, on one device and arch. docs/goldens.md gives
// the format.
#pragma once

#include "harness/tensor/formats/hdf5/hdf5.h"

namespace ulpgate {

inline constexpr int golden_version = 1;

struct GoldenKey {
  std::string kernel;
  std::string dtype;
  std::string device;
  std::string arch;

  auto operator<=>(const GoldenKey&) const = default;
};

/// By the name of the case.
using Goldens = std::map<std::string, Hdf5Contents::Dataset>;

/// It lies within `folder`, whatever the names are.
Path golden_path(const Path& folder, const GoldenKey& key);

/// None if there is no such file. Throws an Error that names the file if it is damaged, newer than
/// this program, or was recorded for anything else.
Goldens read_goldens(const Path& folder, const GoldenKey& key);

/// `provenance` is of the latest recording; each case has its own too.
void write_goldens(const Path& folder, const GoldenKey& key, Goldens goldens,
                   const Metadata& provenance);

}  // namespace ulpgate
