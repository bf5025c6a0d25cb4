// Users' text, made to stay text inside a document.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "harness/report/table.h"

namespace ulpgate {

/// For HTML and XML, between tags or in a quoted attribute. Bytes that are not UTF-8 become '?'.
std::string escaped(std::string_view text);

/// For a line or a table cell of Markdown. It also mentions nobody and links nowhere.
std::string markdown_text(std::string_view text);

/// A fenced block that nothing in `text` can end.
std::string markdown_block(std::string_view text, std::string_view language = "");

/// The first row is the head. Every cell is text.
std::string markdown_table(const std::vector<TableRow>& rows);

}  // namespace ulpgate
