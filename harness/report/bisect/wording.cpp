#include "harness/report/bisect/wording.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "harness/base/strings.h"
#include "harness/base/text.h"
#include "harness/report/bisect/report.h"
#include "harness/report/check/wording.h"
#include "harness/report/runs/wording.h"
#include "harness/report/trace/report.h"
#include "harness/runs/secrets.h"
#include "harness/runs/statistics.h"

namespace ulpgate {
namespace {

using bisect::Culprit;
using bisect::Label;
using bisect::Metric;
using bisect::Result;

constexpr std::size_t max_listed = 12;

std::string effect_of(const Culprit& culprit, bool is_fix) {
  if (culprit.is_failure) {
    constexpr std::array failures = {"it fails", "it fails", "the loss goes wrong", "",
                                     "it is not finite"};
    const std::string what = failures.at(static_cast<std::size_t>(culprit.metric));
    return fmt::format("{} {}{}", what, is_fix ? "before this" : "from here on",
                       culprit.effect < 1
                           ? fmt::format(", in {:.0f}% more of its runs", 100 * culprit.effect)
                           : "");
  }
  if (culprit.metric != Metric::time) {
    return fmt::format("it {} {:.0f}% of the gap between the ends{}", is_fix ? "closes" : "opens",
                       100 * culprit.effect, culprit.metric == Metric::loss ? "' losses" : "");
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
    roles.push_back("skipped: " + runs::redacted(row.skipped).substr(0, 50));
  }
  return join(roles);
}

std::string confirmation_of(bisect::Showing showing) {
  constexpr std::array words = {
      "confirmed: reverting it on the newer end undoes the change",
      "not confirmed: reverting it on the newer end does not undo the change",
      "not confirmed: both fail, with it and with it reverted",
      "unknown: the revert conflicts with later commits, or does not build or run",
      "unknown: the runs are too noisy"};
  return words.at(static_cast<std::size_t>(showing));
}

}  // namespace

std::string_view name_of(bisect::Verdict verdict) {
  constexpr std::array names = {"found", "ambiguous", "no_regression", "inconclusive"};
  return names.at(static_cast<std::size_t>(verdict));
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

std::vector<TableRow> facts_of(const Culprit& culprit, const Result& result) {
  bisect::Difference size = culprit.difference;
  const std::optional<runs::Step> step = std::exchange(size.first_step, std::nullopt);
  std::vector<TableRow> facts = {
      {"effect", effect_of(culprit, result.seeks_fix)},
      {"size", culprit.metric == Metric::time || !size.before
                   ? ""
                   : fmt::format("{} is {}", metric_name(culprit, result), describe(size))},
      {culprit.metric <= Metric::crash ? "last step" : "first step",
       step ? std::to_string(*step) : ""},
      {"needs", join(culprit.partners, bisect::line_of)},
      {"confidence", percent(std::min(culprit.confidence, 0.999))},
      {"crash", culprit.crash ? describe(*culprit.crash) : ""},
      {"submodule", culprit.submodule.empty()
                        ? ""
                        : culprit.submodule + ", moved by " + line_of(culprit.superproject)},
      {"pinned", culprit.pin.empty()
                     ? ""
                     : "in " + culprit.pin + ", moved by " + line_of(culprit.superproject)},
      {"first in", runs::redacted(culprit.value)},
      {"revert", culprit.confirmation ? confirmation_of(*culprit.confirmation) : ""},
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

std::vector<TableRow> measurement_rows(const Result& result) {
  const auto step_of = [](const bisect::Measurement& row) {
    return row.step ? fmt::format(" at {}", *row.step) : "";
  };
  const std::string step = result.measurements.empty() ? "" : step_of(result.measurements.front());
  constexpr std::array heads = {"commit", "value", "config"};
  std::vector<TableRow> rows = {{heads.at(static_cast<std::size_t>(result.kind)), "runs", "failed",
                                 step.empty() ? "last loss" : "loss" + step, "time",
                                 result.series + step, "found", "subject"}};
  for (const bisect::Measurement& row : result.measurements) {
    const bool is_comparable = step_of(row) == step;
    const std::string other_step = row.step ? step_of(row) : " at the end";
    const auto level = [&](const std::vector<double>& values) {
      return values.empty()
                 ? ""
                 : fmt::format("{:.6g}{}", runs::mean(values), is_comparable ? "" : other_step);
    };
    rows.push_back(
        {short_id(row.label), std::to_string(row.runs),
         row.failures == 0 ? "" : std::to_string(row.failures), level(row.losses),
         row.times.empty() ? "" : fmt::format("{:.3f}x", row.time().value_or(0)),
         level(row.figures), role_of(result, row),
         runs::redacted((row.search.empty() || !row.label.repo.empty() ? "" : row.search + ": ") +
                        row.label.title)
             .substr(0, 70)});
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

std::string metric_name(const Culprit& culprit, const Result& result) {
  return culprit.metric == Metric::series ? result.series : std::string(name_of(culprit.metric));
}

std::vector<TableRow> next_steps(const Result& result) {
  std::vector<TableRow> steps;
  const auto has = [&](const auto& test) { return std::ranges::any_of(result.culprits, test); };
  if (has([](const Culprit& each) { return each.metric != Metric::time && !each.explanation; })) {
    steps.push_back({"To name the module, in a PyTorch run", result.command + " --explain"});
  }
  if (has([](const Culprit& each) { return !each.revert.commit.empty() && !each.confirmation; })) {
    steps.push_back(
        {"To confirm it, by reverting it on the newer end", result.command + " --confirm"});
  }
  return steps;
}

}  // namespace ulpgate
