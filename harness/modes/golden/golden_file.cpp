#include "harness/modes/golden/golden_file.h"

#include <fmt/format.h>

#include "harness/base/error.h"
#include "harness/base/format_version.h"
#include "harness/base/hash.h"
#include "harness/base/text.h"

namespace ulpgate {
namespace {

constexpr const char* format_name = "ulpgate golden";

void vet(const Path& path, const GoldenKey& key, Metadata attributes) {
  const std::string& version = attributes["format_version"];
  if (attributes["format"] != format_name || version.empty()) {
    throw Error(path.string() +
                " is not a golden. Move it away, or name another folder with --dir.");
  }
  if (version != std::to_string(golden_version)) {
    throw unknown_version(path, version, golden_version);
  }
  const GoldenKey own{attributes["kernel"], attributes["dtype"], attributes["device"],
                      attributes["arch"]};
  if (own != key) {
    throw Error(
        fmt::format("{} was recorded for {} in {} on {} {}, and cannot stand in for {} in {} on {} "
                    "{}. Move it away.",
                    path.string(), own.kernel, own.dtype, own.device, own.arch, key.kernel,
                    key.dtype, key.device, key.arch));
  }
}

}  // namespace

Path golden_path(const Path& folder, const GoldenKey& key) {
  return folder / ((key.device == "sim" ? "sim-" : "") + file_name_part(key.arch)) /
         fmt::format("{}.{}.h5", file_name_part(key.kernel), key.dtype);
}

Goldens read_goldens(const Path& folder, const GoldenKey& key) {
  const Path path = golden_path(folder, key);
  if (!std::filesystem::exists(path)) {
    return {};
  }
  Goldens goldens =
      read_hdf5(path, [&](const Metadata& attributes) { vet(path, key, attributes); }).datasets;
  for (auto& [name, golden] : goldens) {
    // Fletcher's checksum cannot tell a word of zeros from one of ones.
    if (golden.attributes["hash"] != hash_of(golden.tensor.bytes())) {
      throw Error(fmt::format("{} is damaged: the output of '{}' does not match its hash",
                              path.string(), name));
    }
  }
  return goldens;
}

void write_goldens(const Path& folder, const GoldenKey& key, Goldens goldens,
                   const Metadata& provenance) {
  for (auto& [name, golden] : goldens) {
    golden.attributes["hash"] = hash_of(golden.tensor.bytes());
  }
  Metadata attributes = provenance;
  attributes.insert({{"format", format_name},
                     {"format_version", std::to_string(golden_version)},
                     {"kernel", key.kernel},
                     {"dtype", key.dtype},
                     {"device", key.device},
                     {"arch", key.arch}});
  write_hdf5(golden_path(folder, key), {attributes, std::move(goldens)});
}

}  // namespace ulpgate
