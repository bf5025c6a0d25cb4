#include "harness/runs/read/text/plain_lines.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <utility>

#include "harness/base/error.h"
#include "harness/runs/read/scan.h"

namespace ulpgate::runs {
namespace {

constexpr std::size_t max_fields = 64;

bool is_name_part(char c) {
  return is_letter(c) || is_digit(c) || c == '/' || c == '-' || c == '.' || c == '(' || c == ')';
}

/// The one or two words just before a number.
std::string_view label_in(std::string_view before) {
  constexpr std::string_view wrapper = "tensor(";
  before.remove_suffix(before.ends_with(wrapper) ? wrapper.size() : 0);
  std::size_t end = before.size();
  while (end > 0 && contains(" \t:='\"[(#", before.substr(end - 1, 1))) {
    --end;
  }
  std::size_t start = end;
  for (int words = 0; words < 2; ++words) {
    while (start > 0 && is_name_part(before[start - 1])) {
      --start;
    }
    const bool goes_on =
        words == 0 && start > 1 && before[start - 1] == ' ' && is_letter(before[start - 2]);
    if (!goes_on) {
      break;
    }
    --start;
  }
  return before.substr(start, end - start);
}

/// Takes a unit of time or speed from the front of `text`.
std::string_view take_unit(std::string_view& text) {
  const std::size_t start = text.starts_with(' ') ? 1 : 0;
  std::size_t end = start;
  while (end < text.size() && (is_letter(text[end]) || text[end] == '/')) {
    ++end;
  }
  const std::string_view word = text.substr(start, end - start);
  const std::string_view next = trimmed(text.substr(end, 2));
  const bool is_label =
      next.starts_with(':') || next.starts_with('=') || (!next.empty() && is_digit(next[0]));
  const bool is_unit =
      ms_in(word.substr(0, word.find('/'))) || word.ends_with("/s") || word.ends_with("/sec");
  if (!is_unit || (is_label && start == 1)) {
    return {};
  }
  text.remove_prefix(end);
  return word;
}

/// A loss of "2,5" or "2,500" is no list and no thousands. Sets `rest` to what follows it.
std::optional<double> with_decimal_comma(std::string_view text, std::string_view& rest) {
  constexpr std::string_view digits = "0123456789";
  const std::size_t comma = text.find_first_not_of(digits, 1);
  if (comma >= text.size() - 1 || text[comma] != ',' || !is_digit(text[comma + 1])) {
    return std::nullopt;
  }
  std::string number(text.substr(0, text.find_first_not_of(digits, comma + 1)));
  if (text.substr(number.size()).starts_with('.')) {
    return std::nullopt;
  }
  rest = text.substr(number.size());
  number[comma] = '.';
  std::string_view pointed = number;
  return take_number(pointed);
}

bool starts_number(std::string_view line, std::size_t at) {
  const char c = line[at];
  if (at > 0 && (is_letter(line[at - 1]) || is_digit(line[at - 1]) || line[at - 1] == '.')) {
    return false;
  }
  return is_digit(c) || c == '-' || c == '.' || c == 'n' || c == 'N' || c == 'i' || c == 'I';
}

}  // namespace

void PlainLines::keep_field(std::string_view label, std::string_view unit, double value,
                            std::size_t place, double total) {
  // As in "loss train: 2.1, val: 2.9".
  if (label == "val" && !fields_.empty() && fields_.back().column->meaning.role == Role::loss) {
    label = "val loss";
  }
  unit = unit == "min" ? "mins" : unit;  // in a name, it is a minimum
  const std::string whole = fmt::format("{} {}", label, unit);
  std::string_view name = trimmed(whole);
  // In "INFO step 10" the first word is no part of the name, but in "max step 10" it is.
  const std::size_t space = label.find(' ');
  if (space != std::string_view::npos && stepped_[name].meaning.role == Role::none &&
      !contains(" max min total warmup every ", " " + lower_case(label.substr(0, space + 1)))) {
    const Role role = stepped_[name.substr(space + 1)].meaning.role;
    const bool stands_alone = role == Role::step || role == Role::epoch ||
                              (label.ends_with("took") && !names_validation(label));
    name.remove_prefix(stands_alone ? space + 1 : 0);
  }
  Field field{std::string(name), value, place, &stepped_[name], 1, total};
  // A time may be in ms on one line and in seconds on the next.
  const Role role = field.column->meaning.role;
  if (const std::optional<double> ms = ms_in(unit);
      ms && (role == Role::time || role == Role::clock)) {
    field.name = trimmed(field.name.substr(0, name.size() - unit.size()) + "ms");
    field.column = &stepped_[field.name];
    field.scale = *ms;
    field.value *= *ms;
  }
  if (role == Role::step || role == Role::epoch || is_measurement(role)) {
    fields_.push_back(std::move(field));
  }
}

const std::vector<PlainLines::Field>& PlainLines::fields_in(std::string_view line) {
  fields_.clear();
  std::size_t previous_end = 0;
  for (std::size_t at = 0; at < line.size() && fields_.size() < max_fields; ++at) {
    std::string_view rest = line.substr(at);
    const std::optional<double> number = starts_number(line, at) ? take_number(rest) : std::nullopt;
    if (!number) {
      continue;
    }
    double value = *number;
    std::string_view label = label_in(line.substr(previous_end, at - previous_end));
    double total = 0;
    if (rest.size() > 1 && rest[0] == '/' && (is_digit(rest[1]) || rest[1] == ' ')) {
      // "10/500": a count of steps, if nothing else is said.
      if (label.empty() || !is_letter(label.back())) {
        label = "batch";
        std::string_view after = trimmed(rest.substr(1));
        total = take_number(after).value_or(0);
      }
      rest.remove_prefix(std::min(rest.find_first_not_of("0123456789 ", 1), rest.size()));
    }
    if (label.ends_with("oss")) {
      value = with_decimal_comma(line.substr(at), rest).value_or(value);
    }
    // A part of a date, a time of day or a version.
    const bool is_part =
        rest.size() > 1 && is_digit(rest[1]) && contains(":-./", rest.substr(0, 1));
    const std::string_view unit = take_unit(rest);
    if (!is_part && (!label.empty() || !unit.empty())) {
      keep_field(label, unit, value, at, total);
    }
    previous_end = line.size() - rest.size();
    at = previous_end - 1;
  }
  return fields_;
}

/// A line such as "[val] step 10 loss 2.3" holds no training loss, and no time of a step.
void PlainLines::mark_validation(std::string_view line) {
  static const std::string word =
      "(?:val|valid|validation|validating|eval|evaluation|evaluating|test)";
  static const RE2 ahead(R"((?i)(?:^|[\s\[(<|]))" + word + R"((?:[\s\])>|:,]|$))", RE2::Latin1);
  static const RE2 anywhere(
      R"((?i)[\[(])" + word + R"([\])]|(?:split|phase|mode|stage)\W+)" + word + R"(\b)",
      RE2::Latin1);
  const auto role_of = [](const Field& field) { return field.column->meaning.role; };
  const auto loss = std::ranges::find(fields_, Role::loss, role_of);
  if (loss == fields_.end() || std::ranges::count(fields_, Role::val_loss, role_of) > 0 ||
      contains(lower_case(loss->name), "train") ||
      (!RE2::PartialMatch(std::string(line.substr(0, loss->place)), ahead) &&
       !RE2::PartialMatch({line.data(), line.size()}, anywhere))) {
    return;
  }
  for (Field& field : fields_) {
    if (is_measurement(role_of(field))) {
      field.name.insert(0, "val ");
      field.column = &stepped_[field.name];
    }
  }
}

std::optional<double> PlainLines::counter(std::span<const Field> fields, Role role) {
  const Field* best = nullptr;
  for (const Field& field : fields) {
    const Meaning& meaning = field.column->meaning;
    if (meaning.role == role &&
        (best == nullptr || meaning.remoteness < best->column->meaning.remoteness)) {
      best = &field;
    }
  }
  return best == nullptr ? std::nullopt : std::optional(best->value);
}

std::optional<Step> PlainLines::step_in(std::string_view line) {
  return as_step(counter(fields_in(line), Role::step));
}

bool PlainLines::read(std::string_view line) {
  if (contains(line, "\u00a0")) {
    std::string plain(line);  // as pasted from a web page
    RE2::GlobalReplace(&plain, "\u00a0", " ");
    return plain != line && read(plain);
  }
  fields_in(line);
  mark_validation(line);
  if (!record(fields_, line)) {
    return false;
  }
  std::vector<std::size_t> places;
  std::ranges::transform(fields_, std::back_inserter(places), &Field::place);
  forms_.at(next_form_++ % forms_.size()) = {LineTemplate(line, places), fields_};
  return true;
}

bool PlainLines::read_again(std::string_view line) {
  for (Form& form : forms_) {
    if (form.line_template.fits(line, values_)) {
      for (std::size_t i = 0; i < values_.size(); ++i) {
        form.fields[i].value = values_[i] * form.fields[i].scale;
      }
      return record(form.fields, line);
    }
  }
  return false;
}

void PlainLines::add_all(std::span<const Field> fields, Columns& columns) {
  const auto role_of = [](const Field& field) { return field.column->meaning.role; };
  // How long a validation took is not how long a step takes.
  const bool is_validation = std::ranges::count(fields, Role::val_loss, role_of) > 0 &&
                             std::ranges::count(fields, Role::loss, role_of) == 0;
  for (const Field& field : fields) {
    if (!is_validation || role_of(field) == Role::val_loss) {
      columns.add(&columns == &stepped_ ? *field.column : columns[field.name], field.value);
    }
  }
}

void PlainLines::place_by_batch(std::span<const Field> fields, bool is_training,
                                std::optional<Step>& step, std::optional<double>& epoch) {
  const auto count = std::ranges::find_if(
      fields, [&](const Field& field) { return field.total > 0 && as_step(field.value) == step; });
  if (!step || count == fields.end()) {
    return;
  }
  if (!is_training) {
    step = has_steps_ ? std::nullopt : step;
    epoch = has_steps_ ? std::nullopt : epoch;
    return;
  }
  if (*step > last_batch_) {
    batch_stride_ = *step - last_batch_;
  } else if (*step < last_batch_ &&
             static_cast<double>(last_batch_ + batch_stride_) >= count->total) {
    ++epochs_;
  }
  last_batch_ = *step;
  epoch = epoch.value_or(epochs_);
}

bool PlainLines::record(std::span<const Field> fields, std::string_view line) {
  std::optional<Step> step = as_step(counter(fields, Role::step));
  const auto has = [&](Role role) {
    return std::ranges::any_of(
        fields, [&](const Field& field) { return field.column->meaning.role == role; });
  };
  std::optional<double> epoch = counter(fields, Role::epoch);
  if (continues_step(line)) {
    step = step ? step : heading_;
  } else {
    heading_ = step;
  }
  place_by_batch(fields, !has(Role::val_loss) || has(Role::loss), step, epoch);
  has_steps_ = has_steps_ || (step && has(Role::loss));
  if (!step && !has_steps_) {
    step = as_step(std::exchange(epoch, std::nullopt));
  }
  if (!step && has(Role::loss)) {
    unstepped_.begin({}, {}, line);
    add_all(fields, unstepped_);
    return !has_steps_ && unstepped_.weight() > 1;
  }
  if (!has_steps_ && has(Role::val_loss) && unstepped_.has_loss()) {
    add_all(fields, unstepped_);
  }
  if (!has(Role::loss) && !has(Role::val_loss) &&
      !(step &&
        (has(Role::time) || has(Role::clock) || has(Role::throughput) || has(Role::grad_norm)))) {
    return false;
  }
  stepped_.begin(step, epoch, line);
  add_all(fields, stepped_);
  return step.has_value();
}

PatternLines::PatternLines(const std::string& pattern, std::string flag) : flag_(std::move(flag)) {
  if (pattern.empty()) {
    return;
  }
  pattern_ = std::make_shared<RE2>(pattern, RE2::Quiet);
  if (!pattern_->ok()) {
    throw Error(fmt::format("{} is not a regular expression: {}", flag_, pattern_->error()));
  }
  if (const int groups = pattern_->NumberOfCapturingGroups(); groups != 1 && groups != 2) {
    throw Error(
        flag_ +
        " needs one group for the value, or two for the step and the value, as in 'nll ([0-9.]+)'");
  }
}

bool PatternLines::read(std::string_view line, PlainLines& plain) {
  std::array<re2::StringPiece, 3> groups;
  const int count = pattern_ ? pattern_->NumberOfCapturingGroups() : 0;
  if (!pattern_ || !pattern_->Match({line.data(), line.size()}, 0, line.size(), RE2::UNANCHORED,
                                    groups.data(), count + 1)) {
    return false;
  }
  const auto number_in = [&](int group) {
    const re2::StringPiece& piece = groups.at(static_cast<std::size_t>(group));
    std::string_view text = trimmed({piece.data(), piece.size()});
    return take_number(text);
  };
  const auto named = pattern_->NamedCapturingGroups().find("step");
  const int step_group = named == pattern_->NamedCapturingGroups().end() ? 1 : named->second;
  const std::optional<double> value = number_in(count == 1 ? 1 : 3 - step_group);
  const std::optional<Step> step =
      count == 1 ? plain.step_in(line) : as_step(number_in(step_group));
  if (value) {
    counts_lines_ = !step;
    count_ = step.value_or(count_ + 1);
    curve_.set(count_, *value);
  }
  return value.has_value();
}

void PatternLines::replace(Curve& curve) {
  if (pattern_ && curve_.empty()) {
    throw Error(fmt::format("{} '{}' finds a number in no line", flag_, pattern_->pattern()));
  }
  if (pattern_) {
    curve_.settle();
    curve = std::move(curve_);
  }
}

}  // namespace ulpgate::runs
