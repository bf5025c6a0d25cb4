#include "harness/cli/command.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>
#include <filesystem>
#include <sstream>
#include <utility>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/check/names.h"

namespace ulpgate::cli {
namespace {

/// At each comma, but for that of "window=[8,0]".
std::vector<std::string> split_outside_brackets(const std::string& text) {
  std::vector<std::string> items;
  for (const std::string& part : split(text, ',')) {
    if (!items.empty() && items.back().find("=[") != std::string::npos &&
        !items.back().ends_with(']')) {
      items.back() += "," + part;
    } else {
      items.push_back(part);
    }
  }
  return items;
}

namespace po = boost::program_options;

Options all_options(const Subcommand& command) {
  Options options = command.options;
  if (command.has_json) {
    options.push_back({"json", "", "print one JSON object in place of the text"});
  }
  options.push_back({"help", "", "show this"});
  return options;
}

po::options_description describe(const Subcommand& command) {
  constexpr unsigned line_length = 100;
  po::options_description description("Options", line_length, line_length / 2);
  for (const Option& option : all_options(command)) {
    if (option.value.empty()) {
      description.add_options()(option.name == "help" ? "help,h" : option.name.c_str(),
                                option.help.c_str());
    } else {
      description.add_options()(option.name.c_str(),
                                po::value<std::string>()->value_name(option.value),
                                option.help.c_str());
    }
  }
  return description;
}

/// Joins an option to a value that looks like a flag, which the parser would take for one.
std::vector<std::string> with_values_joined(const Subcommand& command,
                                            const std::vector<std::string>& words) {
  std::vector<std::string> joined;
  bool wants_value = false;
  for (const std::string& word : words) {
    if (std::exchange(wants_value, false)) {
      joined.back() += "=" + word;
    } else {
      joined.push_back(word);
      wants_value = std::ranges::any_of(command.options, [&](const Option& option) {
        return option.takes_flags && word == "--" + option.name;
      });
    }
  }
  return joined;
}

}  // namespace

Options operator+(Options first, const Options& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Arguments parse_arguments(const Subcommand& command, const std::vector<std::string>& words) {
  // No abbreviations: a script that used one would break when a flag is added.
  constexpr int style = po::command_line_style::unix_style ^ po::command_line_style::allow_guessing;
  const po::options_description description = describe(command);
  std::vector<po::option> parsed;
  try {
    parsed = po::command_line_parser(with_values_joined(command, words))
                 .options(description)
                 .style(style)
                 .run()
                 .options;
  } catch (const po::unknown_option& error) {
    throw Error(fmt::format(
        "unknown flag '{}'. `{}` takes {}.", error.get_option_name(), command.name,
        join(all_options(command), [](const Option& each) { return "--" + each.name; })));
  } catch (const po::error& error) {
    throw Error(fmt::format("{}. See `ulpgate {} --help`.", error.what(), command.name));
  }
  Arguments::Values values;
  std::vector<std::string> operands;
  for (const po::option& option : parsed) {
    const std::string value = option.value.empty() ? "" : option.value.front();
    if (option.string_key.empty() && command.operands.empty()) {
      throw Error(fmt::format("unexpected '{}': `{}` takes only flags. See `ulpgate {} --help`.",
                              value, command.name, command.name));
    }
    const auto known = std::ranges::find(command.options, option.string_key, &Option::name);
    if (known != command.options.end() && !known->takes_flags && value.starts_with("--")) {
      throw Error(fmt::format("--{} needs a value", option.string_key));
    }
    (option.string_key.empty() ? operands : values[option.string_key]).push_back(value);
  }
  return {values, operands};
}

std::string help_for(const Subcommand& command) {
  std::ostringstream options;
  options << describe(command);
  return fmt::format("Usage: ulpgate {} [options]{}{}\n\n{}.\n\n{}\nExample:\n  {}\n", command.name,
                     command.operands.empty() ? "" : " ", command.operands, command.summary,
                     options.str(), command.example);
}

std::optional<std::string> Arguments::single(std::string_view name) const {
  const auto found = values_.find(name);
  if (found == values_.end()) {
    return std::nullopt;
  }
  if (found->second.size() > 1 || found->second.front().empty()) {
    throw Error(fmt::format("--{} takes one value", name));
  }
  return found->second.front();
}

std::vector<std::string> Arguments::all(std::string_view name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? std::vector<std::string>() : found->second;
}

std::vector<std::string> Arguments::items(std::string_view name, bool are_files) const {
  std::vector<std::string> result;
  const auto found = values_.find(name);
  if (found == values_.end()) {
    return result;
  }
  for (const std::string& value : found->second) {
    std::error_code ignored;
    const bool is_whole = are_files && std::filesystem::exists(value, ignored);
    for (const std::string& item : is_whole ? std::vector{value} : split_outside_brackets(value)) {
      if (item.empty()) {
        throw Error(fmt::format("--{} '{}' has an empty item", name, value));
      }
      if (std::ranges::count(result, item) == 0) {
        result.push_back(item);
      }
    }
  }
  return result;
}

std::vector<std::string> Arguments::list(std::string_view name) const {
  return items(name, false);
}

std::vector<std::string> Arguments::files(std::string_view name) const {
  return items(name, true);
}

std::map<std::string, std::string, std::less<>> Arguments::pairs(std::string_view name) const {
  std::map<std::string, std::string, std::less<>> result;
  for (const std::string& item : list(name)) {
    const std::vector<std::string> sides = split(item, '=');
    if (sides.size() != 2) {
      throw Error(fmt::format("--{} takes NAME=VALUE, not '{}'", name, item));
    }
    if (!result.emplace(sides[0], sides[1]).second) {
      throw Error(fmt::format("--{} gives '{}' twice", name, sides[0]));
    }
  }
  return result;
}

std::optional<double> read_timeout(const Arguments& arguments) {
  constexpr double longest = 1e9;
  const std::optional<std::string> text = arguments.single("timeout");
  if (!text) {
    return std::nullopt;
  }
  const double seconds = parse_real("--timeout", *text);
  if (seconds <= 0) {
    throw Error("--timeout must be more than 0 seconds, not " + *text);
  }
  return std::min(seconds, longest);
}

std::optional<double> read_share(const Arguments& arguments, const std::string& name) {
  const std::optional<std::string> text = arguments.single(name);
  if (!text) {
    return std::nullopt;
  }
  const bool is_percent = text->ends_with('%');
  const double share =
      parse_real("--" + name, text->substr(0, text->size() - (is_percent ? 1 : 0)));
  if (share < 0 || (!is_percent && share >= 1)) {
    throw Error("--" + name +
                " takes a percentage such as 2%, or a share below 1 such as 0.02, not " + *text);
  }
  return is_percent ? share / 100 : share;
}

}  // namespace ulpgate::cli
