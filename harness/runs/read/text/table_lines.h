// CSV, TSV and aligned columns, as programs and spreadsheets write them.
#pragma once

#include <string>
#include <vector>

#include "harness/runs/read/columns.h"

namespace ulpgate::runs {

class TableLines {
 public:
  explicit TableLines(const ReadOptions& options) : columns_(options) {}

  /// Returns whether the line is a row of the table. Throws an Error for a loss that is ambiguous.
  bool read_row(std::string_view line, std::int64_t number, bool is_ended);
  /// Takes the line for the header if it could be one. It counts once a row follows.
  void offer_header(std::string_view line);
  /// A file that starts with two numbers is taken for steps and losses.
  void offer_first_line(std::string_view line);

  [[nodiscard]] bool has_rows() const { return has_rows_; }
  [[nodiscard]] bool has_header_alone() const {
    return !header_.empty() && !has_rows_ && delimiter_ != ' ';
  }
  [[nodiscard]] Columns& columns() { return columns_; }
  [[nodiscard]] const std::string& format() const { return format_; }

 private:
  using Numbers = std::vector<std::optional<double>>;

  Numbers read_numbers(std::int64_t number);
  [[nodiscard]] bool has_unreadable_loss(const Numbers& values) const;
  void split_cells(std::string_view line, char delimiter);
  void adopt_header(char delimiter);
  [[nodiscard]] std::optional<double> number_in(std::string_view cell, Role role,
                                                std::int64_t line) const;

  Columns columns_;
  std::string format_;
  std::vector<std::string> cells_;
  std::vector<Columns::Column*> header_;
  std::size_t step_column_ = 0;
  std::size_t epoch_column_ = 0;
  char delimiter_ = ',';
  bool has_rows_ = false;
  bool has_decimal_commas_ = false;
};

}  // namespace ulpgate::runs
