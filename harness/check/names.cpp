#include "harness/check/names.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "harness/base/error.h"
#include "harness/base/text.h"

namespace ulpgate {
namespace {

template <class T>
bool read_whole_text(std::string_view text, T& value) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end();
}

IntegerPair parse_pair(const Attribute& attribute, const std::string& text) {
  static const RE2 form(R"(\s*[\[(]\s*(-?\d{1,15})(?:\s*,\s*|\s+)(-?\d{1,15})\s*[\])]\s*)");
  const std::int64_t least = attribute.kind == Attribute::Kind::bounds ? 0 : 1;
  IntegerPair pair{};
  if (!RE2::FullMatch(text, form, pair.data(), &pair[1]) ||
      std::ranges::any_of(pair, [=](std::int64_t each) { return each < least && each != -1; })) {
    throw Error(
        fmt::format("{} must be two whole numbers such as [128,{}], each {} or more, or -1 for no "
                    "limit; not '{}'",
                    attribute.name, least, least, text));
  }
  return pair;
}

AttributeValue parse_attribute(const Attribute& attribute, const std::string& written) {
  using Kind = Attribute::Kind;
  const std::string text = split(written, '\n').front();
  if (attribute.kind == Kind::flag) {
    for (const auto& [yes, no] : {std::pair("true", "false"), {"True", "False"}, {"1", "0"}}) {
      if (text == yes || text == no) {
        return text == yes;
      }
    }
    throw Error(fmt::format("{} must be true or false, not '{}'", attribute.name, text));
  }
  if (attribute.kind == Kind::word) {
    for (const std::string& word : attribute.words) {
      if (text == word || text == '"' + word + '"') {
        return word;
      }
    }
    throw Error(fmt::format("{} must be {}, not '{}'", attribute.name,
                            join(attribute.words, {}, " or "), text));
  }
  if (attribute.kind == Kind::bounds || attribute.kind == Kind::extents) {
    return parse_pair(attribute, written);
  }
  const double value = parse_real(attribute.name, text);
  const bool is_whole = value == std::round(value) && std::abs(value) <= 0x1p53;
  const std::map<Kind, std::pair<bool, const char*>> demands = {
      {Kind::real, {true, ""}},
      {Kind::non_negative, {value >= 0, "0 or more"}},
      {Kind::positive, {value > 0, "positive"}},
      {Kind::share, {value >= 0 && value <= 1, "from 0 to 1"}},
      {Kind::integer, {is_whole, "a whole number"}},
      {Kind::count, {is_whole && value >= 1, "a whole number, 1 or more"}}};
  if (const auto [is_met, demand] = demands.at(attribute.kind); !is_met) {
    throw Error(fmt::format("{} must be {}, not {}", attribute.name, demand, text));
  }
  if (attribute.kind == Kind::integer || attribute.kind == Kind::count) {
    return static_cast<std::int64_t>(value);
  }
  return value;
}

/// `name` must be that of one of the `items` of one of the ops.
template <class Item>
void require_among(std::string_view kind, const std::string& name,
                   const std::vector<const Op*>& ops, std::vector<Item> Op::* items) {
  std::vector<std::string> valid;
  for (const Op* op : ops) {
    const std::vector<std::string> names = in_any_form(*op, [&](const Op& form) {
      std::vector<std::string> own;
      std::ranges::transform(form.*items, std::back_inserter(own), &Item::name);
      return own;
    });
    if (std::ranges::count(names, name) > 0) {
      return;
    }
    valid.push_back(op->name + " has " + (names.empty() ? "none" : join(names)));
  }
  throw Error(fmt::format("unknown {} '{}': {}.", kind, name, join(valid, {}, "; ")));
}

}  // namespace

std::vector<std::string> in_any_form(
    const Op& op, const std::function<std::vector<std::string>(const Op&)>& names_of) {
  std::vector<std::string> all;
  for (const Op* form : main_forms(op)) {
    for (const std::string& name : names_of(*form)) {
      if (std::ranges::count(all, name) == 0) {
        all.push_back(name);
      }
    }
  }
  return all;
}

