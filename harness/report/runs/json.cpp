#include "harness/report/runs/json.h"

#include <fmt/compile.h>

#include "harness/report/runs/wording.h"
#include "harness/results/json_values.h"

namespace ulpgate {
namespace {

using json::Json;
using json::number;
using json::text_or_null;

Json crash_object(const std::optional<runs::Crash>& crash) {
  if (!crash) {
    return {};
  }
  return {{"type", crash->type},
          {"message", crash->message},
          {"frame", text_or_null(crash->frame)},
          {"ranks", crash->ranks}};
}

void write_curve(std::ostream& stream, std::string_view key, const runs::Curve& curve) {
  constexpr std::size_t flush_bytes = 1 << 16;
  fmt::memory_buffer text;
  fmt::format_to(fmt::appender(text), ",\"{}\":[", key);
  for (std::size_t place = 0; place < curve.size(); ++place) {
    const auto [step, value] = curve[place];
    text.append(std::string_view(place == 0 ? "[" : ",["));
    if (std::isfinite(value)) {
      fmt::format_to(fmt::appender(text), FMT_COMPILE("{},{}]"), step, value);
    } else {
      fmt::format_to(fmt::appender(text), "{},{}]", step, number(value).dump());
    }
    if (text.size() > flush_bytes) {
      stream << std::string_view(text.data(), text.size());
      text.clear();
    }
  }
  stream << std::string_view(text.data(), text.size()) << ']';
}

Json loss_object(const runs::Comparison& comparison) {
  const runs::LossVerdict& verdict = comparison.loss;
  const bool compared = verdict.aligned.size() > 0;
  const auto of_band = [&](double runs::Band::* part) {
    return verdict.band ? number((*verdict.band).*part) : Json();
  };
  return {{"verdict", name_of(verdict.outcome)},
          {"first_step", verdict.first_step ? Json(*verdict.first_step) : Json()},
          {"first_difference", verdict.first_difference ? Json(*verdict.first_difference) : Json()},
          {"passing_gap", verdict.passing_gap ? Json(*verdict.passing_gap) : Json()},
          {"cause", text_or_null(name_of(verdict.cause))},
          {"message", explain_loss(comparison)},
          {"series", verdict.is_validation ? "val_loss" : "loss"},
          {"steps", verdict.aligned.size()},
          {"noise", compared ? Json(name_of(verdict.noise)) : Json()},
          {"level", of_band(&runs::Band::level)},
          {"gap", of_band(&runs::Band::gap)},
          {"same_within", of_band(&runs::Band::same)},
          {"diverged_beyond", of_band(&runs::Band::diverged)}};
}

Json time_object(const runs::Comparison& comparison) {
  const runs::TimeVerdict& verdict = comparison.time;
  const auto interval = [](const runs::Ratio& ratio) {
    return Json::array({number(ratio.low), number(ratio.high)});
  };
  Json rows = Json::array();
  for (const runs::Ratio& row : verdict.rows) {
    rows.push_back({{"name", row.name},
                    {"verdict", name_of(row.outcome)},
                    {"ratio", number(row.value)},
                    {"interval", interval(row)}});
  }
  return {{"verdict", name_of(verdict.outcome)},
          {"ratio", verdict.ratio ? number(verdict.ratio->value) : Json()},
          {"interval", verdict.ratio ? interval(*verdict.ratio) : Json()},
          {"message", explain_time(comparison)},
          {"benchmarks", rows}};
}

Json metric_object(const runs::Comparison& comparison) {
  if (!comparison.options.goal || !comparison.metric) {
    return {};
  }
  const runs::MetricVerdict& verdict = *comparison.metric;
  return {
      {"name", comparison.options.goal->name},
      {"verdict", name_of(verdict.outcome)},
      {"baseline", number(verdict.baseline)},
      {"candidate", number(verdict.candidate)},
      {"worsening", number(verdict.worsening)},
      {"noise", number(verdict.noise)},
      {"unit", text_or_null(comparison.candidate.unit)},
      {"message", explain_metric(*comparison.options.goal, verdict, comparison.candidate.unit)}};
}

}  // namespace

void write_json_report(std::ostream& stream, const runs::Run& run) {
  Json benchmarks = Json::array();
  for (const runs::Benchmark& row : run.benchmarks) {
    benchmarks.push_back({{"name", row.name},
                          {row.is_count ? "count" : "seconds", row.seconds},
                          {"samples", number(row.samples)}});
  }
  const std::string head = json::finish("pass", {{"file", run.path.string()},
                                                 {"format", run.format},
                                                 {"series", text_or_null(run.series)},
                                                 {"crash", crash_object(run.crash)},
                                                 {"notes", notes_on(run)},
                                                 {"benchmarks", benchmarks}});
  stream << head.substr(0, head.rfind('}'));
  write_curve(stream, "loss", run.loss);
  write_curve(stream, "val_loss", run.val_loss);
  write_curve(stream, "step_ms", run.step_ms);
  write_curve(stream, "throughput", run.throughput);
  write_curve(stream, "metric", run.metric);
  stream << "}\n";
}

std::string json_report(const runs::Comparison& comparison) {
  Json changes = Json::array();
  for (const runs::Change& change : comparison.changes) {
    changes.push_back({{"baseline", text_or_null(change.baseline)},
                       {"candidate", text_or_null(change.candidate)}});
  }
  Json unchecked = Json::array();
  for (const Omission& each : comparison.unchecked) {
    unchecked.push_back({{"what", each.what}, {"reason", each.reason}});
  }
  return json::finish(name_of(comparison.outcome),
                      {{"loss", loss_object(comparison)},
                       {"time", time_object(comparison)},
                       {"series", metric_object(comparison)},
                       {"crash", crash_object(comparison.candidate.crash)},
                       {"changes", changes},
                       {"not_checked", unchecked},
                       {"notes", caveats(comparison)}});
}

}  // namespace ulpgate
