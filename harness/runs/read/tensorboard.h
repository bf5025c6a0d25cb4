// TensorBoard's event files: records with checksums, each holding a protocol buffer.
#pragma once

#include "harness/runs/read/columns.h"
#include "harness/runs/read/source.h"

namespace ulpgate::runs {

bool starts_event_file(std::string_view head);

/// Adds each scalar under its tag, after `prefix`. A last record that is cut is left out.
void read_events(Source& source, const std::string& prefix, Columns& columns);

/// Reads every event file below `folder`. Subfolders are runs, but for "train" and "validation".
void read_event_folder(const Path& folder, Columns& columns);

}  // namespace ulpgate::runs
