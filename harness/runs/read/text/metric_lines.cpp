#include "harness/runs/read/text/metric_lines.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <cmath>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/runs/read/scan.h"

namespace ulpgate::runs {
namespace {

struct Quantity {
  double value = 0;
  std::string_view unit{};
};

/// A log may change its unit as the number grows, so sizes become GiB and times ms, and "1.2k" is
/// written out.
std::optional<Quantity> quantity_at(std::string_view text) {
  static const RE2 duration(
      R"(^(\d+(?::\d\d)+(?:\.\d+)?|(?:\d+(?:\.\d+)? ?(?:h|min|m) ?)*\d+(?:\.\d+)? ?(?:ns|us|µs|ms|s|secs?|seconds|mins?|minutes|h|hours))\b)");
  static const RE2 prefix(R"(^(?: ?([kKMGT]?)(i?)([Bb])(?:ytes)?|([kKMGT]))\b)", RE2::Latin1);
  if (std::string written; RE2::PartialMatch({text.data(), text.size()}, duration, &written)) {
    if (const std::optional<double> ms = duration_in(written)) {
      return Quantity{*ms, "ms"};
    }
  }
  const std::optional<double> value = take_number(text);
  std::array<std::string, 4> parts;
  if (!value || !RE2::PartialMatch({text.data(), text.size()}, prefix, parts.data(), &parts[1],
                                   &parts[2], &parts[3])) {
    return value ? std::optional(Quantity{*value}) : std::nullopt;
  }
  const auto power =
      static_cast<double>(std::string_view("-KMGT").find(upper_case(parts[0] + parts[3])));
  const double whole = *value * std::pow(parts[1].empty() ? 1000 : 1024, power);
  if (parts[2].empty() || text.find("/s") <= 4) {
    return Quantity{whole};
  }
  return Quantity{whole / 0x1p30, "GiB"};
}

/// The last word of `before`, unless it belongs to a number or to the logger.
std::string kind_in(std::string_view before) {
  static const RE2 last_word(R"((?:^|[\s\[(])([A-Za-z][A-Za-z_=/-]*)[\W_]*$)", RE2::Latin1);
  static const RE2 no_kind(
      R"((?i)info|debug|warning|nan|inf|true|false|[kmgt]i?b|\w+/(s|sec|it|step))");
  std::string word;
  RE2::PartialMatch({before.data(), before.size()}, last_word, &word);
  return RE2::FullMatch(word, no_kind) || ms_in(word) ? "" : lower_case(word);
}

}  // namespace

MetricLines::MetricLines(Goal goal)
    : goal_(std::move(goal)), is_peak_(goal_.summary() == Summary::peak) {
  const std::string name = "(?i:" + RE2::QuoteMeta(goal_.name) + ")";
  after_name_ = std::make_shared<RE2>(
      R"((?:^|[^\w/.-])()" + name + R"()(?: ?[(\[][^)\]\d]{1,12}[)\]])?["']?(?:, ?"value")?)" +
          R"((?:[ \t]*[:=][ \t]*|[ \t]+)["']?(?:[a-z][\w.]*\()?([-+]?(?:\.?\d|(?i:nan|inf)\b)))",
      RE2::Latin1);
  const std::string ending =
      R"((-?\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?[kKMG%]? ?))" + name + R"((?:$|[^\w/:=]))";
  before_name_ = std::make_shared<RE2>(R"((?:^|[^\w.,:/-]|[A-Za-z][:,]))" + ending, RE2::Latin1);
  // In "step 5 | 9120 tok/s 0.4 mfu", the number that follows is another's.
  if (contains(goal_.name, "/s")) {
    unlabelled_rate_ = std::make_shared<RE2>(R"((?:^|[|;(\[]|, |\d\S* ) *)" + ending, RE2::Latin1);
  }
}

void MetricLines::keep(Readings& readings, double value, std::string_view line,
                       PlainLines& plain) const {
  const std::optional<Step> step = plain.step_in(line);
  if (!step) {
    readings.unstepped.push_back(value);
    return;
  }
  const double epoch = plain.epoch_in(line).value_or(readings.epoch);
  if (!readings.stepped.empty() && epoch > readings.epoch &&
      *step + readings.offset <= readings.last && readings.last < (Step{1} << 60U)) {
    readings.offset = readings.last + (*step == 0 ? 1 : 0);
  }
  readings.epoch = epoch;
  readings.last = *step + readings.offset;
  readings.unstepped.clear();
  // Each rank may print its own, in any order.
  readings.stepped.set(
      readings.last,
      is_peak_ ? std::max(value, readings.stepped.at(readings.last).value_or(value)) : value);
}

bool MetricLines::read(std::string_view line, PlainLines& plain) {
  re2::StringPiece text(line.data(), line.size());
  re2::StringPiece number;
  const auto keep_in = [&](Kinds& kinds, const char* start) {
    const std::optional<Quantity> quantity =
        quantity_at(line.substr(static_cast<std::size_t>(number.data() - line.data())));
    const std::string_view before = line.substr(0, static_cast<std::size_t>(start - line.data()));
    if (quantity) {
      Readings& readings =
          kinds[kind_in(before.substr(before.size() - std::min<std::size_t>(before.size(), 60)))];
      readings.unit = quantity->unit;
      keep(readings, quantity->value, line, plain);
    }
  };
  if (!unlabelled_rate_ || !RE2::PartialMatch(text, *unlabelled_rate_)) {
    for (re2::StringPiece name; RE2::FindAndConsume(&text, *after_name_, &name, &number);) {
      keep_in(labelled_, name.data());
    }
  }
  if (number.empty()) {
    while (RE2::FindAndConsume(&text, *before_name_, &number)) {
      keep_in(as_unit_, number.data());
    }
  }
  return !number.empty();
}

void MetricLines::choose(Run& run) {
  Kinds& kinds = labelled_.empty() ? as_unit_ : labelled_;
  if (kinds.empty()) {
    return;
  }
  if (kinds.size() > 1 && !kinds.contains("")) {
    throw Error(
        fmt::format("it has several series of '{}', after the words {:.300}. Give --series more of "
                    "the name, or use --loss-pattern.",
                    goal_.name, join(kinds, [](auto& each) { return "'" + each.first + "'"; })));
  }
  Readings& readings = kinds.begin()->second;
  run.unit = readings.unit;
  run.counts_lines = readings.stepped.empty();
  run.loss = std::move(readings.stepped);
  run.loss.settle();
  // Such as a closing summary.
  for (const double value : readings.unstepped) {
    run.loss.set(run.loss.empty() ? 1 : run.loss.back().step + 1, value);
  }
}

}  // namespace ulpgate::runs
