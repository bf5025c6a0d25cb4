// Small helpers for wording messages.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace ulpgate {

/// The items' texts with `separator` between them.
template <class Range, class Text = std::identity>
std::string join(const Range& items, Text text = {}, std::string_view separator = ", ") {
  std::string result;
  bool first = true;
  for (const auto& item : items) {
    result += first ? "" : separator;
    result += std::invoke(text, item);
    first = false;
  }
  return result;
}

/// The pieces between separators, without the blanks around them. Empty pieces are kept.
std::vector<std::string> split(std::string_view text, char separator);

/// Orders runs of digits by their value, so that "layer2" comes before "layer10".
bool is_naturally_before(std::string_view a, std::string_view b);

/// "1 case", "1,024 cases".
std::string counted(std::int64_t count, std::string_view noun);
std::string with_commas(std::int64_t number);

/// `text` as one word of a POSIX shell command.
std::string shell_quoted(std::string_view text);

/// `text` as a part of a file name that cannot leave its folder.
std::string file_name_part(std::string_view text);

/// With '?' in place of control characters but tabs and line ends, and of the characters that break
/// or reverse a line, so that it cannot drive a terminal.
std::string without_controls(std::string_view text);

/// The same, and no line is one that a CI runner obeys as a command.
std::string printable_lines(std::string_view text);

/// The same, as one line: a name cannot forge another line of a report.
std::string printable(std::string_view text);

/// Without the blanks and line ends around it.
std::string stripped(std::string_view text);

/// The last lines that are not blank, for quoting a program's complaint.
std::string last_lines(std::string_view text, std::size_t count);

}  // namespace ulpgate
