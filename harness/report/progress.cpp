#include "harness/report/progress.h"

#include <fmt/format.h>

#include <utility>

namespace ulpgate {
namespace {

constexpr std::string_view erase_line = "\r\x1b[K";

}  // namespace

ProgressLine::~ProgressLine() {
  if (is_terminal_) {
    stream_ << erase_line << std::flush;
  }
}

void ProgressLine::show(std::size_t done, std::size_t all) {
  const double seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  const std::string count = fmt::format("checked {} of {} cases", done, all);
  if (is_terminal_) {
    const double left = seconds * static_cast<double>(all - done) / static_cast<double>(done);
    stream_ << fmt::format("{}{}, about {:.0f} s left", erase_line, count, left) << std::flush;
  } else if (const std::size_t tenths = 10 * done / all; tenths > tenths_shown_) {
    tenths_shown_ = tenths;
    stream_ << fmt::format("{} in {:.0f} s\n", count, seconds) << std::flush;
  }
}

}  // namespace ulpgate
