#include "harness/runs/read/mlflow.h"

#include <re2/re2.h>
#include <sqlite3.h>

#include <algorithm>
#include <memory>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/runs/read/scan.h"

namespace ulpgate::runs {

namespace fs = std::filesystem;

bool starts_mlflow_metric(std::string_view head) {
  static const RE2 line(R"(^\d{13} \S+ -?\d+(?:\s|$))", RE2::Latin1);
  return RE2::PartialMatch(std::string(head.substr(0, 100)), line);
}

void read_mlflow_metric(Source& source, const std::string& name, Columns& columns) {
  Columns::Column& column = columns[name];
  if (!is_measurement(column.meaning.role)) {
    return;
  }
  // A metric that is logged with no step has step 0 throughout.
  std::vector<Point> points;
  source.for_each_line([&](std::string_view line, std::int64_t number, bool is_ended) {
    std::vector<std::string> words = split(line, ' ');
    words.resize(3);
    const std::optional<double> value = lone_number(words[1]);
    const std::optional<Step> step = as_step(lone_number(words[2]));
    if (value && step && is_ended) {
      points.push_back({*step, *value});
    } else {
      columns.note_unreadable(number);
    }
  });
  const bool has_steps = std::ranges::count(points, 0, &Point::step) < std::ssize(points);
  for (Step count = 0; const Point& point : points) {
    columns.begin(has_steps ? point.step : count++);
    columns.add(column, point.value);
  }
}

std::vector<Path> mlflow_metric_folders(const Path& folder) {
  const auto is_store = [](const Path& path) {
    return path.filename() == "metrics" && fs::exists(path.parent_path() / "meta.yaml") &&
           fs::is_directory(path);
  };
  if (const Path whole = fs::canonical(folder); is_store(whole)) {
    return {whole};
  }
  std::vector<Path> found;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (is_store(entry.path())) {
      found.push_back(entry.path());
    }
  }
  return found;
}

void read_mlflow_folders(const std::vector<Path>& folders, Columns& columns) {
  for (const Path& folder : folders) {
    const std::string run =
        folders.size() > 1 ? folder.parent_path().filename().string() + " - " : "";
    for (const auto& entry : fs::recursive_directory_iterator(folder)) {
      if (entry.is_regular_file()) {
        Source source(entry.path());
        read_mlflow_metric(source, run + entry.path().lexically_relative(folder).string(), columns);
      }
    }
  }
}

void read_mlflow_database(const Path& path, Columns& columns) {
  constexpr const char* query = R"(
    SELECT iif((SELECT count(DISTINCT run_uuid) FROM metrics) > 1, run_uuid || ' - ', '') || key,
           iif(max(step) OVER series > 0, step, row_number() OVER (series ORDER BY timestamp) - 1),
           value, is_nan
    FROM metrics WINDOW series AS (PARTITION BY run_uuid, key) ORDER BY timestamp, step)";
  sqlite3* opened = nullptr;
  sqlite3_open_v2(fs::absolute(path).c_str(), &opened, SQLITE_OPEN_READONLY, nullptr);
  const std::unique_ptr<sqlite3, int (*)(sqlite3*)> database(opened, sqlite3_close_v2);
  sqlite3_busy_timeout(opened, 10000);
  sqlite3_stmt* row = nullptr;
  int status = sqlite3_prepare_v2(opened, query, -1, &row, nullptr);
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement(row, sqlite3_finalize);
  while (row != nullptr && (status = sqlite3_step(row)) == SQLITE_ROW) {
    const auto* name = reinterpret_cast<const char*>(sqlite3_column_text(row, 0));
    columns.begin(as_step(sqlite3_column_double(row, 1)).value_or(0));
    columns.add(columns[name == nullptr ? "" : name],
                sqlite3_column_int(row, 3) != 0 ? NAN : sqlite3_column_double(row, 2));
  }
  if (status != SQLITE_DONE) {
    throw Error(std::string("it is a SQLite database, but cannot be read as MLflow's: ") +
                sqlite3_errmsg(opened));
  }
}

}  // namespace ulpgate::runs
