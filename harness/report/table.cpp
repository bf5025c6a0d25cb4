#include "harness/report/table.h"

#include <algorithm>

#include "harness/base/text.h"

namespace ulpgate {

std::vector<TableRow> without_empty_columns(std::vector<TableRow> rows) {
  for (auto column = std::ssize(rows.front()); column-- > 0 && rows.size() > 1;) {
    if (std::all_of(rows.begin() + 1, rows.end(),
                    [=](const TableRow& row) { return row.begin()[column].empty(); })) {
      std::ranges::for_each(rows, [=](TableRow& row) { row.erase(row.begin() + column); });
    }
  }
  return rows;
}

std::vector<std::string> lay_out(std::vector<TableRow> rows, std::string_view alignment) {
  for (TableRow& row : rows) {
    std::ranges::transform(row, row.begin(), printable);
  }
  std::vector<std::string> lines(rows.size());
  for (std::size_t column = 0; column < alignment.size(); ++column) {
    std::size_t width = 0;
    for (std::size_t row = 1; row < rows.size(); ++row) {
      width = std::max(width, rows[row][column].size());
    }
    if (width == 0) {
      continue;
    }
    width = std::max(width, rows.front()[column].size());
    for (std::size_t row = 0; row < rows.size(); ++row) {
      const std::string& cell = rows[row][column];
      const std::string padding(width - cell.size(), ' ');
      lines[row] += alignment[column] == '<' ? cell + padding : padding + cell;
      lines[row] += "  ";
    }
  }
  for (std::string& line : lines) {
    line.erase(line.find_last_not_of(' ') + 1);
  }
  return lines;
}

}  // namespace ulpgate
