#include "harness/check/names.h"

#include <fmt/format.h>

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

AttributeValue parse_attribute(const Attribute& attribute, const std::string& written) {
  const std::string text = split(written, '\n').front();
  if (attribute.kind == Attribute::Kind::flag) {
    for (const auto& [yes, no] : {std::pair("true", "false"), {"True", "False"}, {"1", "0"}}) {
      if (text == yes || text == no) {
        return text == yes;
      }
    }
    throw Error(fmt::format("{} must be true or false, not '{}'", attribute.name, text));
  }
  const double value = parse_real(attribute.name, text);
  const bool positive = attribute.kind == Attribute::Kind::positive;
  if (value < 0 || (positive && value == 0)) {
    throw Error(fmt::format("{} must be {}, not {}", attribute.name,
                            positive ? "positive" : "0 or more", text));
  }
  return value;
}

/// `name` must be that of one of the `items` of one of the ops.
template <class Item>
void require_among(std::string_view kind, const std::string& name,
                   const std::vector<const Op*>& ops, std::vector<Item> Op::* items) {
  std::vector<std::string> valid;
  for (const Op* op : ops) {
    if (std::ranges::count(op->*items, name, &Item::name) > 0) {
      return;
    }
    valid.push_back(op->name + " has " +
                    ((op->*items).empty() ? "none" : join(op->*items, &Item::name)));
  }
  throw Error(fmt::format("unknown {} '{}': {}.", kind, name, join(valid, {}, "; ")));
}

}  // namespace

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
    // Python's None, for an argument that is left at its default.
    if (setting != settings.end() && setting->second != "null" && setting->second != "None") {
      attributes[attribute.name] = parse_attribute(attribute, setting->second);
    }
  }
  return attributes;
}

std::string to_text(const AttributeValue& value) {
  return std::visit([](auto held) { return fmt::format("{}", held); }, value);
}

void require_attributes(const Settings& settings, const std::vector<const Op*>& ops) {
  for (const auto& [name, text] : settings) {
    require_among("attribute", name, ops, &Op::attributes);
  }
  for (const Op* op : ops) {
    parse_attributes(*op, settings);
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
