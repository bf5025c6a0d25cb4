#include "harness/report/runs/wording.h"

#include <fmt/format.h>

#include "harness/base/text.h"
#include "harness/report/check/wording.h"

namespace ulpgate {
namespace {

using runs::Comparison;
using runs::LossCause;
using runs::LossVerdict;

template <class Enum>
std::string_view pick(Enum value, std::initializer_list<std::string_view> names) {
  return *std::next(names.begin(), static_cast<int>(value));
}

std::string ranges_of(const std::vector<int>& ranks) {
  std::vector<std::string> parts;
  for (std::size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) {
      ++last;
    }
    parts.push_back(first == last ? std::to_string(ranks[first])
                                  : fmt::format("{}-{}", ranks[first], ranks[last]));
  }
  return join(parts);
}

std::string describe_gap(const LossVerdict& verdict) {
  if (!verdict.band) {
    return "";
  }
  const runs::Band& band = *verdict.band;
  const auto share = [&](double value) {
    return band.level > 0 ? figure(100 * value / band.level) + "%" : figure(value);
  };
  const std::vector<runs::Step>& steps = verdict.aligned.steps;
  return fmt::format("over steps {} to {} it is {} ({}) {}, where noise explains up to {}",
                     steps[band.window.first], steps[band.window.last - 1],
                     figure(std::abs(band.gap)), share(std::abs(band.gap)),
                     band.gap > 0 ? "higher" : "lower", share(band.same));
}

std::string values_at(const Comparison& comparison, runs::Step step) {
  const auto value = [&](const runs::Run& run) {
    const std::optional<double> loss =
        (comparison.loss.is_validation ? run.val_loss : run.loss).at(step);
    return loss ? fmt::format("{}", *loss) : "none";
  };
  return fmt::format("{} against the baseline's {}", value(comparison.candidate),
                     value(comparison.baselines.front()));
}

std::string explain_cause(const Comparison& comparison) {
  const LossVerdict& verdict = comparison.loss;
  const runs::Step step = verdict.first_step.value_or(0);
  const std::string steps = counted(std::ssize(verdict.aligned.steps), "step");
  switch (verdict.cause) {
    case LossCause::not_finite:
    case LossCause::tolerance:
      return fmt::format("at step {} it is {}", step, values_at(comparison, step));
    case LossCause::spike:
      return fmt::format("it spikes at step {}, to {}", step, values_at(comparison, step));
    case LossCause::nan_gradient:
      return fmt::format("the gradient norm is NaN at step {}, and the update was not skipped",
                         step);
    case LossCause::missing:
      return fmt::format("from step {} on, steps run and report no loss", step);
    case LossCause::frozen:
      return fmt::format("it is frozen at {} from step {} on", verdict.aligned.candidate.back(),
                         step);
    case LossCause::offset:
      return fmt::format("the runs diverge at step {}; {}", step, describe_gap(verdict));
    case LossCause::drift:
      return fmt::format("the runs drift apart from step {}; {}", step, describe_gap(verdict));
    case LossCause::excursion:
      return fmt::format("the runs diverge at step {} and converge again; {}", step,
                         describe_gap(verdict));
    case LossCause::no_common_steps:
      return "the runs have no step with a finite loss in common. Log the same steps in both";
    case LossCause::too_few_steps:
      return "the runs share only " + steps + ". Run longer, or log more often";
    case LossCause::within_seed_noise:
      return describe_gap(verdict) +
             ". That could still be seed noise: give three or more baselines, or fix the seed";
    case LossCause::both_not_finite:
      return fmt::format("neither run has a finite loss after step {}",
                         verdict.aligned.steps.back());
    case LossCause::incomplete:
      return "the runs agree on the " + steps + " that they share, but that is not all of them";
    case LossCause::none:
      break;
  }
  if (verdict.noise == runs::Noise::none) {
    return "equal as printed at all " + steps;
  }
  if (!verdict.band) {
    return "within the tolerance at all " + steps;
  }
  return fmt::format("within {} noise on {}; {}", name_of(verdict.noise), steps,
                     describe_gap(verdict));
}

}  // namespace

