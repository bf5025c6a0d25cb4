#include "harness/cli/stale_reports.h"

#include <algorithm>

#include "harness/base/error.h"
#include "harness/base/file.h"
#include "harness/base/strings.h"
#include "harness/report/check/gate_files.h"
#include "harness/report/markup.h"

namespace ulpgate::cli {
namespace {

/// The words may be ones that the parser refuses.
std::string value_of(const std::string& option, const std::vector<std::string>& words) {
  const auto end = std::ranges::find(words, "--");
  for (auto word = words.begin(); word != end; ++word) {
    if (word->starts_with(option + "=")) {
      return word->substr(option.size() + 1);
    }
    if (*word == option && word + 1 != end && !word[1].starts_with('-')) {
      return word[1];
    }
  }
  return "";
}

/// Whether it starts as ours do. Any other file may be one that the user named by mistake.
bool is_report(const Path& file) {
  try {
    const MappedFile mapped = map_file(file);
    const std::string start = lower_case(view_of(mapped).substr(0, 16));
    return start.starts_with("<?xml") || start.starts_with("## ") || start.starts_with("<!doctype");
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

void replace_reports(const std::vector<std::string>& words, const std::string& message,
                     bool creates) {
  const std::array<std::pair<std::string, std::string>, 3> reports = {{
      {"--junit", junit_error(message)},
      {"--markdown", markdown_error(message)},
      {"--html", "<!doctype html><meta charset=utf-8><title>ulpgate: error</title><pre>" +
                     escaped(message) + "</pre>\n"},
  }};
  for (const auto& [option, text] : reports) {
    const std::string file = value_of(option, words);
    std::error_code code;
    const bool is_there = std::filesystem::exists(file, code);
    if (file.empty() || (is_there ? !is_report(file) : !creates)) {
      continue;
    }
    try {
      write_atomically(file, text);
    } catch (const Error&) {
      continue;  // the command says so itself, if it gets that far
    }
  }
}

}  // namespace ulpgate::cli
