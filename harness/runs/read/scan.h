// Finding numbers in a line. A regular expression with captures is ten times too slow for the lines
// of a large log, so these do that work.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "harness/base/strings.h"
#include "harness/runs/curve.h"

namespace ulpgate::runs {

/// Takes the number with which `text` starts: 12, -1.5E+01, 1,045, nan or inf.
std::optional<double> take_number(std::string_view& text);

/// The same, if nothing follows it.
std::optional<double> lone_number(std::string_view text);

/// The number at the first place where `line` matches `pattern`. In a pattern, # is the number,
/// which may be quoted, a space is any number of blanks, and a colon is a colon or an equals sign.
/// A match never starts within a word.
std::optional<double> find_number(std::string_view line, std::string_view pattern);

/// A number that can be a step: whole, and far from overflow.
std::optional<Step> as_step(std::optional<double> number);

/// Which of the words that readers care for a line holds. One pass finds them all.
struct Hints {
  bool metric = false;
  bool trouble = false;
};
Hints hints_in(std::string_view line);

/// The line without what launchers put before it, such as "[rank3]:" or "0: ".
struct Prefixed {
  std::string_view text;
  int rank = -1;
};
Prefixed split_prefix(std::string_view line);

}  // namespace ulpgate::runs