std::string_view name_of(runs::Outcome outcome) {
  return pick(outcome, {"crashed", "diverged", "slower", "worse", "inconclusive", "same"});
}

std::string_view name_of(runs::LossOutcome outcome) {
  return pick(outcome, {"same", "diverged", "inconclusive", "absent"});
}

std::string_view name_of(LossCause cause) {
  return pick(cause, {"", "not_finite", "nan_gradient", "missing", "frozen", "spike", "offset",
                      "drift", "excursion", "tolerance", "no_common_steps", "too_few_steps",
                      "within_seed_noise", "both_not_finite", "incomplete"});
}

std::string_view name_of(runs::TimeOutcome outcome) {
  return pick(outcome, {"faster", "same", "inconclusive", "slower", "absent"});
}

std::string_view name_of(runs::Noise noise) {
  return pick(noise, {"none", "rounding", "seed", "data-order"});
}

std::string describe(const runs::Crash& crash) {
  std::string text = crash.type + (crash.message.empty() ? "" : ": " + crash.message);
  if (!crash.ranks.empty()) {
    text += fmt::format(" (rank{} {})", crash.ranks.size() == 1 ? "" : "s", ranges_of(crash.ranks));
  }
  return text;
}

std::string explain_loss(const Comparison& comparison) {
  if (comparison.loss.outcome == runs::LossOutcome::absent) {
    return "there is none to compare";
  }
  const LossVerdict& verdict = comparison.loss;
  std::string text = (verdict.is_validation ? "on validation, " : "") + explain_cause(comparison);
  if (verdict.first_difference && verdict.first_difference != verdict.first_step) {
    text += fmt::format(". The runs are equal at first, and differ from step {}",
                        *verdict.first_difference);
  }
  if (verdict.passing_gap && verdict.outcome != runs::LossOutcome::diverged) {
    text += fmt::format(". They differ at step {} and converge again, as runs of one commit can",
                        *verdict.passing_gap);
  }
  return text;
}

std::string describe(const runs::Ratio& ratio) {
  if (ratio.is_count) {
    return fmt::format("{}{:.3f} times the baseline's count (not a timing)",
                       ratio.name.empty() ? "" : ratio.name + ": ", ratio.value);
  }
  const std::string interval = ratio.low == ratio.high
                                   ? "no interval"
                                   : fmt::format("95%: {:.3f} to {:.3f}", ratio.low, ratio.high);
  return fmt::format("{}{:.3f} times the baseline's time ({})",
                     ratio.name.empty() ? "" : ratio.name + ": ", ratio.value, interval);
}

std::string explain_time(const Comparison& comparison) {
  const runs::TimeVerdict& verdict = comparison.time;
  if (verdict.outcome == runs::TimeOutcome::absent) {
    return "there is none to compare";
  }
  if (!verdict.ratio) {
    return comparison.candidate.benchmarks.empty()
               ? "the runs share too few timed steps after warm-up. Run longer"
               : "the runs share no benchmark";
  }
  std::string text = describe(*verdict.ratio);
  if (!verdict.rows.empty()) {
    text += "; " + counted(std::ssize(verdict.rows), "benchmark") + " compared";
  } else if (verdict.basis == runs::Basis::whole_run) {
    text += " over the whole run";
  } else {
    text += fmt::format(" {} {} after warm-up{}",
                        pick(verdict.basis, {"on", "with the stalls, on", "in the last fifth of"}),
                        counted(std::ssize(verdict.aligned.steps), "step"),
                        verdict.from_throughput ? ", from throughput" : "");
  }
  if (verdict.outcome != runs::TimeOutcome::inconclusive) {
    return text;
  }
  return text + ". " +
         (verdict.doubt.empty() ? fmt::format("A slowdown of {}% is neither shown nor ruled out: "
                                              "time more steps or repetitions",
                                              figure(100 * comparison.options.min_slowdown))
                                : verdict.doubt);
}

