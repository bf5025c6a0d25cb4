// Parsing users' JSON. The library's own way to limit depth, a callback, takes time that is
// quadratic in the members of an object or a list.
#pragma once

#include <string_view>

#include "harness/base/error.h"

namespace ulpgate {

/// `Json` is one of nlohmann's types. Copying or printing a value recurses, so text that is nested
/// too deeply is an Error. Other faults throw the library's exceptions, unless `may_throw` is
/// false.
template <class Json>
Json parse_json(std::string_view text, bool may_throw = true) {
  constexpr int max_depth = 32;
  int depth = 0;
  bool is_in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    is_in_string = is_in_string != (c == '"');
    if (is_in_string) {
      i += c == '\\' ? 1 : 0;
    } else if (c == ']' || c == '}') {
      --depth;
    } else if ((c == '[' || c == '{') && ++depth > max_depth) {
      throw Error("its JSON is nested too deeply");
    }
  }
  return Json::parse(text, nullptr, may_throw, /*ignore_comments=*/true);
}

}  // namespace ulpgate
