#include "harness/runs/read/text/known_lines.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "harness/runs/read/scan.h"
#include "harness/runs/read/text/progress_bars.h"

namespace ulpgate::runs {
namespace {

std::optional<double> find_any(std::string_view line, const Patterns& patterns) {
  for (const std::string_view pattern : patterns) {
    if (pattern.empty()) {
      break;
    }
    if (const std::optional<double> number = find_number(line, pattern)) {
      return number;
    }
  }
  return std::nullopt;
}

void keep(Curve& curve, Step step, std::optional<double> value, double scale = 1) {
  if (value) {
    curve.set(step, *value * scale);
  }
}

/// Notes what is wrong with a step that was taken. A restart that passes the step again clears it.
void mark(std::optional<Step>& first, Step step, bool is_wrong) {
  if (first && step <= *first) {
    first.reset();
  }
  if (is_wrong && !first) {
    first = step;
  }
}

}  // namespace

void KnownLines::Reading::note_update(const LineFormat& row, std::string_view line, Step step,
                                      bool has_loss) {
  const bool can_skip = !row.skipped[0].empty();
  const bool was_taken = !can_skip || find_any(line, row.skipped) == 0;
  mark(run.lost_loss, step, can_skip && was_taken && !has_loss);
  const std::optional<double> norm = find_any(line, row.grad_norm);
  if (norm && (!std::isfinite(*norm) || !grad_norm.empty())) {
    grad_norm.set(step, nan_gradients.kept(step, was_taken ? *norm : 0, line));
  }
}

bool KnownLines::apply(const LineFormat& row, std::string_view line) {
  const auto holds = [&](std::string_view word) { return !word.empty() && contains(line, word); };
  if (!contains(line, row.markers[0]) || !contains(line, row.markers[1]) ||
      std::ranges::any_of(row.unless, holds)) {
    return false;
  }
  const bool has_steps = !row.step[0].empty();
  const std::optional<Step> given = as_step(find_any(line, row.step));
  const std::optional<double> loss = find_any(line, row.loss);
  if (has_steps && !given) {
    return false;
  }
  const std::optional<double> val_loss = find_any(line, row.val_loss);
  if (row.has_placeholders && loss.value_or(val_loss.value_or(0)) < 0) {
    return true;
  }
  Reading& reading = readings_[row.format];
  Run& run = reading.run;
  const Step step = given.value_or(reading.latest + (loss ? 1 : 0));
  keep(run.val_loss, step, val_loss);
  // A home-made log may hold such a line too, so it claims the line only within its own format.
  if (row.is_common && reading.weight == 0) {
    return false;
  }
  reading.latest = step;
  ++reading.weight;
  run.counts_lines = run.counts_lines || (!has_steps && loss);
  awaits_bar_ = awaits_bar_ || (!has_steps && loss);
  if (loss) {
    run.loss.set(step, reading.nan_losses.kept(step, *loss, line));
  }
  keep(run.throughput, step, find_any(line, row.throughput));
  keep(row.clock == Clock::running_ms ? reading.clock : run.step_ms, step, find_any(line, row.time),
       row.clock == Clock::seconds ? 1000 : 1);
  if (!row.loss[0].empty()) {
    reading.note_update(row, line, step, loss.has_value());
  }
  return true;
}

bool KnownLines::read_again(std::string_view line) {
  return last_row_ != nullptr && apply(*last_row_, line);
}

bool KnownLines::read(std::string_view line) {
  for (const LineFormat& row : line_formats()) {
    if (apply(row, line)) {
      last_row_ = &row;
      return true;
    }
  }
  if (awaits_bar_) {
    read_progress_bar(line);
  }
  return false;
}

std::vector<std::string_view> KnownLines::markers_without_hint() {
  std::vector<std::string_view> markers;
  for (const LineFormat& row : line_formats()) {
    if (std::ranges::none_of(std::array{row.markers[0], row.markers[1], row.step[0]},
                             [](std::string_view text) { return hints_in(text).metric; })) {
      markers.push_back(row.markers[0]);
    }
  }
  return markers;
}

bool KnownLines::may_fit_without_hint(std::string_view line) const {
  return std::ranges::any_of(unhinted_markers_,
                             [&](std::string_view marker) { return contains(line, marker); });
}

void KnownLines::read_progress_bar(std::string_view line) {
  if (const std::optional<Bar> bar = bar_in(line); bar && bar->rate) {
    awaits_bar_ = false;
    bar_steps_.push_back(bar->done);
  }
}

void KnownLines::take_steps_from_bars(Run& run) const {
  // Where stdout and stderr were buffered apart, the bars say nothing of the lines.
  if (bar_steps_.size() + 1 < run.loss.size() || bar_steps_.size() < 2 ||
      std::ranges::adjacent_find(bar_steps_, std::greater_equal()) != bar_steps_.end()) {
    return;
  }
  const Step stride = bar_steps_.back() - bar_steps_[bar_steps_.size() - 2];
  for (Curve* curve : {&run.loss, &run.val_loss}) {
    for (const auto [count, value] : std::exchange(*curve, {}).points()) {
      const auto place = static_cast<std::size_t>(count - 1);
      const Step unmatched = count == 0 ? 0 : bar_steps_.back() + stride;
      curve->set(place < bar_steps_.size() ? bar_steps_[place] : unmatched, value);
    }
    curve->settle();
  }
  if (run.nan_gradient > 0) {
    run.nan_gradient =
        run.loss[std::min(static_cast<std::size_t>(run.nan_gradient.value_or(1)), run.loss.size()) -
                 1]
            .step;
  }
  run.counts_lines = false;
}

std::size_t KnownLines::weight() const {
  std::size_t most = 0;
  for (const auto& [format, reading] : readings_) {
    most = std::max(most, reading.weight);
  }
  return most;
}

void KnownLines::choose(Run& run) {
  auto& [format, reading] = *std::ranges::max_element(
      readings_, {}, [](const auto& entry) { return entry.second.weight; });
  run = std::move(reading.run);
  run.format = format;
  for (Curve* curve : {&run.loss, &run.val_loss, &run.step_ms, &run.throughput, &reading.clock,
                       &reading.grad_norm}) {
    curve->settle();
  }
  // The Trainer skips updates in fp16, and does not say so.
  note_nan_gradient(reading.grad_norm, /*may_skip=*/format == "hf_stdout", run);
  if (!reading.clock.empty()) {
    run.step_ms = differences_of(reading.clock);
  }
  if (run.counts_lines) {
    take_steps_from_bars(run);
  }
}

}  // namespace ulpgate::runs