std::vector<std::string> notes_on(const runs::Run& run) {
  std::vector<std::string> notes = run.notes;
  if (!run.unfinished.empty()) {
    notes.push_back("It did not finish: " + run.unfinished + ".");
  }
  for (const std::string* doubt : {&run.unreadable, &run.unsure_time}) {
    if (!doubt->empty()) {
      notes.push_back(*doubt + ".");
    }
  }
  if (run.nan_gradient) {
    notes.push_back(fmt::format("Its gradient norm is NaN at step {}.", *run.nan_gradient));
  }
  for (const auto& [name, error] : run.failed_benchmarks) {
    notes.push_back(fmt::format("The benchmark {} reports: {}", name, error));
  }
  return notes;
}

std::string changed_lines(std::span<const runs::Change> changes, std::string_view indent,
                          std::size_t longest) {
  std::string text;
  const auto add = [&](char sign, const std::string& line) {
    text += line.empty() ? "" : fmt::format("{}{} {}\n", indent, sign, line.substr(0, longest));
  };
  for (const runs::Change& change : changes) {
    add('-', change.baseline);
    add('+', change.candidate);
  }
  return text;
}

std::string_view name_of(runs::MetricOutcome outcome) {
  constexpr std::array names = {"better", "same", "inconclusive", "worse"};
  return names.at(static_cast<std::size_t>(outcome));
}

std::string explain_metric(const runs::Goal& goal, const runs::MetricVerdict& verdict,
                           const std::string& unit) {
  constexpr std::array summaries = {"at its peak", "on average", "at the end"};
  std::string figures =
      fmt::format("{} is {:.6g}{} {}, against the baseline's {:.6g}", goal.name, verdict.candidate,
                  unit.empty() ? "" : " " + unit,
                  summaries.at(static_cast<std::size_t>(goal.summary())), verdict.baseline);
  if (!std::isfinite(verdict.worsening) || verdict.worsening == 0) {
    return figures;
  }
  return fmt::format(
      "{}, which is {}% {}, where noise explains up to {}%{}", figures,
      figure(100 * std::abs(verdict.worsening)),
      verdict.candidate > verdict.baseline ? "higher" : "lower", figure(100 * verdict.noise),
      verdict.outcome == runs::MetricOutcome::inconclusive ? ". Give more baselines" : "");
}

std::vector<TableRow> verdict_rows(const Comparison& comparison) {
  const auto row = [](const char* label, auto outcome, const std::string& why) {
    return TableRow{label, fmt::format("{}: {}", name_of(outcome), why)};
  };
  if (comparison.options.goal && comparison.metric) {
    return {row(
        "series", comparison.metric->outcome,
        explain_metric(*comparison.options.goal, *comparison.metric, comparison.candidate.unit))};
  }
  return {row("loss", comparison.loss.outcome, explain_loss(comparison)),
          row("time", comparison.time.outcome, explain_time(comparison))};
}

std::vector<std::string> caveats(const Comparison& comparison) {
  std::vector<std::string> lines;
  const runs::Run& candidate = comparison.candidate;
  const auto add_notes = [&](const runs::Run& run) {
    for (const std::string& note : run.notes) {
      lines.push_back(run.path.string() + ": " + note);
    }
  };
  for (const runs::Run& baseline : comparison.baselines) {
    add_notes(baseline);
    if (baseline.crash) {
      lines.push_back(fmt::format("The baseline {} crashed{}: {}", baseline.path.string(),
                                  candidate.crash ? " too" : "", describe(*baseline.crash)));
    }
  }
  add_notes(candidate);
  if (candidate.late_traceback && !candidate.crash) {
    lines.push_back("The candidate went on after an error: " + describe(*candidate.late_traceback));
  }
  constexpr std::size_t max_listed = 8;
  const std::vector<Omission>& unchecked = comparison.unchecked;
  for (const Omission& each : std::span(unchecked).first(std::min(unchecked.size(), max_listed))) {
    lines.push_back(fmt::format("Not compared: {}: {}.", each.what, each.reason));
  }
  if (unchecked.size() > max_listed) {
    lines.push_back(fmt::format("And {} more, which --json lists.", unchecked.size() - max_listed));
  }
  if (comparison.time.ratio && !candidate.has_counts() && comparison.baselines.size() == 1) {
    lines.push_back(
        fmt::format("With one baseline, note that a machine can differ by {:.0f}% from day to day. "
                    "Time both runs in one session on the machine.",
                    100 * runs::day_to_day));
  }
  return lines;
}

}  // namespace ulpgate
