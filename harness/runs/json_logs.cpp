#include "harness/runs/json_logs.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/error.h"
#include "harness/runs/json_benchmarks.h"
#include "harness/runs/json_numbers.h"
#include "harness/runs/scan.h"

namespace ulpgate::runs {
namespace {

/// Python writes NaN and Infinity bare, which JSON forbids. This quotes them, and checks the depth.
std::string made_strict(std::string_view text) {
  std::string strict;
  std::size_t depth = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    const std::string_view rest = text.substr(at);
    if (in_string) {
      in_string = c != '"';
      strict += c == '\\' ? text.substr(at++, 2) : rest.substr(0, 1);
    } else if (rest.starts_with("NaN") || rest.starts_with("Infinity") ||
               rest.starts_with("-Infinity")) {
      const std::size_t length = c == 'N' ? 3 : rest.find('y') + 1;
      strict += fmt::format("\"{}\"", rest.substr(0, length));
      at += length - 1;
    } else {
      in_string = c == '"';
      depth += c == '[' || c == '{' ? 1 : 0;
      depth -= (c == ']' || c == '}') && depth > 0 ? 1 : 0;
      strict += c;
    }
    if (depth > deepest_json) {
      throw Error(fmt::format("its JSON is nested deeper than the limit of {}", deepest_json));
    }
  }
  return strict;
}

/// Bytes that are not UTF-8 would stop the parser, and no number depends on them.
Json parse_leniently(std::string_view text, bool throws) {
  std::string strict = made_strict(text);
  if (Json parsed = Json::parse(strict, nullptr, false); !parsed.is_discarded()) {
    return parsed;
  }
  std::ranges::replace_if(strict, [](unsigned char c) { return c >= 0x80; }, '?');
  return Json::parse(strict, nullptr, throws);
}

using Values = std::vector<std::pair<Columns::Column*, double>>;

/// Returns false if a loss is there and is no number. Some writers turn NaN into null.
bool gather(const Json& object, const std::string& prefix, Columns& columns, Values& values) {
  bool is_readable = true;
  for (const auto& [key, value] : object.items()) {
    if (value.is_object()) {
      is_readable = gather(value, prefix + key + "/", columns, values) && is_readable;
    } else if (const std::optional<double> number = number_of(value)) {
      values.emplace_back(&columns[prefix + key], *number);
    } else if (columns[prefix + key].meaning.role == Role::loss) {
      is_readable = false;
    }
  }
  return is_readable;
}

bool read_record(const Json& record, std::int64_t number, Columns& columns) {
  Values values;
  if (!record.is_object() || !gather(record, "", columns, values)) {
    columns.note_unreadable(number);
  }
  std::ranges::stable_sort(values, {},
                           [](const auto& entry) { return entry.first->meaning.remoteness; });
  const auto first = [&](Role role) {
    const auto found = std::ranges::find(
        values, role, [](const auto& entry) { return entry.first->meaning.role; });
    return found == values.end() ? std::nullopt : std::optional(found->second);
  };
  if (std::ranges::none_of(
          values, [](const auto& entry) { return entry.first->meaning.role >= Role::loss; })) {
    return false;
  }
  columns.begin(as_step(first(Role::step)), first(Role::epoch));
  for (const auto& [column, value] : values) {
    columns.add(*column, value);
  }
  return true;
}

void read_records(const Json& records, Columns& columns) {
  std::int64_t number = 0;
  for (const Json& record : records) {
    ++number;
    // A Trainer's closing summary gives means over the whole run.
    if (!record.contains("train_runtime")) {
      read_record(record, number, columns);
    }
  }
}

/// The values are by step, or a list with a first step and an interval.
void read_golden(const Json& document, Columns& columns) {
  for (const auto& [name, series] : document.items()) {
    if (!series.is_object() || !series.contains("values")) {
      continue;
    }
    double place = 0;
    for (const auto& [key, value] : series["values"].items()) {
      const double listed =
          number_at(series, "start_step") + place++ * number_at(series, "step_interval", 1);
      const std::optional<Step> step =
          as_step(series["values"].is_object() ? number_of(key) : listed);
      // The string "nan" pads steps that have no value.
      if (const std::optional<double> number = number_of(value); step && number && value != "nan") {
        columns.begin(step);
        columns.add(columns[name], *number);
      }
    }
  }
}

Run read_document(const Json& document, const std::string& series) {
  if (is_benchmark_report(document)) {
    return read_benchmark_report(document);
  }
  Run run;
  Columns columns(series);
  const auto has_values = [](const Json& item) {
    return item.is_object() && item.contains("values");
  };
  if (document.contains("log_history")) {
    run.format = "hf_trainer_state";
    read_records(document["log_history"], columns);
  } else if (document.is_object() && std::ranges::any_of(document, has_values)) {
    run.format = "megatron_golden";
    read_golden(document, columns);
  } else {
    run.format = "json";
    read_records(document.is_array() ? document : Json::array({document}), columns);
  }
  columns.choose(run);
  return run;
}

}  // namespace

bool starts_json_document(std::string_view head) {
  head = trimmed(head, " \t\r\n");
  const std::string_view inside =
      trimmed(head.substr(std::min<std::size_t>(head.size(), 1), 64), " \t\r\n");
  const bool is_object = head.starts_with('{') && inside.starts_with('"');
  if (!is_object &&
      !(head.starts_with('[') && (inside.starts_with('{') || inside.starts_with("[[")))) {
    return false;
  }
  // In JSON Lines, the first line is a whole object and more follows.
  const std::size_t end = head.find_first_of("\r\n\x1b");
  return end == std::string_view::npos || !is_object ||
         parse_leniently(head.substr(0, end), false).is_discarded();
}

Run read_json_document(std::string_view text, const std::string& series) {
  try {
    return read_document(parse_leniently(text, true), series);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    throw Error(fmt::format("its JSON is cut short, damaged or of an unknown kind:{}",
                            message.substr(message.find(']') + 1, 200)));
  }
}

bool read_json_line(std::string_view line, std::int64_t number, Columns& columns) {
  return read_record(parse_leniently(line, false), number, columns);
}

}  // namespace ulpgate::runs
