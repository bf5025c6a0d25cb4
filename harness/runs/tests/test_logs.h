// For tests: reads a log that is given as text.
#pragma once

#include <ostream>

#include "harness/runs/run.h"

namespace ulpgate::runs {

inline Run read_text(std::string_view text, const ReadOptions& options = {}) {
  const TemporaryFolder folder;
  write_atomically(folder.path() / "run.log", text);
  return read_run(folder.path() / "run.log", options);
}

inline std::ostream& operator<<(std::ostream& stream, const Point& point) {
  return stream << point.step << ":" << point.value;
}

}  // namespace ulpgate::runs
