// From what a user writes to what it names. Each function throws an Error that says what is valid.
#pragma once

#include <string>
#include <vector>

#include "harness/verdict/judgement.h"
#include "reference/op.h"

namespace ulpgate {

/// Texts by name, as in `--set eps=1e-6`.
using Settings = std::map<std::string, std::string, std::less<>>;

/// Each name once, in the order in which the op's forms first have them.
std::vector<std::string> in_any_form(
    const Op& op, const std::function<std::vector<std::string>(const Op&)>& names_of);

/// The features whose forms have `name` among those, unless the op has it without any.
std::vector<std::string> features_adding(
    const Op& op, const std::string& name,
    const std::function<std::vector<std::string>(const Op&)>& names_of);

/// The names of those that a kernel gets: all but the conventions.
std::vector<std::string> passed_attributes(const Op& op);

/// Python's None, for an argument that is left at its default.
inline bool is_none(const std::string& text) {
  return text == "null" || text == "None";
}

const Op& op_named(const std::string& name);
Format dtype_named(const std::string& name);

/// A finite number. `what` names it in the error.
double parse_real(std::string_view what, std::string_view text);
std::uint64_t parse_whole(std::string_view what, std::string_view text, std::uint64_t least = 0);

/// Those of the op's attributes that `settings` gives.
Attributes parse_attributes(const Op& op, const Settings& settings);
/// As JSON text, which parses back to the same value.
std::string to_text(const AttributeValue& value);

/// Each setting must be an attribute of one of the ops.
void require_attributes(const Settings& settings, const std::vector<const Op*>& ops,
                        bool are_for_files = true);
/// Each point that the rule allows or forbids must be one of theirs.
void require_points(const Rule& rule, const std::vector<const Op*>& ops);

}  // namespace ulpgate
