#include "harness/runs/read/text/markdown_tables.h"

#include <algorithm>
#include <cmath>

#include "harness/base/text.h"
#include "harness/runs/read/scan.h"
#include "harness/runs/secrets.h"

namespace ulpgate::runs {
namespace {

/// The table does not say, and this is llama-bench's default.
constexpr double assumed_samples = 5;

/// Of "96.3 ± 0.2", or "1.2 ms".
std::optional<Benchmark> result_in(std::string_view cell, const Meaning& meaning) {
  constexpr std::string_view sign = "±";
  const std::size_t place = cell.find(sign);
  const std::string_view figure = trimmed(cell.substr(0, place));
  const double value = lone_number(figure).value_or(time_in(figure, meaning).value_or(0));
  if (!std::isnormal(value) || value < 0) {
    return std::nullopt;
  }
  Benchmark row{"", meaning.role == Role::throughput ? 1 / value : value * meaning.to_ms / 1000};
  if (place != std::string_view::npos) {
    const std::string_view spread = trimmed(cell.substr(place + sign.size()));
    row.samples = assumed_samples;
    row.error = lone_number(spread).value_or(time_in(spread, meaning).value_or(0)) / value /
                std::sqrt(row.samples);
  }
  return row;
}

/// Other measurements, such as a model's size, have a fraction.
bool is_part_of_name(std::string_view cell) {
  std::string_view rest = cell;
  const bool has_fraction =
      take_number(rest) && contains(cell.substr(0, cell.size() - rest.size()), ".");
  return !cell.empty() && (!has_fraction || (!rest.empty() && rest.front() != ' '));
}

}  // namespace

void MarkdownTables::adopt_header() {
  header_ = previous_;
  results_.clear();
  for (std::size_t column = 0; column < header_.size(); ++column) {
    const Meaning meaning = meaning_of(header_[column]);
    if (meaning.role == Role::step || meaning.role == Role::epoch || meaning.role == Role::loss) {
      results_.clear();  // it is a training log
      return;
    }
    if (meaning.role >= Role::time) {
      results_[column] = meaning;
    }
  }
}

bool MarkdownTables::read(std::string_view line) {
  if (contains(line, "--") && line.find_first_not_of("|-: ") == std::string_view::npos) {
    adopt_header();
    return false;
  }
  const std::vector<std::string>& cells = previous_ = split(line, '|');
  if (cells.size() != header_.size() || results_.empty()) {
    return false;
  }
  std::vector<std::string> parts;
  for (std::size_t column = 0; column < cells.size(); ++column) {
    if (!results_.contains(column) && is_part_of_name(cells[column])) {
      parts.emplace_back(trimmed(cells[column], "`*"));
    }
  }
  const std::size_t before = benchmarks_.size();
  for (const auto& [column, meaning] : results_) {
    if (std::optional<Benchmark> row = result_in(cells[column], meaning)) {
      row->name = redacted(join(parts) + (results_.size() > 1 ? ": " + header_[column] : ""));
      const int count = ++counts_[row->name];
      row->name += count > 1 ? " #" + std::to_string(count) : "";
      benchmarks_.push_back(*std::move(row));
    }
  }
  return benchmarks_.size() > before;
}

}  // namespace ulpgate::runs
