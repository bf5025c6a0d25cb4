// Times, as seconds since 1970.
#pragma once

#include <cstdint>
#include <string>

namespace ulpgate::runs {

inline constexpr std::int64_t seconds_a_day = 86400;

/// "2026-03-01", "2026-03-01T02:30:00Z" and their kin, in UTC unless they give an offset.
std::int64_t parse_date(const std::string& text);
std::string day_of(std::int64_t time);

}  // namespace ulpgate::runs
