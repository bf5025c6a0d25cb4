#include "harness/runs/read/columns.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/runs/read/scan.h"

namespace ulpgate::runs {
namespace {

/// Beyond this, names without a role are looked at afresh each time, and not remembered.
constexpr std::size_t max_remembered = 1 << 17;

bool is_blank(const Columns::Cell& cell) {
  return !cell.number && cell.text.empty();
}

}  // namespace

Meaning Columns::meaning(std::string_view name) const {
  if (!name.empty() && name == options_.series) {
    return {Role::loss};
  }
  const Meaning own = meaning_of(name);
  auto given = options_.roles.find(name);
  // A printed time's name ends in its unit.
  if (given == options_.roles.end() && name.ends_with(" ms")) {
    given = options_.roles.find(name.substr(0, name.size() - 3));
  }
  return given == options_.roles.end() ? own : Meaning{given->second, -1, false, own.to_ms};
}

Columns::Column& Columns::operator[](std::string_view name) {
  if (const auto known = columns_.find(name); known != columns_.end()) {
    return known->second;
  }
  const Meaning own = meaning(name);
  if (own.role == Role::none && columns_.size() >= max_remembered) {
    return ignored_;
  }
  auto& [key, column] = *columns_.emplace(name, Column{own}).first;
  column.name = key;
  column.bit = std::uint64_t{1} << (columns_.size() % 64);
  return column;
}

void Columns::begin(std::optional<Step> step, std::optional<double> epoch,
                    std::string_view source) {
  has_steps_ = has_steps_ || step;
  if (step && epoch && started_ && *epoch > epoch_ && *step + offset_ <= step_ && as_step(epoch) &&
      step_ < (Step{1} << 60U)) {
    offset_ = step_ + (*step == 0 ? 1 : 0);
  }
  if (step) {
    step_ = *step + offset_;
  } else if (!has_steps_) {
    ++step_;
  }
  epoch_ = epoch.value_or(epoch_);
  source_ = source;
  started_ = true;
}

void Columns::add(Column& column, double value) {
  const Role role = column.meaning.role;
  if (is_measurement(role)) {
    column.curve.set(step_, column.nans.kept(step_, value, source_));
  }
  has_loss_ = has_loss_ || role == Role::loss;
  if (role != Role::grad_norm && role != Role::loss_scale) {
    weight_ = std::max(weight_, column.curve.size());
  }
}

Columns::Column& Columns::renamed(const Cell& cell, const std::map<Role, std::string>& labels) {
  const bool is_keyed = cell.column->meaning.is_value && labels.contains(Role::key);
  if (!is_keyed && (!labels.contains(Role::split) || !is_measurement(cell.column->meaning.role))) {
    return *cell.column;
  }
  const bool has_run = is_keyed && labels.contains(Role::run);
  return (*this)[fmt::format("{}{}{}", has_run ? labels.at(Role::run) + " - " : "",
                             labels.contains(Role::split) ? "val/" : "",
                             is_keyed ? labels.at(Role::key) : cell.column->name)];
}

bool Columns::add_record(std::span<const Cell> cells, std::optional<Step> step,
                         std::optional<double> epoch) {
  std::map<Role, std::string> labels;
  std::uint64_t present = 0;
  for (const Cell& cell : cells) {
    const Role role = cell.column->meaning.role;
    present |= is_blank(cell) ? 0 : cell.column->bit;
    if (role == Role::rank && cell.number) {
      labels[role] = fmt::format("rank {}", *cell.number);
    } else if (!cell.text.empty() && (role == Role::key || role == Role::run ||
                                      (role == Role::split && names_validation(cell.text)))) {
      labels.emplace(role, cell.text);
    }
  }
  std::vector<std::pair<Column*, std::optional<double>>> measured;
  for (const Cell& cell : cells) {
    Column& column = renamed(cell, labels);
    // pandas writes a NaN as an empty cell or as null. But so does a sparse table what it lacks,
    // and then the record has other columns than those that come with the value.
    const bool may_be_nan = is_blank(cell) && column.meaning.role <= Role::grad_norm &&
                            (present & ~column.companions) == 0;
    if (is_measurement(column.meaning.role) && (cell.number || may_be_nan)) {
      measured.emplace_back(&column, cell.number);
    }
  }
  if (measured.empty()) {
    return false;
  }
  begin(step, epoch, labels[Role::rank]);
  for (const auto& [column, number] : measured) {
    if (number) {
      add(*column, *number);
      column->companions = present;
    } else {
      column->blanks.set(step_, 0);
    }
  }
  source_ = {};
  return true;
}

void Columns::note_unreadable(std::int64_t line) {
  first_unreadable_ = unreadable_++ == 0 ? line : first_unreadable_;
}

}  // namespace ulpgate::runs
