#include "harness/base/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "harness/base/strings.h"
#include "harness/report/bisect/report.h"
#include "harness/report/check/wording.h"
#include "harness/report/markup.h"
#include "harness/report/runs/wording.h"
#include "harness/report/trace/report.h"
#include "harness/runs/secrets.h"

namespace ulpgate {
namespace {

using bisect::Culprit;
using bisect::Label;
using bisect::Metric;
using bisect::Result;

constexpr std::size_t max_listed = 12;

std::string short_id(const Label& label) {
  const bool is_commit = (label.id.size() == 40 || label.id.size() == 64) &&
                         label.id.find_first_not_of("0123456789abcdef") == std::string::npos;
  return is_commit ? label.id.substr(0, 12) : label.id;
}

std::string line_of(const Label& label) {
  return runs::redacted(stripped(short_id(label) + " " + label.title));
}

std::string headline(const Result& result) {
  constexpr std::array nouns = {"commit", "value", "differing setting"};
  const std::string among = counted(static_cast<std::int64_t>(result.range),
                                    nouns.at(static_cast<std::size_t>(result.kind)));
  const std::string runs = counted(static_cast<std::int64_t>(result.runs), "run");
  if (result.culprits.empty()) {
    return fmt::format("{}, {}", among, runs);
  }
  return fmt::format(
      "{} among {}, in {}",
      counted(std::ssize(result.culprits), result.seeks_fix ? "fixing change" : "culprit"), among,
      runs);
}

std::string effect_of(const Culprit& culprit, bool is_fix) {
  if (culprit.is_failure) {
    const std::string what = culprit.metric == Metric::loss ? "the loss goes wrong" : "it fails";
    return fmt::format("{} {}{}", what, is_fix ? "before this" : "from here on",
                       culprit.effect < 1
                           ? fmt::format(", in {:.0f}% more of its runs", 100 * culprit.effect)
                           : "");
  }
  if (culprit.metric == Metric::loss) {
    return fmt::format("it {} {:.0f}% of the gap between the ends' losses",
                       is_fix ? "closes" : "opens", 100 * culprit.effect);
  }
  if (culprit.is_count) {
    return fmt::format("these counts are {:.3f} times as high from here on: {}", culprit.effect,
                       culprit.benchmarks);
  }
  return fmt::format("{} {:.3f} times as long from here on",
                     culprit.benchmarks.empty() ? "it takes" : culprit.benchmarks + " take",
                     culprit.effect);
}

std::string listed(const std::vector<std::string>& items) {
  const std::size_t shown = std::min(items.size(), max_listed);
  return join(std::span(items).first(shown)) +
         (shown < items.size() ? fmt::format(" and {} more", items.size() - shown) : "");
}

std::vector<TableRow> explanation_of(const trace::Diff& diff) {
  std::vector<TableRow> facts = remarks_of(diff);
  if (diff.faults.empty()) {
    facts.insert(facts.begin(), {"trace", ulpgate::headline(diff)});
  } else {
    facts = facts_of(diff.faults.front());
    facts.insert(facts.begin(), {"module", place_of(diff.faults.front(), diff)});
    std::vector<std::string> others;
    for (const trace::Deviation& fault : std::span(diff.faults).subspan(1)) {
      others.push_back(fmt::format("{} ({})", fault.module, name_of(fault.phase)));
    }
    facts.push_back({"also", listed(others)});
  }
  facts.push_back(
      {"traces", fmt::format("ulpgate trace diff {} {}", shell_quoted(diff.good.string()),
                             shell_quoted(diff.bad.string()))});
  return facts;
}

/// Each is a label and its text.
std::vector<TableRow> facts_of(const Culprit& culprit, bool is_fix) {
  std::vector<TableRow> facts = {
      {"effect", effect_of(culprit, is_fix)},
      {"confidence", percent(std::min(culprit.confidence, 0.999))},
      {"crash", culprit.crash ? describe(*culprit.crash) : ""},
      {"submodule", culprit.submodule.empty()
                        ? ""
                        : culprit.submodule + ", moved by " + line_of(culprit.superproject)},
      {"author", culprit.author},
      {"files", listed(culprit.files)}};
  for (const bisect::Setting& setting : culprit.settings) {
    facts.push_back(
        {"setting", fmt::format("{}: {} -> {}", setting.name, setting.good.value_or("(not set)"),
                                setting.bad.value_or("(not set)"))});
  }
  if (culprit.explanation) {
    std::ranges::move(explanation_of(*culprit.explanation), std::back_inserter(facts));
  }
  std::erase_if(facts, [](const TableRow& fact) { return fact[1].empty(); });
  return facts;
}

std::string log_changes(const Culprit& culprit, std::string_view indent) {
  constexpr std::size_t most = 6;
  return changed_lines(std::span(culprit.changes).first(std::min(culprit.changes.size(), most)),
                       indent);
}

std::string role_of(const Result& result, const bisect::Measurement& row) {
  std::vector<std::string> roles;
  if (row.is_good_end || row.is_bad_end) {
    roles.emplace_back(row.is_good_end ? "good end" : "bad end");
  }
  for (const Culprit& culprit : result.culprits) {
    if (culprit.label.id == row.label.id) {
      roles.push_back(
          fmt::format("{}: {}", result.seeks_fix ? "fix" : "culprit", name_of(culprit.metric)));
    }
  }
  if (!row.skipped.empty()) {
    roles.push_back("skipped: " + row.skipped.substr(0, 50));
  }
  return join(roles);
}

std::vector<TableRow> measurement_rows(const Result& result) {
  constexpr std::array heads = {"commit", "value", "config"};
  std::vector<TableRow> rows = {{heads.at(static_cast<std::size_t>(result.kind)), "runs", "failed",
                                 "last loss", "time", "found", "subject"}};
  for (const bisect::Measurement& row : result.measurements) {
    rows.push_back({runs::redacted(short_id(row.label)), std::to_string(row.runs),
                    row.failures == 0 ? "" : std::to_string(row.failures),
                    row.loss ? fmt::format("{:.6g}", *row.loss) : "",
                    row.time ? fmt::format("{:.3f}x", *row.time) : "", role_of(result, row),
                    row.label.title.substr(0, 60)});
  }
  return rows;
}

std::vector<std::string> other_change_lines(const Result& result) {
  constexpr std::array words = {"changes the rounding", "changes the seed",
                                "changes the order of the batches", "improves the loss"};
  std::vector<std::string> lines;
  for (const auto& [label, change] : result.other_changes) {
    const bool undoes_fix =
        change.kind == bisect::LossChange::Kind::improvement && change.effect > 0;
    lines.push_back(
        fmt::format("{}: {}; the loss is {}% {} from here on", line_of(label),
                    undoes_fix ? "is no fix" : words.at(static_cast<std::size_t>(change.kind)),
                    figure(100 * std::abs(change.effect)), change.effect > 0 ? "higher" : "lower"));
  }
  return lines;
}

std::string title_of(const Result& result) {
  return upper_case(replaced(std::string(name_of(result.verdict)), "_", " "));
}

std::vector<std::string> candidate_lines(const Result& result) {
  constexpr std::size_t most = 20;
  std::vector<std::string> lines;
  for (const Label& label :
       std::span(result.candidates).first(std::min(result.candidates.size(), most))) {
    lines.push_back(line_of(label));
  }
  if (result.candidates.size() > most) {
    lines.push_back(
        fmt::format("and {} more, which --json lists", result.candidates.size() - most));
  }
  return lines;
}

}  // namespace

std::string_view name_of(bisect::Verdict verdict) {
  constexpr std::array names = {"found", "ambiguous", "no_regression", "inconclusive"};
  return names.at(static_cast<std::size_t>(verdict));
}

std::string text_report(const Result& result) {
  std::string text = fmt::format("{}  {}\n", title_of(result), headline(result));
  for (const Culprit& culprit : result.culprits) {
    text += fmt::format("\n{:<6} {}\n", name_of(culprit.metric), line_of(culprit.label));
    for (const TableRow& fact : facts_of(culprit, result.seeks_fix)) {
      text += fmt::format("  {:<11} {}\n", fact[0], printable(fact[1]));
    }
    text += culprit.changes.empty()
                ? ""
                : "  its log, against the one before:\n" + log_changes(culprit, "    ");
  }
  if (!result.other_changes.empty()) {
    text += "\nOther changes of the loss:\n  " +
            join(other_change_lines(result), printable, "\n  ") + "\n";
  }
  for (const std::string& note : result.notes) {
    text += "\n" + replaced(note, "\n", "\n  ") + "\n";
  }
  if (!result.candidates.empty()) {
    text += "\nCandidates:\n  " + join(candidate_lines(result), printable, "\n  ") + "\n";
  }
  if (!result.measurements.empty()) {
    text +=
        "\n  " + join(lay_out(measurement_rows(result), "<>>>><<"), std::identity(), "\n  ") + "\n";
  }
  text += fmt::format("\nEvery run's log is in {}\n", printable(result.journal.string()));
  if (result.new_runs < result.runs) {
    text += fmt::format("{} of the runs were reused from there. --fresh starts over.\n",
                        result.runs - result.new_runs);
  }
  return printable_lines(text);
}

std::string markdown_report(const Result& result) {
  std::string text = fmt::format("## Bisection: {}\n\n{}.\n", title_of(result), headline(result));
  for (const Culprit& culprit : result.culprits) {
    text += fmt::format("\n### {}: {}\n\n", name_of(culprit.metric),
                        markdown_text(line_of(culprit.label)));
    for (const TableRow& fact : facts_of(culprit, result.seeks_fix)) {
      text += fmt::format("- **{}:** {}\n", fact[0], markdown_text(fact[1]));
    }
    if (!culprit.changes.empty()) {
      text += "\nIts log, against the one before:\n\n" +
              markdown_block(log_changes(culprit, ""), "diff");
    }
  }
  if (!result.other_changes.empty()) {
    text += "\nOther changes of the loss:\n\n" +
            markdown_block(join(other_change_lines(result), std::identity(), "\n"), "text");
  }
  for (const std::string& note : result.notes) {
    text += "\n" + markdown_block(note, "text");
  }
  if (!result.candidates.empty()) {
    text += "\nCandidates:\n\n" +
            markdown_block(join(candidate_lines(result), std::identity(), "\n"), "text");
  }
  return text + "\n" + markdown_table(measurement_rows(result));
}

std::string describe(const bisect::Progress& progress) {
  const std::string state =
      progress.candidates == 0
          ? "comparing the ends"
          : fmt::format("{}: {} left, about {} more", name_of(progress.metric),
                        counted(static_cast<std::int64_t>(progress.candidates), "candidate"),
                        counted(progress.expected_runs, "run"));
  const auto name = [&](const Label& label) {
    return progress.probes.size() == 1 ? line_of(label).substr(0, 70) : short_id(label);
  };
  return printable(
      fmt::format("run {}, {}: {}", progress.runs + 1, state, join(progress.probes, name)));
}

}  // namespace ulpgate
