#pragma once

#include <string>
#include <vector>

namespace ulpgate {

using TableRow = std::vector<std::string>;

/// Without the columns in which only the first row has text.
std::vector<TableRow> without_empty_columns(std::vector<TableRow> rows);

/// One line for each row, with the columns lined up. `alignment` has a '<' or a '>' for each
/// column. A column in which only the first row has text is left out.
std::vector<std::string> lay_out(std::vector<TableRow> rows, std::string_view alignment);

}  // namespace ulpgate
