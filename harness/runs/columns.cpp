#include "harness/runs/columns.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/runs/scan.h"

namespace ulpgate::runs {
namespace {

constexpr std::size_t most_columns = 4096;

/// The words of a name, which can be crossed off as they are understood.
class Words {
 public:
  explicit Words(std::string_view name) : words_(1) {
    char before = ' ';
    for (const char c : name) {
      const bool is_part = (is_letter(c) && c != '_') || is_digit(c);
      if (!is_part || (c >= 'A' && c <= 'Z' && before >= 'a' && before <= 'z')) {
        words_.emplace_back();
      }
      words_.back() += is_part ? lower_case({&c, 1}) : "";
      before = c;
    }
    std::erase(words_, "");
  }

  /// Crosses off all of a list with spaces between. Returns whether any was there.
  bool take(std::string_view list) {
    const std::vector<std::string> wanted = split(list, ' ');
    return std::erase_if(words_, [&](const std::string& word) {
             return std::ranges::count(wanted, word) > 0;
           }) > 0;
  }
  [[nodiscard]] bool empty() const { return words_.empty(); }

 private:
  std::vector<std::string> words_;
};

Meaning meaning_of_loss(Words words, bool is_validation) {
  if (words.take("scale scaler scaling weight coeff coef min max ppl std best vs final")) {
    return {};
  }
  const bool is_summary = words.take("epoch avg average mean smooth smoothed ema running");
  words.take("train training lm step total reduced global batch iter value metrics main");
  return {is_validation ? Role::val_loss : Role::loss, is_summary ? 1 : 0, !words.empty()};
}

Meaning meaning_of_counter(Words words) {
  const bool is_global = words.take("global");
  words.take("trainer train training num number no");
  if (words.take("step steps iter iters iteration it update updates")) {
    return {words.empty() ? Role::step : Role::none, is_global ? 0 : 1};
  }
  if (words.take("batch")) {
    words.take("idx");
    return {words.empty() ? Role::step : Role::none, 2};
  }
  return {words.take("epoch") && words.empty() ? Role::epoch : Role::none};
}

Meaning meaning_of_speed(Words words, std::string_view name) {
  if (words.take("min max vs")) {
    return {};
  }
  words.take("train training runtime perf metrics");
  const bool is_rate = (words.take("per") || contains(name, "/s")) &&
                       words.take("tok toks tokens samples examples images imgs words seqs");
  if (words.take("throughput tps wps") || is_rate || name.ends_with("it/s") ||
      contains(name, "steps_per_s") || contains(name, "steps/s")) {
    return {Role::throughput};
  }
  Meaning meaning{Role::time};
  const bool in_ms = words.take("ms msec millis milliseconds");
  meaning.to_ms = words.take("us") ? 1e-3 : meaning.to_ms;
  meaning.to_ms = in_ms ? 1 : meaning.to_ms;
  const bool has_unit = words.take("s sec secs seconds") || meaning.to_ms != 1000;
  const bool is_per_step = words.take("step iter iteration it batch dt took");
  const bool is_time = words.take("time timing duration elapsed dt") || contains(name, "dt");
  words.take("in end to");
  meaning.may_accumulate = !is_per_step;
  meaning.remoteness = is_per_step ? 0 : 1;
  return (has_unit || is_time) && words.empty() ? meaning : Meaning();
}

/// W&B writes "run - metric".
std::pair<std::string_view, std::string_view> run_and_metric(std::string_view name) {
  const std::size_t dash = name.rfind(" - ");
  return dash == std::string_view::npos ? std::pair(std::string_view(), name)
                                        : std::pair(name.substr(0, dash), name.substr(dash + 3));
}

/// Keeps the plainest names and, among them, any that has far more points than the others.
template <class Candidates>
void keep_best(Candidates& candidates) {
  if (candidates.empty()) {
    return;
  }
  const auto rank = [](const auto* entry) {
    const Meaning& meaning = entry->second.meaning;
    return meaning.is_special ? 9 : meaning.remoteness;
  };
  const int best = rank(*std::ranges::min_element(candidates, {}, rank));
  std::erase_if(candidates, [&](const auto* entry) { return rank(entry) > best; });
  const auto size = [](const auto* entry) { return entry->second.curve.size(); };
  const std::size_t most = size(*std::ranges::max_element(candidates, {}, size));
  std::erase_if(candidates, [&](const auto* entry) { return size(entry) == 1 && most > 1; });
}

bool mostly_rises(const Curve& curve) {
  std::size_t rises = 0;
  for (std::size_t i = 1; i < curve.size(); ++i) {
    rises += curve[i].value > curve[i - 1].value ? 1 : 0;
  }
  return curve.size() > 3 && 10 * rises >= 9 * (curve.size() - 1);
}

Curve take_in_ms(Columns::Column& column) {
  Curve times = std::exchange(column.curve, {});
  times.scale(column.meaning.to_ms);
  if (column.meaning.may_accumulate && mostly_rises(times)) {
    return differences_of(times);
  }
  return times;
}

}  // namespace

Meaning meaning_of(std::string_view name) {
  const std::string_view metric = run_and_metric(name).second;
  Words words(metric);
  const bool is_validation = words.take("val valid validation eval evaluation test dev");
  if (words.take("loss losses")) {
    return meaning_of_loss(words, is_validation);
  }
  if (is_validation) {
    return {};
  }
  if (metric == "Value") {  // as TensorBoard exports one tag
    return {Role::loss, 0, true};
  }
  const Meaning counter = meaning_of_counter(words);
  return counter.role != Role::none ? counter : meaning_of_speed(words, lower_case(metric));
}

Columns::Column& Columns::operator[](std::string_view name) {
  if (const auto known = columns_.find(name); known != columns_.end()) {
    return known->second;
  }
  if (columns_.size() == most_columns) {
    return ignored_;
  }
  Meaning meaning = meaning_of(name);
  if (name == series_) {
    meaning = {Role::loss};
  }
  return columns_.emplace(name, Column{meaning}).first->second;
}

void Columns::begin(std::optional<Step> step, std::optional<double> epoch) {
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
  started_ = true;
}

bool Columns::add(Column& column, double value) const {
  const bool is_wanted = column.meaning.role >= Role::loss;
  if (is_wanted) {
    column.curve.set(step_, value);
  }
  return is_wanted;
}

void Columns::note_unreadable(std::int64_t line) {
  first_unreadable_ = unreadable_++ == 0 ? line : first_unreadable_;
}

std::size_t Columns::weight() const {
  std::size_t most = 0;
  for (const auto& [name, column] : columns_) {
    most = std::max(most, column.curve.size());
  }
  return most;
}

Columns::Candidates Columns::with_role(Role role, std::optional<std::string_view> run_name) {
  Candidates found;
  for (auto& entry : columns_) {
    const std::string_view own_run = run_and_metric(entry.first).first;
    if (entry.second.meaning.role == role && !entry.second.curve.empty() &&
        (!run_name || own_run == *run_name)) {
      found.push_back(&entry);
    }
  }
  return found;
}

Columns::Candidates Columns::loss_candidates() {
  const Candidates all = with_role(Role::loss);
  const auto names = [](const Candidates& some) {
    return join(some, [](const auto* entry) { return "'" + entry->first + "'"; });
  };
  std::map<std::string_view, Candidates> by_run;
  for (auto* entry : all) {
    if (entry->first == series_) {
      return {entry};
    }
    if (contains(entry->first, series_)) {
      by_run[run_and_metric(entry->first).first].push_back(entry);
    }
  }
  Candidates best;
  for (auto& [run_name, candidates] : by_run) {
    keep_best(candidates);
    if (series_.empty() || run_name == series_ || !by_run.contains(series_)) {
      best.insert(best.end(), candidates.begin(), candidates.end());
    }
  }
  if (best.size() > 1) {
    throw Error(fmt::format("it has several losses: {}. Choose one with --series.", names(best)));
  }
  if (best.empty() && !series_.empty()) {
    throw Error(fmt::format("it has no series '{}'. Its losses are {}.", series_,
                            all.empty() ? "none" : names(all)));
  }
  return best;
}

void Columns::choose(Run& run) {
  for (auto& [name, column] : columns_) {
    column.curve.settle();
  }
  std::optional<std::string_view> run_name;
  if (const Candidates loss = loss_candidates(); !loss.empty()) {
    run.series = loss.front()->first;
    run_name = run_and_metric(loss.front()->first).first;
    run.loss = std::exchange(loss.front()->second.curve, {});
  }
  for (const Role role : {Role::val_loss, Role::time, Role::throughput}) {
    Candidates candidates = with_role(role, run_name);
    keep_best(candidates);
    // Every throughput of one run gives the same ratio.
    if (candidates.size() > 1 && (role != Role::throughput || !run_name)) {
      run.notes.push_back("These were not read, since none is the clear choice: " +
                          join(candidates, [](const auto* entry) { return entry->first; }));
    } else if (!candidates.empty() && role == Role::time) {
      run.step_ms = take_in_ms(candidates.front()->second);
    } else if (!candidates.empty()) {
      (role == Role::val_loss ? run.val_loss : run.throughput) =
          std::exchange(candidates.front()->second.curve, {});
    }
  }
  if (unreadable_ > 0) {
    run.notes.push_back(
        fmt::format("{} had a step or a loss that is no number, first at line or record {}.",
                    counted(unreadable_, "record"), first_unreadable_));
  }
  run.counts_lines = !has_steps_;
}

Curve differences_of(const Curve& clock) {
  Curve times;
  for (std::size_t i = 1; i < clock.size(); ++i) {
    const Point before = clock[i - 1];
    const Point now = clock[i];
    if (now.value >= before.value) {
      times.set(now.step, (now.value - before.value) / static_cast<double>(now.step - before.step));
    }
  }
  return times;
}

}  // namespace ulpgate::runs
