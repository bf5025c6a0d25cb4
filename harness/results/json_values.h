// What every JSON report is made of. Keep it out of other headers: the library's own is heavy.
#pragma once

#include <cmath>
#include <nlohmann/json.hpp>
#include <string>

namespace ulpgate::json {

using Json = nlohmann::ordered_json;

/// The whole object as one line, with the schema and the verdict first.
inline std::string finish(std::string_view verdict, const Json& rest) {
  constexpr int schema = 1;
  Json object = {{"schema", schema}, {"verdict", verdict}};
  object.update(rest);
  return object.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

inline Json number(double value) {
  if (std::isfinite(value)) {
    return value;
  }
  const char* infinite = value > 0 ? "inf" : "-inf";
  return std::isnan(value) ? "nan" : infinite;
}

/// A whole number, where it is finite and fits.
inline Json count(double value) {
  return value < 0x1p63 ? Json(static_cast<std::int64_t>(value)) : number(value);
}

inline Json text_or_null(std::string_view text) {
  return text.empty() ? Json() : Json(text);
}

}  // namespace ulpgate::json
