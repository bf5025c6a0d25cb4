// Logs go by their file's name. Where two jobs' logs have one name, their folders tell them apart.
#pragma once

#include "harness/history/entry.h"

namespace ulpgate::history {

/// A name for each of `files`, which are being added to `known` for `commit` at `time`.
std::vector<std::string> series_names(const std::vector<Path>& files,
                                      const std::vector<Entry>& known, const std::string& commit,
                                      std::int64_t time);

/// Whether `entry`, which a folder tells apart, has the very results of tonight's log of that name.
bool is_copy(const Entry& entry, const std::vector<Entry>& known);

}  // namespace ulpgate::history
