#pragma once

#include "harness/check/result.h"

namespace ulpgate {

/// An output beside its golden.
struct Movement {
  std::string state;  ///< same, moved, missing, inputs_changed, recorded or refused
  Path file{};
  Index elements = 0;  ///< whose bits differ
  Index toward_fp64 = 0;
  Index away_from_fp64 = 0;
  /// What else is not as it was, by its name: the old value, and the new one.
  std::map<std::string, std::pair<std::string, std::string>> changes{};
};

/// In words and as JSON.
Annotation annotation_of(const Movement& movement);

}  // namespace ulpgate