std::vector<std::string> features_adding(
    const Op& op, const std::string& name,
    const std::function<std::vector<std::string>(const Op&)>& names_of) {
  std::vector<std::string> features;
  for (const Op* form : main_forms(op)) {
    Features own = form->features;
    own.erase(backward_feature);
    if (std::ranges::count(names_of(*form), name) == 0) {
      continue;
    }
    if (own.empty()) {
      return {};
    }
    if (features.empty() || features.back() != *own.begin()) {
      features.push_back(*own.begin());
    }
  }
  return features;
}

std::vector<std::string> passed_attributes(const Op& op) {
  std::vector<std::string> names;
  for (const Attribute& attribute : op.attributes) {
    if (!attribute.is_convention()) {
      names.push_back(attribute.name);
    }
  }
  return names;
}

const Op& op_named(const std::string& name) {
  if (const Op* op = find_op(name)) {
    return *op;
  }
  throw Error(fmt::format("unknown op '{}'. The ops are {}.", name, join(all_ops(), &Op::name)));
}

Format dtype_named(const std::string& name) {
  if (const std::optional<Format> format = parse_format(name)) {
    return *format;
  }
  const auto format_name = [](Format format) { return name_of(format); };
  throw Error(
      fmt::format("unknown dtype '{}'. The dtypes are {}.", name, join(all_formats, format_name)));
}

double parse_real(std::string_view what, std::string_view text) {
  double value = 0;
  if (!read_whole_text(text.substr(text.starts_with('+') ? 1 : 0), value) ||
      !std::isfinite(value)) {
    throw Error(fmt::format("{} must be a number such as 0.5 or 1e-6, not '{}'", what, text));
  }
  return value;
}

std::uint64_t parse_whole(std::string_view what, std::string_view text, std::uint64_t least) {
  std::int64_t value = 0;
  if (!read_whole_text(text, value) || std::cmp_less(value, least)) {
    throw Error(fmt::format("{} must be a whole number, {} or more, not '{}'", what, least, text));
  }
  return static_cast<std::uint64_t>(value);
}

Attributes parse_attributes(const Op& op, const Settings& settings) {
  Attributes attributes;
  for (const Attribute& attribute : op.attributes) {
    const auto setting = settings.find(attribute.name);
    if (setting != settings.end() && !is_none(setting->second)) {
      attributes[attribute.name] = parse_attribute(attribute, setting->second);
    }
  }
  return attributes;
}

std::string to_text(const AttributeValue& value) {
  if (const auto* pair = std::get_if<IntegerPair>(&value)) {
    return fmt::format("[{}]", fmt::join(*pair, ","));
  }
  const std::string text =
      std::visit([](const auto& held) { return fmt::format("{}", held); }, value);
  return std::holds_alternative<std::string>(value) ? '"' + text + '"' : text;
}

void require_attributes(const Settings& settings, const std::vector<const Op*>& ops,
                        bool are_for_files) {
  for (const auto& [name, text] : settings) {
    // A scale that is one number may be set as an attribute is.
    const auto is_scale = [&name = name](const Op* op) {
      return std::ranges::any_of(main_forms(*op), [&](const Op* form) {
        const auto input = std::ranges::find(form->inputs, name, &Input::name);
        return input != form->inputs.end() && input->broadcasts && input->holds == Holds::fp32;
      });
    };
    if (!are_for_files || std::ranges::none_of(ops, is_scale)) {
      require_among("attribute", name, ops, &Op::attributes);
    }
  }
  for (const Op* op : ops) {
    for (const Op* form : main_forms(*op)) {
      parse_attributes(*form, settings);
    }
  }
}

void require_points(const Rule& rule, const std::vector<const Op*>& ops) {
  for (const Points* points : {&rule.allow, &rule.forbid}) {
    for (const std::string& point : *points) {
      require_among("rounding point", point, ops, &Op::points);
      if (rule.allow.contains(point) && rule.forbid.contains(point)) {
        throw Error(fmt::format("'{}' is both allowed and forbidden", point));
      }
    }
  }
}

}  // namespace ulpgate
