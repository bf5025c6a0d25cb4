#include "harness/runs/date.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <array>
#include <chrono>

#include "harness/base/error.h"

namespace ulpgate::runs {

std::int64_t parse_date(const std::string& text) {
  static const RE2 form(
      R"((\d{4})-(\d\d)-(\d\d)(?:[T ](\d\d):(\d\d)(?::(\d\d)(?:\.\d+)?)? ?(?:Z|UTC|([-+])(\d\d):?(\d\d))?)?)");
  int year = 0;
  unsigned month = 0;
  unsigned day = 0;
  std::array<std::string, 6> parts;
  const bool is_read = RE2::FullMatch(text, form, &year, &month, &day, parts.data(), &parts[1],
                                      &parts[2], &parts[3], &parts[4], &parts[5]);
  const auto number = [&](std::size_t place) { return std::stoll("0" + parts.at(place)); };
  const std::chrono::year_month_day date{std::chrono::year(year), std::chrono::month(month),
                                         std::chrono::day(day)};
  if (!is_read || !date.ok() || year < 1970 || number(0) > 23 || number(1) > 59 || number(2) > 60) {
    throw Error("'" + text + "' is not a date such as 2026-03-01 or 2026-03-01T02:30:00Z");
  }
  const std::int64_t offset = (parts[3] == "-" ? -1 : 1) * (3600 * number(4) + 60 * number(5));
  return std::chrono::sys_days(date).time_since_epoch().count() * seconds_a_day + 3600 * number(0) +
         60 * number(1) + number(2) - offset;
}

std::string day_of(std::int64_t time) {
  const std::chrono::year_month_day date{
      std::chrono::sys_days(std::chrono::days(time / seconds_a_day))};
  return fmt::format("{}-{:02}-{:02}", static_cast<int>(date.year()),
                     static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()));
}

}  // namespace ulpgate::runs
