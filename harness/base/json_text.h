// Parsing users' JSON. The library's own way to limit depth, a callback, takes time that is
// quadratic in the members of an object or a list.
#pragma once

#include <new>
#include <string_view>

#include "harness/base/error.h"

namespace ulpgate {

/// Throws an Error unless there is memory for a document of this many values. The library aborts if
/// it runs out, since freeing a document takes memory too.
inline void require_room_for_json(std::size_t values) {
  constexpr std::size_t max_values = 20'000'000;
  constexpr std::size_t bytes_per_value = 128;
  if (values > max_values) {
    throw Error("its JSON has more than the limit of 20 million values");
  }
  void* const volatile room = ::operator new(values * bytes_per_value, std::nothrow);
  if (room == nullptr) {
    throw Error("there is not enough memory to read its JSON");
  }
  ::operator delete(room);
}

/// `Json` is one of nlohmann's types. Copying or printing a value recurses, so text that is nested
/// too deeply is an Error. Other faults throw the library's exceptions, unless `may_throw` is
/// false.
template <class Json>
Json parse_json(std::string_view text, bool may_throw = true) {
  constexpr int max_depth = 64;
  int depth = 0;
  std::size_t values = 0;
  bool is_in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    is_in_string = is_in_string != (c == '"');
    values += !is_in_string && (c == ',' || c == '[' || c == '{') ? 1 : 0;
    if (is_in_string) {
      i += c == '\\' ? 1 : 0;
    } else if (c == ']' || c == '}') {
      --depth;
    } else if ((c == '[' || c == '{') && ++depth > max_depth) {
      throw Error("its JSON is nested too deeply: past the limit of 64 levels");
    }
  }
  require_room_for_json(values);
  return Json::parse(text, nullptr, may_throw, /*ignore_comments=*/true);
}

}  // namespace ulpgate
