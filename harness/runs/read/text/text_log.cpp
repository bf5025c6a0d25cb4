#include "harness/runs/read/text/text_log.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/runs/read/crash_finder.h"
#include "harness/runs/read/json_logs.h"
#include "harness/runs/read/remarks.h"
#include "harness/runs/read/scan.h"
#include "harness/runs/read/text/known_lines.h"
#include "harness/runs/read/text/markdown_tables.h"
#include "harness/runs/read/text/metric_lines.h"
#include "harness/runs/read/text/plain_lines.h"
#include "harness/runs/read/text/progress_bars.h"
#include "harness/runs/read/text/table_lines.h"
#include "harness/runs/secrets.h"

namespace ulpgate::runs {
namespace {

constexpr std::int64_t lines_searched_for_header = 20000;

/// The line that looks most like a loss, for a log in which none was found.
class NearestLine {
 public:
  void offer(std::string_view line, std::int64_t number) {
    static const RE2 likely(
        R"((?i)([\w/.-]*(?:loss|nll|xent|entropy|cost|obj|err|ppl|bpb)[\w/]*\W{1,4})-?\d+\.\d)",
        RE2::Latin1);
    static const RE2 possible(R"(([A-Za-z][\w/]*\W{1,4})-?\d+\.\d+(?:[^.\d]|$))", RE2::Latin1);
    if (is_likely_ || ++offered_ > lines_searched_for_header) {
      return;
    }
    const std::string text(line.substr(0, 200));
    std::string label;
    is_likely_ = RE2::PartialMatch(text, likely, &label);
    if (is_likely_ || number_ == 0 ||
        (label_.empty() && RE2::PartialMatch(text, possible, &label))) {
      text_ = redacted(std::string(line.substr(0, 1000))).substr(0, 200);
      number_ = number;
      label_ = label;
      if (!is_likely_) {
        RE2::PartialMatch(text, possible, &label_);
      }
    }
  }

  [[nodiscard]] std::string advice() const {
    std::string label = label_.empty() ? "loss " : label_;
    static const RE2 special(R"([\\.^$|?*+()\[\]{}])");
    RE2::GlobalReplace(&label, special, R"(\\\0)");
    return fmt::format(
        "The nearest is line {}: \"{}\".\n       Name it with --loss-pattern {}, or a column with "
        "--series.",
        number_, text_, shell_quoted(label + "([0-9.]+)"));
  }

 private:
  std::string text_;
  std::string label_;
  std::int64_t number_ = 0;
  std::int64_t offered_ = 0;
  bool is_likely_ = false;
};

/// The number with which a line ends, in its parts.
struct Ending {
  std::size_t start = 0;
  std::size_t decimals = 0;
  std::size_t exponent = 0;       ///< characters
  std::ptrdiff_t separators = 0;  ///< in the whole line

  explicit Ending(std::string_view line) : start(line.find_last_not_of("0123456789.eE+-") + 1) {
    const std::string_view number = line.substr(start);
    const std::size_t mark = std::min(number.find_first_of("eE"), number.size());
    decimals = mark - std::min(number.find('.'), mark);
    exponent = number.size() - mark;
    separators = std::ranges::count_if(line, [](char c) {
      return c == ',' || c == ';' || c == '|' || c == '\t' || c == ':' || c == '=';
    });
  }
};

/// A last line without an end may stop within a number. That number is dropped, unless the line
/// is as complete as some earlier one.
std::string_view without_cut_number(std::string_view line, std::span<const std::string> earlier) {
  const Ending ours(line);
  const auto is_like = [&](const std::string& other) {
    const Ending theirs(other);
    return theirs.start < other.size() && ours.separators >= theirs.separators &&
           ours.decimals >= std::min<std::size_t>(theirs.decimals, 7) &&
           ours.exponent >= theirs.exponent;
  };
  const bool is_known = std::ranges::any_of(earlier, std::not_fn(&std::string::empty));
  return !is_known || std::ranges::any_of(earlier, is_like) ? line : line.substr(0, ours.start);
}

class TextReader {
 public:
  explicit TextReader(const ReadOptions& options)
      : options_(options),
        loss_pattern_(options.loss_pattern, "--loss-pattern"),
        time_pattern_(options.time_pattern, "--time-pattern"),
        plain_(options),
        table_(options),
        bars_(options),
        json_(options) {
    if (const std::optional<Goal> goal = options.goal(); goal && !loss_pattern_.is_given()) {
      metric_.emplace(*goal);
    }
  }

  void read(std::string_view line, std::int64_t number, bool is_ended) {
    if (lines_ == 0) {
      table_.offer_first_line(line);
    }
    lines_ = number;
    const std::string_view trusted = is_ended ? line : without_cut_number(line, recent_steps_);
    const bool has_loss =
        metric_ ? metric_->read(trusted, plain_) : loss_pattern_.read(trusted, plain_);
    const bool has_time = time_pattern_.read(trusted, plain_);
    const std::size_t bar_points = bars_.columns().weight();
    const Kind kind = classify(line, trusted, number, is_ended);
    crashes_.note_line(line);
    const bool is_progress = bars_.columns().weight() > bar_points;
    if (kind == Kind::step || is_progress || (kind != Kind::failure && (has_loss || has_time))) {
      crashes_.note_step();
      recent_steps_.at(steps_++ % recent_steps_.size()) = line;
    } else if (kind == Kind::other) {
      nearest_.offer(line, number);
      remarks_.read(line);
    }
  }

