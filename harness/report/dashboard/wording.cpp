#include "harness/report/dashboard/wording.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/base/text.h"
#include "harness/report/check/wording.h"

namespace ulpgate::dashboard {

using history::Alert;
using history::Change;
using history::Key;

namespace {

std::string size_text(double share) {
  return fmt::format("{}{}%", share < 0 ? "−" : "+", figure(100 * std::abs(share)));
}

}  // namespace

std::string place_of(const Key& key) {
  return key.device == "sim" ? key.arch + " (simulated)" : key.arch;
}

std::string job_of(const Key& key) {
  return key.kernel.empty() ? key.name.substr(0, std::min(key.name.find(": "), key.name.find(", ")))
                            : "";
}

std::string measure_of(const Key& key) {
  static const std::map<std::string, std::string> measures = {{"error", "budget used"},
                                                              {"golden", "elements off the golden"},
                                                              {"loss", "final loss"},
                                                              {"cost", "lower is better"},
                                                              {"score", "higher is better"}};
  return measures.contains(key.metric) ? measures.at(key.metric) : key.metric;
}

std::string title_of(const Key& key) {
  std::vector<std::string> words = {key.kernel, key.dtype, place_of(key), key.name,
                                    key.machine.empty() ? "" : "on " + key.machine};
  std::erase(words, "");
  return fmt::format("{:.200} · {}", join(words, {}, " "), measure_of(key));
}

std::string value_text(const Key& key, double value) {
  if (key.metric == "error") {
    return figure(100 * value) + "%";
  }
  return key.metric == "time" ? duration(value) : fmt::format("{:.5g}", value);
}

std::pair<std::string, std::string> headline_of(const Alert& alert) {
  const Alert::Member& lead = alert.members.front();
  const Key& key = lead.series->key;
  const std::size_t others = alert.members.size() - 1;
  const std::string what =
      title_of(key) + (others == 0 ? "" : fmt::format(", and {} more", others));
  constexpr std::array words = {"Fails", "", "", "Undecided", "Did not run"};
  return {lead.change->is_of_level() ? size_text(lead.change->standing_size())
                                     : words.at(static_cast<std::size_t>(alert.kind)),
          what};
}

std::string change_text(const Alert::Member& member) {
  const Change& change = *member.change;
  const Key& key = member.series->key;
  if (change.is_of_level()) {
    return fmt::format(
        "{} to {} ({}){}{}", value_text(key, change.before), value_text(key, change.after),
        size_text(change.size()),
        change.recovered ? ", and since back to " + value_text(key, *change.recovered) : "",
        member.series->is_current || change.fixed
            ? ""
            : ". The series has stopped, so no night has shown it fixed");
  }
  const history::Sample& sample =
      change.fixed ? member.series->moments[change.place].sample : member.series->last();
  return change.kind == Change::Kind::missing ? "it has no result of the last night"
                                              : fmt::format("{:.400}", sample.detail);
}

std::string range_of(const Alert& alert) {
  const bool has_range = alert.good != nullptr && alert.kind != history::AlertKind::missing &&
                         alert.good->commit != alert.bad->commit;
  return has_range ? fmt::format("{:.10}..{:.10}", alert.good->commit, alert.bad->commit) : "";
}

std::string culprit_text(const Alert& alert) {
  if (alert.culprit == nullptr) {
    return "";
  }
  return alert.culprit->commit.empty()
             ? fmt::format("not found. {:.300}", alert.culprit->text)
             : fmt::format("{:.10} {:.200}", alert.culprit->commit, alert.culprit->text);
}

std::string_view name_of(history::AlertKind kind) {
  constexpr std::array names = {"failure", "step", "drift", "undecided", "missing"};
  return names.at(static_cast<std::size_t>(kind));
}

std::string_view name_of(history::AlertState state) {
  constexpr std::array names = {"open", "accepted", "fixed", "passed"};
  return names.at(static_cast<std::size_t>(state));
}

}  // namespace ulpgate::dashboard
