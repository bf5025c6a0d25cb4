// The history's SQLite file. docs/nightly.md gives the format.
#pragma once

#include "harness/history/entry.h"

namespace ulpgate::history {

inline constexpr int database_version = 2;

/// Makes the database if need be, and adds all the entries or none. Returns how many were new: one
/// is known by its hash, its commit, its day, its branch and its machine.
std::size_t add_entries(const Path& database, const std::vector<Entry>& entries);

void add_marks(const Path& database, const std::vector<Mark>& marks);

/// Of any version. Like add_entries, it throws an Error that names the file
/// if it is damaged or newer than this program, and leaves it as it is.
History read_history(const Path& database);

}  // namespace ulpgate::history
