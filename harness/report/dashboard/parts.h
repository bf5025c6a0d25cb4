// The pieces of the dashboard, as HTML unless they say otherwise.
#pragma once

#include "harness/history/timeline.h"

namespace ulpgate::dashboard {

// Plain text.
std::string place_of(const history::Key& key);
std::string title_of(const history::Key& key);
std::string_view name_of(history::News news);

std::string page(const std::string& title, const std::string& body);

/// A sign and a word, so that colour is not needed.
std::string badge(const std::string& verdict);

/// Of the last `most` moments. With `is_small` it has no labels, and fits a cell of the grid.
std::string trend(const history::Series& series, std::size_t most, bool is_small);
std::string histogram(const history::Sample& sample);
std::string latest_value(const history::Series& series);

/// What changed, between which commits, and the command that finds the commit.
std::string change_item(const history::Series& series, const history::Change& change);

}  // namespace ulpgate::dashboard
