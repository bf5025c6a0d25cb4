#include "harness/report/check/summary_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "harness/base/text.h"
#include "harness/report/check/audit_text.h"
#include "harness/report/check/wording.h"

namespace ulpgate {
namespace {

std::string recipe_cell(const Figures& figures) {
  const RecipeMatch* nearest = nearest_recipe(figures.recipes);
  constexpr double min_share = 0.25;  // below which no recipe is near
  if (nearest == nullptr || (!nearest->followed && nearest->share() < min_share)) {
    return "";
  }
  return nearest->followed
             ? nearest->name
             : fmt::format("~{} {:.0f}%", nearest->name, std::floor(100 * nearest->share()));
}

/// A correctly rounded output uses nearly all of the budget, so a pass has no figure to show.
std::string budget_cell(double used) {
  if (used <= 1) {
    return "within";
  }
  return used < far_beyond_budget ? figure(std::max(used, 1.01)) + "x" : "far over";
}

TableRow figure_cells(const Figures& figures) {
  const Accuracy& accuracy = figures.accuracy;
  const double bias = accuracy.bias_ulp();
  if (!figures.is_measured()) {
    return {"-", "-", "-", "-", "-"};
  }
  return {figure(accuracy.max_ulp), percent(accuracy.correct_share()),
          std::abs(bias) < 100 ? fmt::format("{:+.3f}", bias) : figure(bias),
          budget_cell(figures.budget_used),
          figures.resolution > 0 ? fmt::format("{:.1e}", figures.resolution) : "-"};
}

}  // namespace

std::string place_of(const Subject& subject) {
  return subject.device.empty() ? "" : subject.device + " " + subject.arch;
}

std::string describe(const Subject& subject) {
  return stripped(fmt::format("{} {} {}", subject.kernel.empty() ? subject.op : subject.kernel,
                              subject.dtype, place_of(subject)));
}

std::string headline(const Report& report) {
  const Verdict verdict = report.verdict();
  const Index these = std::ranges::count_if(report.cases, [&](const CaseRecord& record) {
    return record.verdict == verdict && record.known_failure.empty();
  });
  std::string extent =
      counted(std::ssize(report.cases), report.command == "judge" ? "file" : "case");
  if (verdict != Verdict::pass && these > 0) {
    extent = with_commas(these) + " of " + extent;
  } else if (verdict != Verdict::pass) {
    extent +=
        report.coverage.unchecked.empty() ? ", of which none passed" : ", but not all was checked";
  }
  if (report.shard.count > 1) {
    extent += fmt::format(", in shard {} of {}", report.shard.number, report.shard.count);
  }
  return fmt::format("{}  {}. Rule: {}.", heading(verdict), extent, report.rule.text);
}

std::vector<TableRow> summary_table(const Report& report, const std::vector<SummaryRow>& rows,
                                    bool by_case) {
  const bool has_files = report.devices.empty();
  // A kernel's op is shown only where its name does not tell two rows apart.
  std::map<std::string, std::set<std::string>> ops;
  for (const CaseRecord& record : report.cases) {
    ops[record.subject.kernel].insert(record.subject.op);
  }
  std::vector<TableRow> table = {{"", has_files ? "file" : "kernel", "op", "dtype", "device",
                                  by_case ? "case" : "cases", "max ULP", "rounded", "bias ULP",
                                  "budget", "detects", "recipe", "unlike sim", "moved", ""}};
  for (const SummaryRow& row : rows) {
    const CaseRecord& first = report.cases[row.cases.front()];
    const Subject& subject = first.subject;
    const std::optional<Difference>& apart = row.figures.from_simulator;
    const std::string cases = by_case ? first.name : std::to_string(row.cases.size());
    TableRow& cells =
        table.emplace_back(TableRow{heading(row.verdict), has_files ? first.file : subject.kernel,
                                    has_files || ops[subject.kernel].size() > 1 ? subject.op : "",
                                    subject.dtype, place_of(subject), has_files ? "" : cases});
    std::ranges::move(figure_cells(row.figures), std::back_inserter(cells));
    cells.insert(cells.end(),
                 {recipe_cell(row.figures),
                  apart ? counted(apart->bits, "bit") + " in " + with_commas(apart->elements) : "",
                  row.figures.moved > 0 ? with_commas(row.figures.moved) : "",
                  row.verdict != Verdict::pass && row.is_excused ? "known" : ""});
  }
  return table;
}

std::vector<TableRow> benchmark_table(const Report& report) {
  std::vector<TableRow> table = {{"benchmark", "time", "95%", "launches", "GB/s", "TFLOP/s",
                                  "instructions", "loads", "bytes loaded", "stores",
                                  "bytes stored"}};
  for (const BenchmarkRecord& each : report.benchmarks) {
    TableRow& row = table.emplace_back(TableRow{each.name, "", "", "", "", ""});
    if (each.counts.empty()) {
      row = {each.name,
             duration(each.seconds),
             fmt::format("+-{:.1f}%", 196 * each.error),
             with_commas(each.samples),
             figure(each.bytes_per_second / 1e9),
             each.flops_per_second > 0 ? figure(each.flops_per_second / 1e12) : ""};
    }
    for (const char* what : {"instructions", "loads", "bytes_loaded", "stores", "bytes_stored"}) {
      row.push_back(each.counts.contains(what) ? with_commas(each.counts.at(what)) : "");
    }
  }
  std::sort(table.begin() + 1, table.end());
  return table;
}

std::vector<std::string> notes_of(const Report& report) {
  Report all;
  for (const BenchmarkRecord& each : report.benchmarks) {
    all.note(each.counts.empty() ? "Times are medians on the GPU, with a cold L2 cache."
                                 : "Counts from the simulator are not times.");
  }
  for (const auto& [device, arch, gpu] : report.devices) {
    if (device == "cuda") {
      all.note(fmt::format("cuda {} is {}.", arch, gpu));
    } else if (device == "sim") {
      all.note("sim is the simulator: those results are not from a GPU.");
      all.note(arch == "sm_90" ? "Untested there: register limits, and fences on global memory."
                               : "Untested there: register limits, and fences on global memory. "
                                 "Approximate functions are an H100's (--approx-seed).");
    }
  }
  for (const KnownFailure& known : report.known_failures) {
    if (known.failures > 0) {
      all.note(fmt::format("Known failure of {}, in {}: {}", known.kernel,
                           counted(known.failures, "case"), known.reason));
    } else if (known.cases > 0 &&
               report.shard.count == 1) {  // a shard may hold just those that pass
      all.note(fmt::format("The known failure of {} now passes, so remove it from the config: {}",
                           known.kernel, known.reason));
    }
  }
  if (!report.cases.empty() && std::ranges::none_of(report.cases, [](const CaseRecord& each) {
        return each.known_failure.empty();
      })) {
    all.note("Every case that ran is a known failure, so nothing has passed.");
  }
  all.notes.insert(all.notes.end(), report.notes.begin(), report.notes.end());
  return all.notes;
}

std::string failure_lines(const Report& report) {
  constexpr std::size_t max_subjects = 30;
  std::set<Subject> seen;
  std::string text;
  for (const CaseRecord& record : report.cases) {
    if (record.is_wrong() && seen.insert(record.subject).second && seen.size() <= max_subjects) {
      text += printable(fmt::format("{} {}, {}: {}", heading(record.verdict),
                                    describe(record.subject), record.name, record.message));
      text += record.replay.empty() ? "\n" : "\n  " + printable(record.replay) + "\n";
    }
  }
  return seen.size() > max_subjects
             ? text + fmt::format("and {} more\n", seen.size() - max_subjects)
             : text;
}

std::string summary_text(const Report& report, const TextStyle& style) {
  const std::vector<SummaryRow> rows = summarise(report, style.every_case);
  std::vector<Verdict> verdicts;
  std::ranges::transform(rows, std::back_inserter(verdicts), &SummaryRow::verdict);
  std::string text = painted(headline(report), report.verdict(), style) + "\n" +
                     verdict_table(summary_table(report, rows, style.every_case), "<<<<<>>>>>><>><",
                                   verdicts, style);
  if (!report.benchmarks.empty()) {
    text += "\n" + join(lay_out(benchmark_table(report), "<>>>>>>>>>>"), {}, "\n") + "\n";
  }
  return text;
}

std::string text_report(const Report& report, const TextStyle& style) {
  if (report.command == "audit") {
    return audit_text(report, style);
  }
  return summary_text(report, style) + "\n" + join(notes_of(report), printable, "\n") + "\n" +
         failure_lines(report);
}

}  // namespace ulpgate
