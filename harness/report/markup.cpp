#include "harness/report/markup.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>

#include "harness/base/text.h"

namespace ulpgate {

std::string well_formed(std::string_view text) {
  static const RE2 characters(
      R"((?:[\x00-\x7f]|[\xc2-\xdf][\x80-\xbf]|\xe0[\xa0-\xbf][\x80-\xbf]|[\xe1-\xec\xee][\x80-\xbf]{2})"
      R"(|\xed[\x80-\x9f][\x80-\xbf]|\xef[\x80-\xbe][\x80-\xbf]|\xef\xbf[\x80-\xbd])"
      R"(|\xf0[\x90-\xbf][\x80-\xbf]{2}|[\xf1-\xf3][\x80-\xbf]{3}|\xf4[\x80-\x8f][\x80-\xbf]{2})*)",
      RE2::Latin1);
  std::string result = without_controls(text);
  re2::StringPiece rest(result);
  while (RE2::Consume(&rest, characters) && !rest.empty()) {
    result[result.size() - rest.size()] = '?';
  }
  return result;
}

std::string escaped(std::string_view text) {
  std::string result;
  for (const char c : well_formed(text)) {
    const bool is_markup = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    result += is_markup ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return result;
}

std::string markdown_text(std::string_view text) {
  static const RE2 markup(R"([\\`*\[\]<>|~&$!]|\b_|_\b)");
  // GitHub links these even after a backslash, but not across an invisible word joiner.
  static const RE2 link(R"((@|#|:/|www))");
  std::string result = well_formed(text);
  std::ranges::replace(result, '\n', ' ');
  RE2::GlobalReplace(&result, markup, R"(\\\0)");
  RE2::GlobalReplace(&result, link, R"(\1&#8288;)");
  return result;
}

std::string markdown_block(std::string_view text, std::string_view language) {
  std::string fence = "```";
  while (text.find(fence) != std::string_view::npos) {
    fence += '`';
  }
  return fmt::format("{0}{1}\n{2}{3}{0}\n", fence, language, well_formed(text),
                     text.ends_with('\n') ? "" : "\n");
}

std::string markdown_table(const std::vector<TableRow>& rows) {
  std::string text;
  for (const TableRow& row : rows) {
    const bool is_head = text.empty();
    text += "| " + join(row, markdown_text, " | ") + " |\n";
    if (is_head) {
      text += "|" + join(row, [](const std::string&) { return "---|"; }, "") + "\n";
    }
  }
  return text;
}

}  // namespace ulpgate
