#include "harness/report/runs/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>

#include "harness/base/strings.h"
#include "harness/base/text.h"
#include "harness/report/chart.h"
#include "harness/report/check/wording.h"
#include "harness/report/runs/wording.h"
#include "harness/runs/statistics.h"

namespace ulpgate {
namespace {

constexpr std::size_t max_listed = 8;

std::string line(std::string_view label, const std::string& text) {
  return text.empty() ? "" : fmt::format("  {:<11} {}\n", label, printable(text));
}

std::string describe_losses(const runs::Curve& curve) {
  if (curve.empty()) {
    return "";
  }
  std::int64_t broken = 0;
  for (std::size_t place = 0; place < curve.size(); ++place) {
    broken += std::isfinite(curve[place].value) ? 0 : 1;
  }
  return fmt::format("{}, from {:.7g} at step {} to {:.7g} at step {}{}",
                     counted(static_cast<std::int64_t>(curve.size()), "point"), curve[0].value,
                     curve[0].step, curve.back().value, curve.back().step,
                     broken == 0 ? "" : "; " + with_commas(broken) + " not finite");
}

std::string describe_speeds(const runs::Curve& curve, std::string_view unit) {
  // A sample is enough for a long run, whose copy would double the memory.
  const std::size_t stride = curve.size() / 100000 + 1;
  std::vector<double> values;
  for (std::size_t place = 0; place < curve.size(); place += stride) {
    values.push_back(curve[place].value);
  }
  return curve.empty() ? ""
                       : fmt::format("{}, with a median of {:.6g}{}",
                                     counted(static_cast<std::int64_t>(curve.size()), "point"),
                                     runs::median(values), unit);
}

std::string crash_lines(const std::optional<runs::Crash>& crash) {
  return crash ? line("crash", describe(*crash)) +
                     line("", crash->frame.empty() ? "" : "at " + crash->frame)
               : "";
}

std::string and_more(std::size_t all, std::size_t shown) {
  return all > shown ? fmt::format("and {} more, which --json lists", all - shown) : "";
}

std::string change_lines(const std::vector<runs::Change>& changes) {
  if (changes.empty()) {
    return "";
  }
  const std::string text =
      "\nWhat else changed (- baseline, + candidate):\n" +
      changed_lines(std::span(changes).first(std::min(changes.size(), max_listed)), "  ");
  const std::string rest = and_more(changes.size(), max_listed);
  return text + (rest.empty() ? "" : "  " + rest + "\n");
}

}  // namespace

std::string text_report(const runs::Run& run) {
  std::string text = fmt::format("{}: {}\n", printable(run.path.string()), run.format);
  text += line("series", run.series) + line("loss", describe_losses(run.loss)) +
          line("val loss", describe_losses(run.val_loss)) +
          line("values", describe_losses(run.metric)) + line("unit", run.unit);
  text += line("step time", describe_speeds(run.step_ms, " ms")) +
          line("throughput", describe_speeds(run.throughput, ""));
  for (const runs::Benchmark& row :
       std::span(run.benchmarks).first(std::min(run.benchmarks.size(), max_listed))) {
    text += row.is_count ? line("count", fmt::format("{}: {:.0f}", row.name, row.seconds))
                         : line("benchmark", fmt::format("{}: {:.4g} s", row.name, row.seconds));
  }
  text += line("", and_more(run.benchmarks.size(), max_listed)) + crash_lines(run.crash);
  if (run.counts_lines && !run.loss.empty()) {
    text += line("note", "The log gives no steps, so its losses are numbered from 1.");
  }
  for (const std::string& note : notes_on(run)) {
    text += line("note", note);
  }
  return printable_lines(text);
}

std::string text_report(const runs::Comparison& comparison) {
  std::string text = fmt::format("{}  {} against {}\n", upper_case(name_of(comparison.outcome)),
                                 printable(comparison.candidate.path.string()),
                                 join(comparison.baselines, [](const runs::Run& run) {
                                   return printable(run.path.string());
                                 }));
  text += crash_lines(comparison.candidate.crash);
  for (const TableRow& row : verdict_rows(comparison)) {
    text += line(row[0], row[1]);
  }
  const std::vector<runs::Ratio>& rows = comparison.time.rows;
  for (const runs::Ratio& row : std::span(rows).first(std::min(rows.size(), max_listed))) {
    text += line("", row.outcome == runs::TimeOutcome::same
                         ? ""
                         : fmt::format("{}: {}", name_of(row.outcome), describe(row)));
  }
  for (const std::string& caveat : caveats(comparison)) {
    text += line("note", caveat);
  }
  const std::string picture = draw_in_terminal(loss_chart(comparison));
  return printable_lines(text + change_lines(comparison.changes) +
                         (picture.empty() ? "" : "\n" + picture));
}

}  // namespace ulpgate
