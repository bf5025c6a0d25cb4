// What MLflow keeps of a run: a file for each metric, or a SQLite database.
#pragma once

#include "harness/runs/read/columns.h"
#include "harness/runs/read/source.h"

namespace ulpgate::runs {

/// Whether a file starts with a time in ms, a value and a step.
bool starts_mlflow_metric(std::string_view head);
void read_mlflow_metric(Source& source, const std::string& name, Columns& columns);

/// The folder `metrics` of each run at or under `folder`.
std::vector<Path> mlflow_metric_folders(const Path& folder);
/// Where there are several runs, a series' name starts with its run's id.
void read_mlflow_folders(const std::vector<Path>& folders, Columns& columns);
void read_mlflow_database(const Path& path, Columns& columns);

}  // namespace ulpgate::runs
