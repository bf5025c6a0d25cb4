#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace ulpgate {

/// From best to worst, so that the verdict of several is the largest.
enum class Verdict : std::uint8_t { pass, inconclusive, fail };

constexpr std::string_view name_of(Verdict verdict) {
  constexpr std::array<std::string_view, 3> names = {"pass", "inconclusive", "fail"};
  return names.at(static_cast<std::size_t>(verdict));
}

}  // namespace ulpgate
