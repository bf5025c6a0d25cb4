#include "harness/base/text.h"

#include <fmt/format.h>

#include "harness/base/strings.h"
#include "harness/report/bisect/report.h"
#include "harness/report/bisect/wording.h"
#include "harness/report/markup.h"

namespace ulpgate {

using bisect::Culprit;
using bisect::Result;

std::string text_report(const Result& result) {
  std::string text = fmt::format("{}  {}\n", title_of(result), headline(result));
  for (const Culprit& culprit : result.culprits) {
    text += fmt::format("\n{:<6} {}\n", metric_name(culprit, result), line_of(culprit.label));
    for (const TableRow& fact : facts_of(culprit, result)) {
      text += fmt::format("  {:<11} {}\n", fact[0], printable(fact[1]));
    }
    text += culprit.rerun.empty() ? "" : fmt::format("  {:<11} {}\n", "rerun", culprit.rerun);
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
    text += "\n  " + join(lay_out(measurement_rows(result), "<>>>>><<"), std::identity(), "\n  ") +
            "\n";
  }
  for (const TableRow& step : next_steps(result)) {
    text += fmt::format("\n{}:\n  {}\n", step[0], step[1]);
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
    text += fmt::format("\n### {}: {}\n\n", markdown_text(metric_name(culprit, result)),
                        markdown_text(line_of(culprit.label)));
    for (const TableRow& fact : facts_of(culprit, result)) {
      text += fmt::format("- **{}:** {}\n", fact[0], markdown_text(fact[1]));
    }
    if (!culprit.rerun.empty()) {
      text += "\nTo run it beside its parent:\n\n" + markdown_block(culprit.rerun, "sh");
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

}  // namespace ulpgate
