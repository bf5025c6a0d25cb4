// Pairs the files in two folders of dumps.
#pragma once

#include <string>
#include <vector>

#include "harness/base/file.h"

namespace ulpgate {

/// A path is empty if that side lacks the file.
struct FilePair {
  std::string name;
  Path expected{};
  Path actual{};
};

struct DumpFolders {
  /// Paired by their paths without the extension, so that the formats may differ.
  std::vector<FilePair> dumps;
  /// Whether they are in the order in which they were written, and not in that of their names.
  bool is_in_order_of_saving = false;
  /// Files of no known format, which may hold tensors all the same.
  std::vector<FilePair> unknown;
  /// Logs, notes, pictures and code.
  std::vector<std::string> documents;
};

/// An Error if either holds no file of tensors. Names that start with a dot are skipped.
DumpFolders pair_folders(const Path& expected, const Path& actual);

}  // namespace ulpgate
