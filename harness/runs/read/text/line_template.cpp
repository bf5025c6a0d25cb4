#include "harness/runs/read/text/line_template.h"

#include <algorithm>

#include "harness/runs/read/scan.h"

namespace ulpgate::runs {
namespace {

template <class Predicate>
void skip_while(std::string_view& text, Predicate predicate) {
  text.remove_prefix(
      static_cast<std::size_t>(std::ranges::find_if_not(text, predicate) - text.begin()));
}

/// A comma may be a decimal one, which only a full reading can tell.
std::optional<double> take_plain_number(std::string_view& text) {
  const std::string_view before = text;
  const std::optional<double> number = take_number(text);
  return std::ranges::count(before.substr(0, before.size() - text.size()), ',') == 0 ? number
                                                                                     : std::nullopt;
}

}  // namespace

LineTemplate::LineTemplate(std::string_view line, std::span<const std::size_t> wanted) {
  for (std::string_view rest = line; !rest.empty();) {
    const std::size_t at = line.size() - rest.size();
    const bool is_wanted = !wanted.empty() && wanted.front() == at;
    // The digit of "loss2" is a part of the text.
    const bool is_in_word =
        !ending_.empty() && (is_letter(ending_.back()) || is_digit(ending_.back()));
    if (!is_wanted && (!is_digit(rest.front()) || is_in_word)) {
      ending_ += rest.front();
      rest.remove_prefix(1);
      continue;
    }
    if (is_wanted) {
      wanted = wanted.subspan(1);
      if (!take_plain_number(rest) || (rest.size() > 1 && rest[0] == ',' && is_digit(rest[1]))) {
        holes_.clear();
        return;
      }
    } else {
      skip_while(rest, is_digit);
    }
    // Numbers are padded to a width.
    holes_.push_back({ending_.substr(0, ending_.find_last_not_of(' ') + 1), is_wanted});
    ending_.clear();
  }
  if (!wanted.empty()) {
    holes_.clear();
  }
}

bool LineTemplate::fits(std::string_view line, std::vector<double>& values) const {
  values.clear();
  for (const Hole& hole : holes_) {
    if (!line.starts_with(hole.before)) {
      return false;
    }
    line.remove_prefix(hole.before.size());
    skip_while(line, [](char c) { return c == ' '; });
    if (!hole.is_wanted) {
      skip_while(line, [](char c) { return is_digit(c); });
    } else if (const std::optional<double> number = take_plain_number(line)) {
      values.push_back(*number);
    } else {
      return false;
    }
  }
  return !holes_.empty() && line == ending_;
}

}  // namespace ulpgate::runs
