// Users' text, made to stay text inside a document.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "harness/report/table.h"

namespace ulpgate {

/// With '?' in place of each byte that is not of a character which XML allows.
std::string well_formed(std::string_view text);

/// For HTML, between tags or in a quoted attribute. It is well formed too.
std::string escaped(std::string_view text);

/// For a line or a table cell of Markdown. It also mentions nobody and links nowhere.
std::string markdown_text(std::string_view text);

/// A fenced block that nothing in `text` can end.
std::string markdown_block(std::string_view text, std::string_view language = "");

/// The first row is the head. Every cell is text.
std::string markdown_table(const std::vector<TableRow>& rows);

}  // namespace ulpgate
