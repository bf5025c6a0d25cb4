#include "harness/report/bisect/report.h"
#include "harness/report/trace/report.h"
#include "harness/results/json_values.h"
#include "harness/runs/statistics.h"

namespace ulpgate {
namespace {

using bisect::Kind;
using json::Json;

template <class Value>
Json or_null(const std::optional<Value>& value) {
  if constexpr (std::is_same_v<Value, double>) {
    return value ? json::number(*value) : Json();
  } else {
    return value ? Json(*value) : Json();
  }
}

Json mean_or_null(const std::vector<double>& values) {
  return values.empty() ? Json() : json::number(runs::mean(values));
}

Json identify(const bisect::Label& label, Kind kind) {
  if (label.is_commit) {
    return {
        {"commit", label.id}, {"subject", label.title}, {"repo", json::text_or_null(label.repo)}};
  }
  return {{"commit", nullptr}, {kind == Kind::values ? "value" : "config", label.id}};
}

Json to_json(const bisect::Culprit& culprit, Kind kind) {
  Json object = identify(culprit.label, kind);
  object.update({{"metric", name_of(culprit.metric)},
                 {"confidence", culprit.confidence},
                 {"effect", json::number(culprit.effect)},
                 {"crash", nullptr},
                 {"changes", Json::array()},
                 {"log", json::text_or_null(culprit.log.string())}});
  const bisect::Difference& difference = culprit.difference;
  constexpr std::array confirmations = {"confirmed", "not_confirmed", "not_confirmed", "cannot_run",
                                        "unsure"};
  object.update(
      {{"before", or_null(difference.before)},
       {"after", or_null(difference.after)},
       {"change", or_null(difference.change)},
       {"direction",
        difference.change ? Json(*difference.change < 0 ? "lower" : "higher") : Json()},
       {"first_step", or_null(difference.first_step)},
       {"rerun", json::text_or_null(culprit.rerun)},
       {"revert", culprit.confirmation
                      ? Json(confirmations.at(static_cast<std::size_t>(*culprit.confirmation)))
                      : Json()},
       {"needs", Json::array()}});
  for (const bisect::Label& partner : culprit.partners) {
    object["needs"].push_back(identify(partner, kind));
  }
  object["explanation"] = culprit.explanation ? json_of(*culprit.explanation) : Json();
  if (culprit.crash) {
    object["crash"] = {{"type", culprit.crash->type},
                       {"message", culprit.crash->message},
                       {"ranks", culprit.crash->ranks}};
  }
  for (const runs::Change& change : culprit.changes) {
    object["changes"].push_back({{"before", json::text_or_null(change.baseline)},
                                 {"after", json::text_or_null(change.candidate)}});
  }
  if (culprit.label.is_commit) {
    object.update({{"author", culprit.author},
                   {"pin", json::text_or_null(culprit.pin)},
                   {"value", json::text_or_null(culprit.value)},
                   {"files", culprit.files},
                   {"submodule", json::text_or_null(culprit.submodule)},
                   {"superproject", json::text_or_null(culprit.superproject.id)}});
  }
  for (const bisect::Setting& setting : culprit.settings) {
    object["settings"].push_back(
        {{"name", setting.name}, {"good", or_null(setting.good)}, {"bad", or_null(setting.bad)}});
  }
  return object;
}

Json to_json(const bisect::Measurement& row, Kind kind) {
  Json object = identify(row.label, kind);
  object.update({{"runs", row.runs},
                 {"failures", row.failures},
                 {"skipped", json::text_or_null(row.skipped)},
                 {"loss", mean_or_null(row.losses)},
                 {"time", or_null(row.time())},
                 {"series", mean_or_null(row.figures)},
                 {"step", or_null(row.step)},
                 {"folders", Json::array()}});
  for (const Path& folder : row.folders) {
    object["folders"].push_back(folder.string());
  }
  return object;
}

}  // namespace

std::string json_report(const bisect::Result& result) {
  Json object = {{"culprits", Json::array()},     {"candidates", Json::array()},
                 {"runs", result.runs},           {"new_runs", result.new_runs},
                 {"fix", result.seeks_fix},       {"notes", result.notes},
                 {"measurements", Json::array()}, {"journal", result.journal.string()}};
  for (const bisect::Culprit& culprit : result.culprits) {
    object["culprits"].push_back(to_json(culprit, result.kind));
  }
  object["series"] = json::text_or_null(result.series);
  object["other_changes"] = Json::array();
  for (const auto& [label, change] : result.other_changes) {
    constexpr std::array kinds = {"rounding", "seed", "data_order", "improvement"};
    object["other_changes"].push_back(identify(label, result.kind));
    object["other_changes"].back().update(
        {{"kind", kinds.at(static_cast<std::size_t>(change.kind))},
         {"direction", change.effect > 0 ? "higher" : "lower"},
         {"effect", json::number(change.effect)}});
  }
  for (const bisect::Label& label : result.candidates) {
    object["candidates"].push_back(label.id);
  }
  for (const bisect::Measurement& row : result.measurements) {
    object["measurements"].push_back(to_json(row, result.kind));
  }
  return json::finish(name_of(result.verdict), object);
}

}  // namespace ulpgate
