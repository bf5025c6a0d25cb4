#include "harness/base/text.h"

#include <algorithm>
#include <span>

#include "harness/base/strings.h"

namespace ulpgate {
namespace {

bool is_plain(char c) {
  return is_letter(c) || is_digit(c) || c == '-';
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
  std::string digits = std::to_string(number);
  const std::size_t sign = number < 0 ? 1 : 0;
  for (std::size_t end = digits.size(); end > sign + 3; end -= 3) {
    digits.insert(end - 3, ",");
  }
  return digits;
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
  std::string quoted = "'";
  for (const char c : text) {
    quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  }
  return quoted + "'";
}

std::string file_name_part(std::string_view text) {
  constexpr std::size_t longest = 80;
  std::string part(text.substr(0, longest));
  std::ranges::replace_if(part, std::not_fn(is_plain), '_');
  return part;
}

std::string printable(std::string_view text) {
  std::string result(text);
  const auto is_control = [](unsigned char c) {
    return (c < ' ' && c != '\n' && c != '\t') || c == 0x7f;
  };
  std::ranges::replace_if(result, is_control, '?');
  return result;
}

std::string stripped(std::string_view text) {
  return std::string(trimmed(text, " \t\r\n"));
}

std::string last_lines(std::string_view text, std::size_t count) {
  constexpr std::size_t most_bytes = 2000;
  std::vector<std::string> lines =
      split(text.substr(text.size() - std::min(text.size(), most_bytes)), '\n');
  std::erase_if(lines, [](const std::string& line) { return stripped(line).empty(); });
  return join(std::span(lines).last(std::min(count, lines.size())), stripped, "\n");
}

}  // namespace ulpgate
