#include "harness/runs/read/text/metric_lines.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <cmath>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/runs/read/scan.h"

namespace ulpgate::runs {

MetricLines::MetricLines(Goal goal)
    : goal_(std::move(goal)), is_peak_(goal_.summary() == Summary::peak) {
  const std::string name = RE2::QuoteMeta(goal_.name);
  const std::string split = "train|training|val|valid|validation|eval|test|dev";
  after_name_ = std::make_shared<RE2>(
      R"((?i)(?:\b()" + split + R"() +|^|[^\w/.-]))" + name +
          R"((?: ?[(\[][^)\]\d]{1,12}[)\]])?["']?(?:[ \t]*[:=][ \t]*|[ \t]+)["']?(?:[a-z][\w.]*\()?)" +
          R"(([-+]?(?:\.?\d|nan\b|inf\b)))",
      RE2::Latin1);
  const std::string ending =
      R"((-?\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?[kmg%]? ?))" + name + R"((?:$|[^\w/:=]))";
  before_name_ = std::make_shared<RE2>(R"((?i)(?:^|[^\w.,:/-]|[a-z][:,]))" + ending, RE2::Latin1);
  // In "step 5 | 9120 tok/s 0.4 mfu", the number that follows is another's.
  if (contains(goal_.name, "/s")) {
    unlabelled_rate_ =
        std::make_shared<RE2>(R"((?i)(?:^|[|;(\[]|, |\d\S* ) *)" + ending, RE2::Latin1);
  }
}

double MetricLines::in_first_unit(double value, std::string_view rest) {
  static const RE2 prefix(R"(^(?: ?([kKMGT])(i?)B|([kKMGT]))\b)", RE2::Latin1);
  std::array<std::string, 3> parts;
  double unit = 1;
  if (RE2::PartialMatch({rest.data(), rest.size()}, prefix, parts.data(), &parts[1], &parts[2])) {
    const std::size_t power = std::string_view("-KMGT").find(upper_case(parts[0] + parts[2]));
    unit = std::pow(parts[1].empty() ? 1000 : 1024, static_cast<double>(power));
  }
  first_unit_ = first_unit_ == 0 ? unit : first_unit_;
  return unit == first_unit_ ? value : value * unit / first_unit_;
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
  const auto keep_in = [&](Readings& readings) {
    std::string_view rest = line.substr(static_cast<std::size_t>(number.data() - line.data()));
    if (const std::optional<double> value = take_number(rest)) {
      keep(readings, in_first_unit(*value, rest), line, plain);
    }
  };
  if (!unlabelled_rate_ || !RE2::PartialMatch(text, *unlabelled_rate_)) {
    for (std::string split; RE2::FindAndConsume(&text, *after_name_, &split, &number);) {
      keep_in(by_split_[lower_case(split)]);
    }
  }
  if (number.empty() && RE2::PartialMatch(text, *before_name_, &number)) {
    keep_in(before_);
  }
  return !number.empty();
}

void MetricLines::choose(Run& run) {
  if (by_split_.size() > 1 && !by_split_.contains("")) {
    throw Error(fmt::format("it has several such series: {}. Choose one with --series.",
                            join(by_split_, [&](auto& each) {
                              return fmt::format("'{} {}'", each.first, goal_.name);
                            })));
  }
  Readings& readings = by_split_.empty() ? before_ : by_split_.begin()->second;
  run.counts_lines = readings.stepped.empty();
  run.loss = std::move(readings.stepped);
  run.loss.settle();
  // Such as a closing summary.
  for (const double value : readings.unstepped) {
    run.loss.set(run.loss.empty() ? 1 : run.loss.back().step + 1, value);
  }
}

}  // namespace ulpgate::runs
