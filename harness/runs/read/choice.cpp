// Which of a log's named series are its loss, its time and its throughput.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/base/error.h"
#include "harness/base/strings.h"
#include "harness/base/text.h"
#include "harness/runs/read/columns.h"

namespace ulpgate::runs {
namespace {

using Column = Columns::Column;

std::string names_of(const std::vector<Column*>& columns) {
  return join(columns, [](const Column* each) { return fmt::format("'{}'", each->name); });
}

/// Keeps the plainest names and, among them, any that has far more points than the others.
void keep_best(std::vector<Column*>& candidates) {
  if (candidates.empty()) {
    return;
  }
  const auto size = [](const Column* each) { return each->curve.size(); };
  const auto rank = [](const Column* each) {
    const Meaning& meaning = each->meaning;
    return meaning.is_special ? 9 + meaning.remoteness / 10 * 10 : meaning.remoteness;
  };
  const int best = rank(*std::ranges::min_element(candidates, {}, rank));
  std::erase_if(candidates, [&](const Column* each) { return rank(each) > best; });
  const std::size_t most = size(*std::ranges::max_element(candidates, {}, size));
  std::erase_if(candidates, [&](const Column* each) { return size(each) == 1 && most > 1; });
}

/// A blank where a value was due is a NaN.
void fill_blanks(Column& column) {
  Curve& curve = column.curve;
  curve.settle();
  column.blanks.settle();
  if (column.blanks.empty() || curve.empty()) {
    return;
  }
  const Step stride = curve.size() > 1 ? curve.stride() : column.blanks.stride();
  // A series whose steps are uneven is never due.
  std::size_t uneven = 0;
  for (std::size_t place = 2; place < curve.size(); ++place) {
    uneven += curve[place].step - curve[place - 1].step == stride ? 0 : 1;
  }
  if (5 * uneven > curve.size() || (curve.size() == 1 && column.meaning.role != Role::loss)) {
    return;
  }
  std::vector<Step> due;
  for (const Point& blank : column.blanks.points()) {
    const Step before = blank.step - stride;
    if (!curve.at(blank.step) && (curve.at(before) || std::ranges::binary_search(due, before))) {
      due.push_back(blank.step);
    }
  }
  std::ranges::for_each(due, [&](Step step) { curve.set(step, NAN); });
  curve.settle();
}

/// It may stand still where it is rounded, and is set back by a restart.
bool runs_on(const Curve& curve) {
  std::size_t rises = 0;
  std::size_t falls = 0;
  for (std::size_t i = 1; i < curve.size(); ++i) {
    rises += curve[i].value > curve[i - 1].value ? 1 : 0;
    falls += curve[i].value < curve[i - 1].value ? 1 : 0;
  }
  return rises > 0 && 10 * falls <= rises;
}

Curve step_times_of(Column& column, Run& run) {
  constexpr double unix_time = 1e9;
  Curve times = std::exchange(column.curve, {});
  const Meaning& meaning = column.meaning;
  bool is_clock = meaning.role == Role::clock;
  if (meaning.is_unsure && is_clock) {
    is_clock = runs_on(times) || times.size() == 1;
  } else if (meaning.is_unsure && times.size() > 2 && runs_on(times)) {
    const double first = times[0].value;
    const auto steps = static_cast<double>(times.size());
    // A step's time may creep up too, but a clock that starts with the run grows many times over.
    is_clock = times.back().value >= std::min(steps / 2, 5.0) * first || first > unix_time;
    const double middle = times[times.size() / 2].value;
    if (!is_clock && times.size() > 5 && first < middle && middle < times.back().value) {
      run.unsure_time = fmt::format(
          "'{0}' only rises, so it may be a step's time or a clock. Say which, with --role "
          "{1} or --role {2}",
          column.name, shell_quoted(fmt::format("{}=step_time", column.name)),
          shell_quoted(fmt::format("{}=clock", column.name)));
    }
  }
  times.scale(meaning.to_ms);
  return is_clock ? differences_of(times) : times;
}

double mean_of(const Curve& curve) {
  double sum = 0;
  for (std::size_t place = 0; place < curve.size(); ++place) {
    sum += curve[place].value;
  }
  return sum / static_cast<double>(std::max<std::size_t>(curve.size(), 1));
}

Curve sum_of(const std::vector<Column*>& parts) {
  Curve sums;
  for (const Point& point : parts.front()->curve.points()) {
    double sum = 0;
    for (const Column* part : parts) {
      sum += part->curve.at(point.step).value_or(0) * part->meaning.to_ms;
    }
    sums.set(point.step, sum);
  }
  return sums;
}

}  // namespace

Columns::Candidates Columns::with_role(Role role, std::optional<std::string_view> run_name) {
  Candidates found;
  for (auto& [name, column] : columns_) {
    if (column.meaning.role == role && !column.curve.empty() &&
        (!run_name || run_and_metric(name).first == *run_name)) {
      found.push_back(&column);
    }
  }
  return found;
}

Columns::Candidates Columns::loss_candidates() {
  const std::string& series = options_.series;
  const Candidates all = with_role(Role::loss);
  std::map<std::string_view, Candidates> by_run;
  for (Column* each : all) {
    if (each->name == series) {
      return {each};
    }
    if (contains(each->name, series) && !options_.goal()) {
      by_run[run_and_metric(each->name).first].push_back(each);
    }
  }
  Candidates best;
  for (auto& [run_name, candidates] : by_run) {
    keep_best(candidates);
    if (series.empty() || run_name == series || !by_run.contains(series)) {
      best.insert(best.end(), candidates.begin(), candidates.end());
    }
  }
  if (best.size() > 1) {
    throw Error(
        fmt::format("it has several losses: {}. Choose one with --series.", names_of(best)));
  }
  if (best.empty() && options_.goal()) {
    throw Error(fmt::format("it has no series '{}'. It has {:.600}.", series,
                            join(columns_, [](auto& each) { return "'" + each.first + "'"; })));
  }
  if (best.empty() && !series.empty()) {
    throw Error(fmt::format("it has no series '{}'. Its losses are {}.", series,
                            all.empty() ? "none" : names_of(all)));
  }
  return best;
}

void Columns::choose_speeds(Run& run, std::optional<std::string_view> run_name) {
  Candidates times = with_role(Role::time, run_name);
  Candidates parts;
  std::ranges::copy_if(times, std::back_inserter(parts),
                       [](auto* each) { return each->meaning.is_part; });
  std::erase_if(times, [](const Column* each) { return each->meaning.is_part; });
  std::ranges::copy(with_role(Role::clock, run_name), std::back_inserter(times));
  keep_best(times);
  if (times.empty() && !parts.empty()) {
    run.step_ms = sum_of(parts);
  }
  // Of several times, the longest holds the others.
  std::string_view chosen;
  for (Column* each : times) {
    if (Curve own = step_times_of(*each, run);
        chosen.empty() || mean_of(own) > mean_of(run.step_ms)) {
      run.step_ms = std::move(own);
      chosen = each->name;
    }
  }
  if (times.size() > 1) {
    run.notes.push_back(
        fmt::format("Of the times {}, it reads '{}'. --role NAME=step_time names another.",
                    names_of(times), chosen));
  }
  // Every throughput of one run gives the same ratio.
  Candidates rates = with_role(Role::throughput, run_name);
  keep_best(rates);
  if (!rates.empty()) {
    run.throughput = std::exchange(rates.front()->curve, {});
  }
}

void Columns::choose(Run& run) {
  for (auto& [name, column] : columns_) {
    fill_blanks(column);
  }
  std::optional<std::string_view> run_name;
  if (const Candidates loss = loss_candidates(); !loss.empty()) {
    run.series = loss.front()->name;
    run_name = run_and_metric(loss.front()->name).first;
    run.loss = std::exchange(loss.front()->curve, {});
  }
  Candidates validation = with_role(Role::val_loss, run_name);
  keep_best(validation);
  // By name, "val" comes after "test" and "eval".
  if (!validation.empty()) {
    run.val_loss = std::exchange(validation.back()->curve, {});
  }
  if (validation.size() > 1) {
    run.notes.push_back(fmt::format(
        "Of the validation losses {}, it reads the last. --role NAME=val_loss names another.",
        names_of(validation)));
  }
  choose_speeds(run, run_name);
  // The Trainer skips updates in fp16, and does not log its scale.
  const bool may_skip = !with_role(Role::loss_scale).empty() || run.format == "hf_trainer_state";
  for (const Column* each : with_role(Role::grad_norm, run_name)) {
    note_nan_gradient(each->curve, may_skip, run);
  }
  if (unreadable_ > 0) {
    run.unreadable = fmt::format("{} had a loss that cannot be read, first at line or record {}",
                                 counted(unreadable_, "record"), first_unreadable_);
  }
  run.counts_lines = !has_steps_;
}

}  // namespace ulpgate::runs
