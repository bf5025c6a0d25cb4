// Two files of tensors, or two folders of such files, by tensor name.
#pragma once

#include "harness/check/compare/compared.h"
#include "harness/check/names.h"

namespace ulpgate {

struct CompareRequest {
  Path expected;
  Path actual;
  std::optional<double> ulp;
  std::optional<Format> raw;
  std::vector<std::string> ignore;  ///< names, with the wildcards of a shell
  // With an op's inputs, from here or from the files themselves, outputs that differ are judged.
  Path inputs;
  const Op* op = nullptr;
  Settings settings;
};

/// Shapes that differ, and having nothing to compare, are Errors.
ComparedFiles compare_files(const CompareRequest& request);

}  // namespace ulpgate
