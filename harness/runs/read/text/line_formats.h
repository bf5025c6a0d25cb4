// The lines that training frameworks print. A new format is a row of the table, and a test.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

namespace ulpgate::runs {

/// Patterns for find_number(). The first that matches counts.
using Patterns = std::array<std::string_view, 3>;

enum class Clock : std::uint8_t { ms, seconds, running_ms };

struct LineFormat {
  std::string_view format;
  std::array<std::string_view, 2> markers;   ///< the line holds both
  std::array<std::string_view, 2> unless{};  ///< and neither of these
  bool is_common = false;                    ///< other programs print such lines too
  /// With none, a validation loss belongs to the latest step, and training lines are counted.
  Patterns step{};
  Patterns loss{};
  Patterns val_loss{};
  Patterns time{};
  Clock clock = Clock::ms;
  Patterns throughput{};
  Patterns grad_norm{};
  /// How many updates were skipped, as loss scaling does. If it is 0 the line must have a loss.
  Patterns skipped{};
  bool has_placeholders = false;  ///< pipeline stages without the loss print a negative one
};

/// No line fits two rows.
std::span<const LineFormat> line_formats();

}  // namespace ulpgate::runs
