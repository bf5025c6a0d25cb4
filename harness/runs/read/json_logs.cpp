#include "harness/runs/read/json_logs.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>

#include "harness/base/error.h"
#include "harness/base/json_text.h"
#include "harness/runs/read/json_benchmarks.h"
#include "harness/runs/read/json_numbers.h"
#include "harness/runs/read/scan.h"

namespace ulpgate::runs {
namespace {

/// Python writes NaN and Infinity bare, which JSON forbids, so they are quoted first.
Json parse_python_json(std::string_view text, bool throws) {
  static const RE2 token(R"(("(?:[^"\\]|\\.)*"?|[^"NI-]+)|(NaN|-?Infinity)|((?s:.)))", RE2::Latin1);
  if (!contains(text, "NaN") && !contains(text, "Infinity")) {
    return parse_json<Json>(valid_utf8(text), throws);
  }
  std::string strict;
  std::array<std::string, 3> parts;
  for (re2::StringPiece rest(text.data(), text.size());
       RE2::Consume(&rest, token, parts.data(), &parts[1], &parts[2]);) {
    strict += parts[1].empty() ? parts[0] + parts[2] : '"' + parts[1] + '"';
  }
  return parse_json<Json>(valid_utf8(strict), throws);
}

using Cells = std::vector<Columns::Cell>;

void gather(const Json& object, const std::string& prefix, Columns& columns, Cells& cells) {
  for (const auto& [key, value] : object.items()) {
    if (value.is_object()) {
      gather(value, prefix + key + "/", columns, cells);
      continue;
    }
    Columns::Cell cell{&columns[prefix + key], number_of(value)};
    if (!cell.number && !value.is_null()) {
      cell.text = value.is_string() ? std::string_view(value.get_ref<const std::string&>()) : "[]";
      cell.number = time_in(cell.text, cell.column->meaning);
    }
    cells.push_back(cell);
  }
}

/// A Trainer's closing summary gives means over the whole run.
bool is_summary(const Json& record) {
  return record.contains("train_runtime") && !record.contains("loss") &&
         !record.contains("eval_loss");
}

bool read_record(const Json& record, std::int64_t number, Columns& columns) {
  Cells cells;
  if (is_summary(record)) {
    constexpr const char* rate = "train_steps_per_second";
    cells = {{&columns[rate], number_at(record, rate)}};
    return record.contains(rate) &&
           columns.add_record(cells, as_step(number_at(record, "step", NAN)), {});
  }
  if (record.is_object()) {
    gather(record, "", columns, cells);
  }
  if (!record.is_object() || std::ranges::any_of(cells, [](const Columns::Cell& cell) {
        const Meaning& meaning = cell.column->meaning;
        return meaning.role == Role::loss && !meaning.is_special && !cell.number &&
               !cell.text.empty();
      })) {
    columns.note_unreadable(number);
  }
  const auto plainest = [&](Role role) {
    const Columns::Cell* best = nullptr;
    for (const Columns::Cell& cell : cells) {
      const Meaning& meaning = cell.column->meaning;
      if (meaning.role == role && cell.number &&
          (best == nullptr || meaning.remoteness < best->column->meaning.remoteness)) {
        best = &cell;
      }
    }
    return best == nullptr ? std::nullopt : best->number;
  };
  return columns.add_record(cells, as_step(plainest(Role::step)), plainest(Role::epoch));
}

void read_records(const Json& records, Columns& columns) {
  std::int64_t number = 0;
  for (const Json& record : records) {
    read_record(record, ++number, columns);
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

Run read_document(const Json& document, const ReadOptions& options) {
  if (is_benchmark_report(document)) {
    return read_benchmark_report(document);
  }
  Run run;
  Columns columns(options);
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
    if (document.is_array()) {
      read_records(document, columns);
    } else {
      read_record(document, 1, columns);
    }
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
         parse_python_json(head.substr(0, end), false).is_discarded();
}

Run read_json_document(std::string_view text, const ReadOptions& options) {
  try {
    return read_document(parse_python_json(text, true), options);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    throw Error(fmt::format("its JSON is cut short, damaged or of an unknown kind:{}",
                            message.substr(message.find(']') + 1, 200)));
  }
}

bool read_json_line(std::string_view line, std::int64_t number, Columns& columns) {
  return read_record(parse_python_json(line, false), number, columns);
}

}  // namespace ulpgate::runs
