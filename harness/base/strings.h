// Searching and changing text, byte by byte and whatever the locale is.
#pragma once

#include <string>
#include <string_view>

#include "harness/base/file.h"

namespace ulpgate {

inline std::string_view view_of(const MappedFile& bytes) {
  return {reinterpret_cast<const char*>(bytes.data.get()), bytes.size};
}

constexpr bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

/// As in a name, where the underscore is one.
constexpr bool is_letter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

constexpr bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

std::string_view trimmed(std::string_view text, std::string_view blanks = " \t");

std::string lower_case(std::string_view text);
std::string upper_case(std::string_view text);

/// With `to` in place of each `from`, which is not empty.
std::string replaced(std::string text, std::string_view from, std::string_view to);

/// Without the bytes that are not UTF-8.
std::string valid_utf8(std::string_view text);

}  // namespace ulpgate
