#include "harness/bisect/metrics/metrics.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <array>

#include "harness/base/text.h"

namespace ulpgate::bisect {
namespace {

constexpr const char* timed_out = "time-out";

std::string without_what_varies(std::string text) {
  static const RE2 varying(R"(\S*/\S+|\b(0x)?[0-9a-f]{7,}\b|\d+(\.\d+)?( ?[KMGT]i?B)?)",
                           RE2::Latin1);
  RE2::GlobalReplace(&text, varying, "#");
  return text;
}

/// An exit status says only that it failed, unless that could also be a mismatch of repositories.
std::string kind_of_failure(const Record& record, Metric metric, const Criteria& criteria) {
  std::string signature = signature_of(record, metric);
  if (signature != "failure" || !criteria.may_mismatch) {
    return signature;
  }
  return fmt::format("{} {}", record.ending.code, record.run.crash ? record.run.crash->type : "");
}

/// A run counts as bad if it fails as the bad end did. Any other failure says nothing.
void read_failures_metric(Metric metric, const Trials& trials, const Criteria& criteria,
                          Evidence& evidence) {
  std::map<std::string, int> counts;
  for (const Record* record : trials.at(trials.bad)) {
    if (!is_untestable(*record, criteria) && !signature_of(*record, metric).empty()) {
      ++counts[kind_of_failure(*record, metric, criteria)];
    }
  }
  const auto usual = std::ranges::max_element(counts, {}, [](auto& each) { return each.second; });
  const std::string sought = counts.empty() ? "failure" : usual->first;
  evidence.is_binary = true;
  for (const Trial& trial : trials.all) {
    const std::string signature = kind_of_failure(*trial.record, metric, criteria);
    const bool may_fail_later = trial.record->cut >= Cut::at_nan && !counts.empty();
    if (!is_untestable(*trial.record, criteria) && !may_fail_later &&
        (signature.empty() || signature == sought || signature == "failure")) {
      evidence.readings.push_back(reading_of(trial, signature.empty() ? 0 : 1));
    }
  }
}

bool shows(const Record& record, Metric metric, const Criteria& criteria) {
  if (metric == Metric::series) {
    return !record.run.metric.empty();
  }
  return metric == Metric::loss ? record.run.has_loss()
                                : criteria.is_wall_clock || record.run.has_time();
}

}  // namespace

std::string_view name_of(Metric metric) {
  constexpr std::array names = {"exit", "crash", "loss", "time", "series"};
  return names.at(static_cast<std::size_t>(metric));
}

std::vector<const Record*> Trials::at(Node node) const {
  std::vector<const Record*> records;
  for (const Trial& trial : all) {
    if (trial.node == node) {
      records.push_back(trial.record);
    }
  }
  return records;
}

bool is_untestable(const Record& record, const Criteria& criteria) {
  return !record.has_run() ||
         (record.status == Status::ran && criteria.skip_exits.contains(record.ending.code));
}

std::string signature_of(const Record& record, Metric metric) {
  if (record.status == Status::timed_out) {
    return timed_out;
  }
  if (metric == Metric::exit) {
    return record.ending.code == 0 ? "" : "failure";
  }
  if (!record.run.crash) {
    return record.ending.code == 0 ? "" : "status " + std::to_string(record.ending.code);
  }
  return record.run.crash->type + ": " + without_what_varies(record.run.crash->message);
}

std::string words_of_failure(const Record& record) {
  const std::string signature = signature_of(record, Metric::crash);
  return signature.empty() || record.run.crash
             ? signature
             : signature + ": " + without_what_varies(last_lines(record.last_words, 3));
}

bool is_disturbed(const Record& record, Metric metric, const Criteria& criteria) {
  return criteria.is_timed(metric) && record.had_company && !criteria.may_share_machine;
}

bool is_broken(const runs::LossVerdict& verdict) {
  using enum runs::LossCause;
  return verdict.outcome == runs::LossOutcome::diverged && verdict.cause != offset &&
         verdict.cause != drift && verdict.cause != excursion && verdict.cause != spike;
}

bool ends_too_soon(const Record& record, Metric metric) {
  return !signature_of(record, Metric::crash).empty() ||
         (metric == Metric::time && record.cut >= Cut::at_nan &&
          record.run.progress().size() < min_timed_points);
}

MetricReadings read_metric(Metric metric, const Trials& trials, const Criteria& criteria) {
  MetricReadings measured{{trials.good, trials.bad}};
  Evidence& evidence = measured.evidence;
  evidence.is_flaky = criteria.is_flaky;
  evidence.built = trials.built;
  evidence.build_cost = trials.build_cost;
  if (metric <= Metric::crash) {
    read_failures_metric(metric, trials, criteria, evidence);
  } else {
    Trials sound = trials;
    std::erase_if(sound.all, [&](const Trial& trial) {
      return is_untestable(*trial.record, criteria) || ends_too_soon(*trial.record, metric);
    });
    const auto lacks = [&](Node end) {
      const std::vector<const Record*> records = sound.at(end);
      return !records.empty() && std::ranges::none_of(records, [&](const Record* record) {
        return shows(*record, metric, criteria);
      });
    };
    // A bad end that has stopped printing its loss has regressed.
    measured.is_absent = lacks(trials.good) || (metric != Metric::loss && lacks(trials.bad));
    if (!measured.is_absent && metric == Metric::series) {
      read_series_metric(sound, criteria, measured);
    } else if (!measured.is_absent) {
      (metric == Metric::loss ? read_loss_metric : read_time_metric)(sound, criteria, measured);
    }
  }
  for (const Trial& trial : trials.all) {
    // In company a run gives no time, which is not its commit's fault.
    if (!is_disturbed(*trial.record, metric, criteria)) {
      evidence.skipped.insert(trial.node);
    }
  }
  for (const Reading& reading : evidence.readings) {
    evidence.skipped.erase(reading.node);
  }
  // One log may be cut by bad luck.
  std::erase_if(evidence.skipped, [&](Node node) {
    return measured.cut.contains(node) && trials.at(node).size() < 2;
  });
  return measured;
}

}  // namespace ulpgate::bisect
