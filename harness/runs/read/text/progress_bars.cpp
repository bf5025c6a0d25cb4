#include "harness/runs/read/text/progress_bars.h"

#include <re2/re2.h>

#include <algorithm>

#include "harness/runs/read/scan.h"

namespace ulpgate::runs {
namespace {

std::string_view view_of(const re2::StringPiece& piece) {
  return {piece.data(), piece.size()};
}

bool matches(std::string_view text, const RE2& pattern, auto*... groups) {
  return RE2::PartialMatch({text.data(), text.size()}, pattern, groups...);
}

bool is_of_training(std::string_view title) {
  return !names_validation(title) && !contains(title, "Sanity") && !contains(title, "Predict");
}

}  // namespace

std::optional<Bar> bar_in(std::string_view line) {
  static const RE2 tqdm(
      R"(^(.*?)(?:(?:\d+%)?\|[^|]*\| *(\d{1,15})/(\d{0,15})\??|(\d{1,15})it) \[\d+:\d\d(.*))",
      RE2::Latin1);
  static const RE2 rich(
      R"(^(.*?) *(?:\xe2[\x94\x95][\x80-\xbf])+ +(\d{1,15})/(\d{0,15})()-* \d+:\d\d(.*))",
      RE2::Latin1);
  static const RE2 speed(R"((\d[\d.]*) ?(s/\w+|\w+/s)\b)", RE2::Latin1);
  std::array<re2::StringPiece, 5> parts;
  const auto fits = [&](const RE2& pattern) {
    return matches(line, pattern, parts.data(), &parts[1], &parts[2], &parts[3], &parts[4]);
  };
  if (!(contains(line, " [") && fits(tqdm)) && !(contains(line, "━") && fits(rich))) {
    return std::nullopt;
  }
  const auto count = [](const re2::StringPiece& digits) {
    return as_step(lone_number(view_of(digits))).value_or(0);
  };
  Bar bar{
      view_of(parts[0]), count(parts[1]) + count(parts[3]), count(parts[2]), {}, view_of(parts[4])};
  double number = 0;
  if (re2::StringPiece unit; matches(bar.rest, speed, &number, &unit) && number > 0) {
    bar.rate = view_of(unit).starts_with("s/") ? 1 / number : number;
    bar.rest.remove_prefix(static_cast<std::size_t>(unit.data() + unit.size() - bar.rest.data()));
  }
  return bar;
}

/// Keras's loss is a mean over the epoch so far, so only each epoch's last line counts.
bool ProgressBars::read_keras(std::string_view line) {
  static const RE2 heading(R"((?:^|: )Epoch (\d{1,9})/\d+\s*$)", RE2::Latin1);
  static const RE2 bar(
      R"((?:^|: ) *(\d{1,15})/(\d{1,15}|Unknown) (?:\[[=>.]+\] |(?:\xe2\x94\x81)+ )?(?:- )?(?:ETA: )?)"
      R"(([\d:]+)s?(?:[ -]+(\d+)([mu]?s)/(?:step|sample))?( - .*))",
      RE2::Latin1);
  static const RE2 closing(R"((\d+)([mu]?s)/step)", RE2::Latin1);
  if (Step number = 0;
      line.size() < 100 && contains(line, "Epoch ") && matches(line, heading, &number)) {
    epoch_offset_ = number == 1 ? epoch_ : epoch_offset_;
    epoch_ = epoch_offset_ + number;
    epoch_length_ = 0;
    has_epoch_ended_ = false;
    return false;  // a home-made log may have such headings too
  }
  Step done = 0;
  std::array<std::string, 5> parts;
  auto& [total, seconds, each, unit, metrics] = parts;
  if (epoch_ == 0 || !matches(line, bar, &done, &total, &seconds, &each, &unit, &metrics)) {
    return false;
  }
  // What comes after an epoch's end, with no heading, is an evaluation.
  has_epoch_ended_ = has_epoch_ended_ || (epoch_length_ > 0 && done != epoch_length_);
  if (total != std::to_string(done) || has_epoch_ended_) {
    return true;
  }
  epoch_length_ = done;
  columns_.begin(epoch_);
  for (const PlainLines::Field& field : fields_.fields_in(metrics)) {
    if (field.column->meaning.role < Role::time) {
      columns_.add(columns_[field.name], field.value);
      has_epoch_ended_ = has_epoch_ended_ || field.column->meaning.role == Role::val_loss;
    }
  }
  // Both times are rounded to whole units, so the larger number says more.
  matches(metrics, closing, &each, &unit);
  const double of_epoch = lone_number(seconds).value_or(0);
  const double of_step = lone_number(each).value_or(0);
  const double tick =
      of_epoch > of_step ? 1000.0 / static_cast<double>(done) : ms_in(unit).value_or(0);
  columns_.add(columns_["step_time_ms"], std::max(of_epoch, of_step) * tick);
  time_resolution_ms_ = tick;
  return true;
}

void ProgressBars::read_metrics(const Bar& bar) {
  const std::string text = std::string(bar.title) + " | " + std::string(bar.rest);
  const std::vector<PlainLines::Field>& fields = fields_.fields_in(text);
  const auto with_role = [&](Role role) {
    return std::ranges::find(fields, role, [](auto& field) { return field.column->meaning.role; });
  };
  if (with_role(Role::loss) == fields.end() && with_role(Role::val_loss) == fields.end()) {
    if (bar.rate) {
      rates_[bar.total].set(bar.done, *bar.rate);
    }
    return;
  }
  const auto named = with_role(Role::epoch);
  const std::optional<double> epoch =
      named == fields.end() ? std::nullopt : std::optional(named->value);
  // One bar may also run through all the epochs.
  if (bar.done < last_.done || (epoch != last_epoch_ && last_.done == last_.total)) {
    offset_ = std::min(offset_ + std::max(last_.done, last_.total), Step{1} << 60U);
  }
  last_ = {{}, bar.done, bar.total};
  last_epoch_ = epoch;
  if (bar.done == 0) {
    return;
  }
  columns_.begin(offset_ + bar.done);
  for (const PlainLines::Field& field : fields) {
    const bool is_validation = field.column->meaning.role == Role::val_loss;
    if (!is_validation || std::exchange(shown_[field.name], field.value) != field.value) {
      Columns::Column& column = columns_[field.name];
      column.nans = {};  // a bar is first drawn with the step before's value
      columns_.add(column, field.value);
    }
  }
  if (bar.rate) {
    columns_.add(columns_["it/s"], *bar.rate);
  }
}

bool ProgressBars::read(std::string_view line) {
  if (read_keras(line)) {
    return true;
  }
  const std::optional<Bar> bar = bar_in(line);
  // A title such as "loss 2.3 val_loss 2.5" names its metrics, and not what the bar counts.
  if (bar && (is_of_training(bar->title) || contains(bar->title, "loss"))) {
    read_metrics(*bar);
  }
  return bar.has_value();
}

Curve ProgressBars::rates_up_to(Step step) const {
  const auto found = rates_.lower_bound(step);
  Curve rates = found == rates_.end() ? Curve() : found->second;
  rates.settle();
  return rates;
}

}  // namespace ulpgate::runs
