// The history's SQLite file. docs/ci.md gives the format.
#pragma once

#include "harness/history/entry.h"

namespace ulpgate::history {

inline constexpr int database_version = 1;

/// Makes the database if need be, and adds all the entries or none. Returns how many were new: one
/// is known by its hash, its commit and its day.
std::size_t add_entries(const Path& database, const std::vector<Entry>& entries);

/// In the order in which they were added. Like add_entries, it throws an Error that names the file
/// if it is damaged or newer than this program, and leaves it as it is.
std::vector<Entry> read_entries(const Path& database);

}  // namespace ulpgate::history
