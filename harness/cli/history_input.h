// The files that `history add` and `history compare` are given, as entries.
#pragma once

#include "harness/cli/command.h"
#include "harness/history/entry.h"

namespace ulpgate::cli {

Options entry_options();
Path database_of(const Arguments& arguments);

struct NewEntries {
  std::vector<history::Entry> entries;
  std::vector<std::string> unread;  ///< why, for each file that stands as inconclusive
};

/// Their logs are named to go with the `earlier` ones.
NewEntries read_new_entries(const Arguments& arguments, const std::vector<history::Entry>& earlier);

}  // namespace ulpgate::cli
