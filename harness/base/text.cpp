#include "harness/base/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "harness/base/strings.h"

namespace ulpgate {
namespace {

bool is_plain(char c) {
  return is_letter(c) || is_digit(c) || c == '-';
}

/// The bytes of the control character with which UTF-8 text starts, or 0.
std::size_t control_length(std::string_view text) {
  const auto starts_within = [text](std::string_view first, std::string_view last) {
    const std::string_view start = text.substr(0, first.size());
    return first <= start && start <= last && start.size() == first.size();
  };
  if (const auto c = static_cast<unsigned char>(text.front()); c < 0x80) {
    return (c < ' ' && c != '\n' && c != '\t') || c == 0x7f ? 1 : 0;
  }
  if (starts_within("\xc2\x80", "\xc2\x9f")) {
    return 2;
  }
  // U+2028 to U+202E, and U+2066 to U+2069.
  // NOLINTBEGIN(misc-misleading-bidirectional)
  const bool moves_text = starts_within("\xe2\x80\xa8", "\xe2\x80\xae") ||
                          starts_within("\xe2\x81\xa6", "\xe2\x81\xa9");
  // NOLINTEND(misc-misleading-bidirectional)
  return moves_text ? 3 : 0;
}

}  // namespace

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    pieces.emplace_back(trimmed(text.substr(start, end - start)));
    start = end + 1;
  }
  return pieces;
}

std::string with_commas(std::int64_t number) {
  return fmt::format("{}{}", number < 0 ? "-" : "", fmt::group_digits(std::abs(number)));
}

bool is_naturally_before(std::string_view a, std::string_view b) {
  // A number sorts among characters as '0' does, then by its length, then by its digits.
  const auto key = [](std::string_view text) {
    std::vector<std::size_t> parts;
    while (!text.empty()) {
      std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
      parts.push_back(digits.empty() ? static_cast<unsigned char>(text.front()) : '0');
      text.remove_prefix(std::max<std::size_t>(digits.size(), 1));
      digits.remove_prefix(std::min(digits.find_first_not_of('0'), digits.size()));
      parts.push_back(digits.size());
      parts.insert(parts.end(), digits.begin(), digits.end());
    }
    return parts;
  };
  return std::pair(key(a), a) < std::pair(key(b), b);
}

std::string counted(std::int64_t count, std::string_view noun) {
  return with_commas(count) + " " + std::string(noun) + (count == 1 ? "" : "s");
}

std::string shell_quoted(std::string_view text) {
  const auto is_safe = [](char c) {
    return is_plain(c) || std::string_view("./,=+:@").find(c) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_safe)) {
    return std::string(text);
  }
  return "'" + replaced(std::string(text), "'", "'\\''") + "'";
}

std::string file_name_part(std::string_view text) {
  constexpr std::size_t longest = 80;
  std::string part(text.substr(0, longest));
  std::ranges::replace_if(part, std::not_fn(is_plain), '_');
  return part;
}

std::string without_controls(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::size_t length = control_length(text);
    result += length == 0 ? text.front() : '?';
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return result;
}

std::string printable_lines(std::string_view text) {
  // GitHub obeys "::" after any blanks at the start of a line, and "##[" anywhere, as Azure does
  // "##vso[".
  std::string result;
  bool is_at_start = true;
  const std::string safe =
      replaced(replaced(without_controls(text), "##[", "##\\["), "##vso[", "##vso\\[");
  for (std::size_t i = 0; i < safe.size(); ++i) {
    const char c = safe[i];
    result += is_at_start && safe.compare(i, 2, "::") == 0 ? "\\" : "";
    result += c;
    // Some blanks lie beyond ASCII.
    const bool may_be_blank = c == ' ' || c == '\t' || static_cast<unsigned char>(c) >= 0x80;
    is_at_start = c == '\n' || (is_at_start && may_be_blank);
  }
  return result;
}

std::string printable(std::string_view text) {
  return printable_lines(replaced(std::string(text), "\n", "\\n"));
}

std::string stripped(std::string_view text) {
  return std::string(trimmed(text, " \t\r\n"));
}

std::string last_lines(std::string_view text, std::size_t count) {
  constexpr std::size_t max_bytes = 2000;
  std::vector<std::string> lines =
      split(text.substr(text.size() - std::min(text.size(), max_bytes)), '\n');
  std::erase_if(lines, [](const std::string& line) { return stripped(line).empty(); });
  return join(std::span(lines).last(std::min(count, lines.size())), stripped, "\n");
}

}  // namespace ulpgate