  Run finish() && {
    Run run;
    if (metric_) {
      choose_metric(*metric_, run);
    } else {
      choose_reader(run);
    }
    loss_pattern_.replace(run.loss);
    time_pattern_.replace(run.step_ms);
    if (loss_pattern_.is_given()) {
      run.counts_lines = loss_pattern_.counts_lines();
      run.lost_loss.reset();
    }
    if (!run.has_loss() && !markdown_.benchmarks().empty()) {
      run.format = "markdown";
      run.benchmarks = markdown_.benchmarks();
    } else if (run.step_ms.empty() && run.throughput.size() <= 1 &&
               (!run.counts_lines || !run.has_loss())) {
      if (Curve rates = bars_.rates_up_to(run.loss.empty() ? 0 : run.loss.back().step);
          !rates.empty()) {
        run.throughput = std::move(rates);
      }
    }
    crashes_.finish(run);
    remarks_.finish(run);
    if (!run.has_loss() && !run.has_time() && !run.crash && !metric_) {
      if (lines_ == 1 && table_.has_header_alone()) {
        throw Error("it has a header and no rows");
      }
      throw Error(lines_ == 0 ? "the file is empty"
                              : fmt::format("no loss found in {}. {}", counted(lines_, "line"),
                                            nearest_.advice()));
    }
    return run;
  }

 private:
  enum class Kind : std::uint8_t { step, bar, failure, other };

  Kind classify(std::string_view line, std::string_view trusted, std::int64_t number,
                bool is_ended) {
    if (known_.read_again(trusted)) {
      return after_known(line);
    }
    if (known_.weight() == 0 && plain_.read_again(trusted)) {
      return Kind::step;
    }
    if ((line.starts_with('|') && markdown_.read(line)) ||
        table_.read_row(trusted, number, is_ended)) {
      return Kind::step;
    }
    const Hints hints = hints_in(line);
    if ((hints.metric || known_.may_fit_without_hint(line)) && known_.read(trusted)) {
      return after_known(line);
    }
    if ((hints.trouble || crashes_.is_alert()) && crashes_.read(line)) {
      return Kind::failure;
    }
    if (!hints.metric && !names_chosen_series(line) && !plain_.continues_step(line)) {
      return Kind::other;
    }
    if (bars_.read(trusted)) {
      return Kind::bar;  // one is drawn again as its program dies, so it shows no recovery
    }
    if (line.starts_with("{\"") || line.starts_with("{ \"")) {
      return read_json_line(line, number, json_) ? Kind::step : Kind::other;
    }
    // Once a framework's lines are established, the rest are its chatter.
    constexpr std::size_t established = 1000;
    if (known_.weight() < established + plain_.columns().weight() && plain_.read(trusted) &&
        plain_.columns().weight() > known_.weight()) {
      return Kind::step;
    }
    if (table_.has_rows() || (number <= lines_searched_for_header && steps_ < established)) {
      table_.offer_header(line);
    }
    return Kind::other;
  }

  [[nodiscard]] bool names_chosen_series(std::string_view line) const {
    return (!options_.series.empty() && contains(line, options_.series)) ||
           std::ranges::any_of(options_.roles,
                               [&](auto& each) { return contains(line, each.first); });
  }

  /// A scheduler writes its farewell into the middle of the last step's line.
  Kind after_known(std::string_view line) {
    if (!line.ends_with("***")) {
      return Kind::step;
    }
    crashes_.read(line);
    return Kind::failure;
  }

  void choose_metric(MetricLines& lines, Run& run) {
    for (const auto& [columns, format] :
         {std::pair<Columns*, std::string>(&table_.columns(), table_.format()),
          {&json_, "jsonl"}}) {
      if (columns->has_values_of(options_.series)) {
        run.format = format;
        columns->choose(run);
        return;
      }
    }
    run.format = "text";
    lines.choose(run);
  }

  void choose_reader(Run& run) {
    const std::array<std::pair<Columns*, std::string>, 3> named = {
        {{&table_.columns(), table_.format()}, {&json_, "jsonl"}, {&plain_.columns(), "text"}}};
    auto [columns, format] =
        *std::ranges::max_element(named, {}, [](const auto& each) { return each.first->weight(); });
    // A bar is drawn by the clock and shows few digits, so it serves only where little is printed.
    constexpr std::size_t enough_lines = 20;
    if (bars_.columns().weight() >= std::max<std::size_t>(columns->weight(), 1) &&
        columns->weight() < enough_lines) {
      columns = &bars_.columns();
      format = bars_.format();
      run.time_resolution_ms = bars_.time_resolution_ms();
    }
    // A framework's own lines outrank whatever else in its log looks like a step.
    if (known_.weight() > 0 && 10 * known_.weight() >= columns->weight()) {
      known_.choose(run);
      if (!options_.series.empty()) {
        run.notes.emplace_back("--series does not apply to this format, whose loss is known.");
      }
    } else if (loss_pattern_.is_given()) {
      run.format = "text";
      try {
        columns->choose(run);
      } catch (const Error&) {
        run.series.clear();  // the pattern has settled which is the loss
      }
    } else {
      run.format = columns->weight() == 0 ? "text" : format;
      columns->choose(run);
    }
  }

  const ReadOptions& options_;
  PatternLines loss_pattern_;
  PatternLines time_pattern_;
  std::optional<MetricLines> metric_;
  KnownLines known_;
  PlainLines plain_;
  TableLines table_;
  ProgressBars bars_;
  MarkdownTables markdown_;
  Columns json_;
  CrashFinder crashes_;
  RemarkCollector remarks_;
  NearestLine nearest_;
  std::array<std::string, 16> recent_steps_;
  std::size_t steps_ = 0;
  std::int64_t lines_ = 0;
};

}  // namespace

Run read_text_log(Source& source, const ReadOptions& options) {
  TextReader reader(options);
  source.for_each_line([&](std::string_view line, std::int64_t number, bool is_ended) {
    reader.read(line, number, is_ended);
  });
  return std::move(reader).finish();
}

}  // namespace ulpgate::runs
