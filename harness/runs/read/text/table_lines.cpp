#include "harness/runs/read/text/table_lines.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/error.h"
#include "harness/runs/read/scan.h"

namespace ulpgate::runs {
namespace {

/// A cell without the spaces and apostrophes that group digits, and with an ordinary minus sign.
std::string plain_digits(std::string_view cell) {
  std::string text(trimmed(cell, "=\"' "));
  for (const auto& [from, to] : {std::pair<std::string_view, std::string_view>("\xe2\x88\x92", "-"),
                                 {"\xc2\xa0", ""},
                                 {"\xe2\x80\xaf", ""},
                                 {"\xa0", ""},
                                 {" ", ""},
                                 {"'", ""}}) {
    text = replaced(std::move(text), from, to);
  }
  return text;
}

bool is_missing(std::string_view cell) {
  return cell.empty() || cell == "NA" || cell == "N/A" || cell == "None" || cell == "null" ||
         cell == "-";
}

/// A header's cells are names: none is a number, and none is a name with its value.
bool is_name(const std::string& cell) {
  const std::size_t sign = cell.find_last_of(":= ");
  return !lone_number(cell) && cell.size() < 300 && !cell.ends_with(':') &&
         (sign == std::string::npos || !lone_number(std::string_view(cell).substr(sign + 1)));
}

}  // namespace

void TableLines::split_cells(std::string_view line, char delimiter) {
  line = delimiter == ' ' ? trimmed(line) : line;
  cells_.assign(1, "");
  bool is_quoted = false;
  for (std::size_t at = 0; at < line.size(); ++at) {
    const char c = line[at];
    if (c == '"' && is_quoted && line.substr(at).starts_with("\"\"")) {
      cells_.back() += line[++at];
    } else if (c == '"') {
      is_quoted = !is_quoted;
    } else if (is_quoted || (c != delimiter && (delimiter != ' ' || c != '\t'))) {
      cells_.back() += c;
    } else if (delimiter != ' ' || !cells_.back().empty()) {
      cells_.emplace_back();
    }
  }
  for (std::string& cell : cells_) {
    cell = trimmed(cell);
  }
}

void TableLines::adopt_header(char delimiter) {
  delimiter_ = delimiter;
  header_.clear();
  step_column_ = epoch_column_ = cells_.size();
  format_ = delimiter == '\t' ? "tsv" : "csv";
  for (const std::string& name : cells_) {
    const std::size_t place = header_.size();
    header_.push_back(&columns_[name]);
    const Meaning& meaning = header_.back()->meaning;
    if (meaning.role == Role::step &&
        (step_column_ == cells_.size() ||
         meaning.remoteness < header_[step_column_]->meaning.remoteness)) {
      step_column_ = place;
    }
    epoch_column_ = meaning.role == Role::epoch ? place : epoch_column_;
    if (name.ends_with("__MIN")) {
      format_ = "wandb_csv";
    } else if (name.ends_with("loss_step") || name.ends_with("loss_epoch")) {
      format_ = "lightning_csv";
    }
  }
}

void TableLines::offer_header(std::string_view line) {
  const auto is_wanted = [&](const std::string& name) {
    const Meaning meaning = columns_.meaning(name);
    return is_measurement(meaning.role) || meaning.is_value;
  };
  line = trimmed(line, "# ");
  if (has_rows_) {
    // A restart may append to the file with other columns.
    const auto is_step = [&](const std::string& name) {
      return columns_.meaning(name).role == Role::step;
    };
    split_cells(line, delimiter_);
    if (std::ranges::all_of(cells_, is_name) && std::ranges::any_of(cells_, is_step) &&
        std::ranges::any_of(cells_, is_wanted) && delimiter_ != ' ') {
      adopt_header(delimiter_);
    }
    return;
  }
  for (const char delimiter : {'\t', ';', ',', '|', ' '}) {
    split_cells(line, delimiter);
    if ((cells_.size() > 1 || delimiter == ' ') && std::ranges::all_of(cells_, is_name)) {
      std::ranges::replace(cells_, std::string(), std::string("-"));
      if (std::ranges::any_of(cells_, is_wanted)) {
        adopt_header(delimiter);
      }
      return;
    }
  }
}

void TableLines::offer_first_line(std::string_view line) {
  for (const char delimiter : {' ', ',', ';'}) {
    split_cells(line, delimiter);
    if (cells_.size() == 2 && as_step(lone_number(cells_[0])) && lone_number(cells_[1]) &&
        contains(cells_[1], ".")) {
      cells_ = {"step", "loss"};
      adopt_header(delimiter);
      format_ = "step_loss_columns";
      return;
    }
  }
}

std::optional<double> TableLines::number_in(std::string_view cell, Role role,
                                            std::int64_t line) const {
  const bool is_count = role == Role::step;
  if (!contains(cell, ",") && (!is_count || !contains(cell, "."))) {
    if (const std::optional<double> number = lone_number(cell)) {
      return number;
    }
  }
  std::string text = plain_digits(cell);
  const std::size_t comma = text.rfind(',');
  const std::size_t point = text.rfind('.');
  const bool has_comma = comma != std::string::npos;
  const bool has_point = point != std::string::npos;
  // A step has no fraction, so there a mark before three digits groups them.
  if (is_count && has_point && !has_comma && text.size() - point == 4 &&
      (has_decimal_commas_ || delimiter_ == ';')) {
    std::erase(text, '.');
  }
  const bool could_group = lone_number(text).has_value();
  if (has_comma &&
      (has_point ? comma > point : !could_group || (!is_count && has_decimal_commas_))) {
    std::erase(text, '.');
    std::ranges::replace(text, ',', '.');
  } else if (has_comma && !has_point && (role == Role::loss || role == Role::val_loss)) {
    throw Error(
        fmt::format("line {}: '{}' could have a decimal comma or a thousands separator. "
                    "Save the file with decimal points.",
                    line, cell));
  }
  return lone_number(text);
}

TableLines::Numbers TableLines::read_numbers(std::int64_t number) {
  Numbers values(cells_.size());
  for (std::size_t i = 0; i < header_.size(); ++i) {
    const std::string& cell = cells_[i];
    const Meaning& meaning = header_[i]->meaning;
    const Role role = meaning.is_value ? Role::loss : meaning.role;
    if (cell.empty() || role == Role::none || (role >= Role::split && role <= Role::run)) {
      continue;
    }
    has_decimal_commas_ = has_decimal_commas_ || (is_measurement(role) && contains(cell, ",") &&
                                                  (delimiter_ == ';' || !lone_number(cell)));
    values[i] = number_in(cell, role, number);
    values[i] = values[i] ? values[i] : time_in(replaced(cell, ",", "."), meaning);
  }
  return values;
}

bool TableLines::has_unreadable_loss(const Numbers& values) const {
  const auto names_loss = [&](const std::string& key) {
    return columns_.meaning(key).role == Role::loss;
  };
  for (std::size_t i = 0; i < header_.size(); ++i) {
    const Meaning& meaning = header_[i]->meaning;
    if (!values[i] && !is_missing(cells_[i]) &&
        (meaning.role == Role::loss ||
         (meaning.is_value && std::ranges::any_of(cells_, names_loss)))) {
      return true;
    }
  }
  return false;
}

bool TableLines::read_row(std::string_view line, std::int64_t number, bool is_ended) {
  if (header_.empty()) {
    return false;
  }
  split_cells(line, delimiter_);
  const auto is_spare = [](const std::string& cell) { return cell.empty(); };
  if (cells_.size() > header_.size() &&
      !std::all_of(cells_.begin() + std::ssize(header_), cells_.end(), is_spare)) {
    return false;
  }
  const bool is_whole = cells_.size() >= header_.size();
  cells_.resize(header_.size() + 1);
  const Numbers values = read_numbers(number);
  const std::size_t counter = step_column_ < header_.size() ? step_column_ : epoch_column_;
  const std::optional<Step> step = as_step(values[counter]);
  const bool lacks_step = step_column_ < header_.size() && !step;
  const auto has_value = [](const std::optional<double>& value) { return value.has_value(); };
  if (step && is_whole && has_unreadable_loss(values)) {
    columns_.note_unreadable(number);
  }
  if (lacks_step || std::ranges::none_of(values, has_value) ||
      (!is_whole && (!has_rows_ || delimiter_ == ' '))) {
    // Prose can look like a header with spaces, so that kind must have its first row at once.
    if (!has_rows_ && delimiter_ == ' ' &&
        line.find_first_not_of("-=+| ") != std::string_view::npos) {
      header_.clear();
    }
    return false;
  }
  has_rows_ = true;
  std::vector<Columns::Cell> record;
  for (std::size_t i = 0; i < header_.size(); ++i) {
    // The empty cells of a line that is cut say nothing.
    if (values[i] || !is_missing(cells_[i]) || (is_whole && is_ended)) {
      record.push_back(
          {header_[i], values[i], is_missing(cells_[i]) ? "" : std::string_view(cells_[i])});
    }
  }
  columns_.add_record(record, step, counter == step_column_ ? values[epoch_column_] : std::nullopt);
  return true;
}

}  // namespace ulpgate::runs
