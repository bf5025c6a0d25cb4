// Numbers in JSON, which some writers quote.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "harness/runs/read/scan.h"

namespace ulpgate::runs {

using Json = nlohmann::json;

inline std::optional<double> number_of(const Json& value) {
  if (value.is_string()) {
    return lone_number(trimmed(value.get_ref<const std::string&>()));
  }
  return value.is_number() ? std::optional(value.get<double>()) : std::nullopt;
}

inline double number_at(const Json& object, const char* key, double otherwise = 0) {
  return object.contains(key) ? number_of(object[key]).value_or(otherwise) : otherwise;
}

}  // namespace ulpgate::runs
