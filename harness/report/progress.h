#pragma once

#include <chrono>
#include <cstddef>
#include <ostream>

namespace ulpgate {

/// On a terminal, one line that is rewritten and finally erased. Elsewhere, a plain line for each
/// tenth of the work.
class ProgressLine {
 public:
  ProgressLine(std::ostream& stream, bool is_terminal)
      : stream_(stream), is_terminal_(is_terminal) {}
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  void show(std::size_t done, std::size_t all);

 private:
  std::ostream& stream_;
  bool is_terminal_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::size_t tenths_shown_ = 0;
};

}  // namespace ulpgate
