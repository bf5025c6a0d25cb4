#include "harness/results/report_json.h"

#include "harness/base/json_text.h"
#include "harness/results/json_values.h"

namespace ulpgate {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Omission, what, reason)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Untested, kernel, kind, detail)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Shard, number, count, plan)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KnownFailure, kernel, reason, cases, failures)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RecipeMatch, name, equal, elements, followed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Difference, elements, bits)

namespace {

using json::Json;
using json::number;
using json::text_or_null;
/// The library's macros above are for this type alone.
using Sorted = nlohmann::json;

constexpr double infinite = std::numeric_limits<double>::infinity();

/// A key that is missing or null leaves the value as it is.
template <class Value>
void read(const Json& object, const char* key, Value& value) {
  if (const auto found = object.find(key); found != object.end() && !found->is_null()) {
    if constexpr (std::is_same_v<Value, double>) {
      value = found->is_string() ? std::stod(found->get<std::string>()) : found->get<double>();
    } else {
      Sorted(*found).get_to(value);
    }
  }
}

Json json_of(const Subject& subject) {
  return {{"kernel", text_or_null(subject.kernel)},
          {"op", subject.op},
          {"dtype", subject.dtype},
          {"device", text_or_null(subject.device)},
          {"arch", text_or_null(subject.arch)}};
}

Subject read_subject(const Json& object) {
  Subject subject;
  read(object, "kernel", subject.kernel);
  read(object, "op", subject.op);
  read(object, "dtype", subject.dtype);
  read(object, "device", subject.device);
  read(object, "arch", subject.arch);
  return subject;
}

void add_figures(Json& object, const Figures& figures) {
  // Where there is no output, no bound holds.
  const Accuracy& accuracy = figures.accuracy;
  const bool is_measured = figures.is_measured();
  object["max_ulp"] = json::count(is_measured ? accuracy.max_ulp : infinite);
  object["elements"] = accuracy.elements;
  object["correctly_rounded"] = accuracy.correct_share();
  object["bias_ulp"] = number(is_measured ? accuracy.bias_ulp() : NAN);
  object["budget_used"] = number(is_measured ? figures.budget_used : infinite);
  object["resolution"] = number(figures.resolution);
  add_recipe_keys(object, figures.recipes);
  if (figures.from_simulator) {
    object["differs_from_sim"] = Sorted(*figures.from_simulator);
  }
}

Figures read_figures(const Json& object) {
  Figures figures;
  Accuracy& accuracy = figures.accuracy;
  double correct_share = 0;
  double bias = 0;
  read(object, "max_ulp", accuracy.max_ulp);
  read(object, "elements", accuracy.elements);
  read(object, "correctly_rounded", correct_share);
  read(object, "bias_ulp", bias);
  read(object, "ulp_sum", accuracy.ulps);
  read(object, "ulp_histogram", accuracy.histogram);
  accuracy.correctly_rounded = std::llround(correct_share * static_cast<double>(accuracy.elements));
  accuracy.outward_error = bias * accuracy.ulps;
  read(object, "budget_used", figures.budget_used);
  read(object, "resolution", figures.resolution);
  read(object, "recipes", figures.recipes);
  read(object.value("golden", Json::object()), "moved", figures.moved);
  if (object.contains("differs_from_sim")) {
    read(object, "differs_from_sim", figures.from_simulator.emplace());
  }
  return figures;
}

CaseRecord read_case(const Json& object) {
  const std::map<std::string, Verdict> verdicts = {
      {"pass", Verdict::pass}, {"inconclusive", Verdict::inconclusive}, {"fail", Verdict::fail}};
  CaseRecord record{read_subject(object), "", verdicts.at(object.at("verdict")),
                    read_figures(object)};
  read(object, "case", record.name);
  read(object, "message", record.message);
  read(object, "file", record.file);
  read(object, "source", record.source);
  read(object, "replay", record.replay);
  read(object, "known_failure", record.known_failure);
  record.details = std::make_shared<Json>(object);
  return record;
}

Json json_of(const BenchmarkRecord& record) {
  Json object = {{"name", record.name}};
  object.update(json_of(record.subject));
  object.update({{"case", record.case_name}, {"shape", record.shape}, {"source", record.source}});
  if (!record.counts.empty()) {
    object["counts"] = record.counts;
    return object;
  }
  const double flops = record.flops_per_second;
  object.update({{"seconds", record.seconds},
                 {"error", number(record.error)},
                 {"samples", record.samples},
                 {"bytes_per_second", number(record.bytes_per_second)},
                 {"flops_per_second", flops > 0 ? number(flops) : Json()}});
  return object;
}

BenchmarkRecord read_benchmark(const Json& object) {
  BenchmarkRecord record{read_subject(object), "", "", {}, ""};
  read(object, "name", record.name);
  read(object, "case", record.case_name);
  read(object, "shape", record.shape);
  read(object, "source", record.source);
  read(object, "seconds", record.seconds);
  read(object, "error", record.error);
  read(object, "samples", record.samples);
  read(object, "bytes_per_second", record.bytes_per_second);
  read(object, "flops_per_second", record.flops_per_second);
  read(object, "counts", record.counts);
  return record;
}

Report read_whole(const Json& document) {
  if (document.at("verdict") == "error") {
    throw Error("that run ended in an error: " + document.value("message", ""));
  }
  if (document.at("schema") != 1 || !document.contains("cases")) {
    throw Error("it holds no results of check, judge, golden or bench that this ulpgate can read");
  }
  Report report;
  report.command = document.value("command", "");
  if (const Json rule = document.value("rule", Json::object());
      !rule.value("ulp", Json()).is_null()) {
    read(rule, "ulp", report.rule.ulp.emplace());
  }
  read(document.value("rule", Json::object()), "recipe", report.rule.recipe);
  read(document, "rule_text", report.rule.text);
  read(document, "shard", report.shard);
  for (const Json& object : document.value("devices", Json::array())) {
    const Subject place = read_subject(object);
    read(object, "gpu",
         report.devices.emplace_back(DeviceRecord{place.device, place.arch, ""}).gpu);
  }
  for (const Json& object : document.at("cases")) {
    report.add(read_case(object));
  }
  for (const Json& object : document.value("benchmarks", Json::array())) {
    report.benchmarks.push_back(read_benchmark(object));
  }
  // These lists also have what no case stands for.
  read(document.value("coverage", Json::object()), "excused", report.coverage.excused);
  read(document.value("coverage", Json::object()), "not_checked", report.coverage.unchecked);
  read(document, "notes", report.notes);
  read(document, "untested", report.untested);
  read(document, "known_failures", report.known_failures);
  if (report.verdict() == Verdict::pass && document.at("verdict") != "pass") {
    report.leave_unchecked({"a part of a report", "it did not pass, though its cases did"});
  }
  return report;
}

}  // namespace

void add_recipe_keys(Json& object, const std::vector<RecipeMatch>& recipes) {
  const RecipeMatch* nearest = nearest_recipe(recipes);
  object["recipe"] = nearest != nullptr && nearest->followed ? Json(nearest->name) : Json();
  object["nearest_recipe"] =
      nearest == nullptr ? Json() : Json{{"name", nearest->name}, {"share", nearest->share()}};
}

Json json_of(const CaseRecord& record) {
  Json object = json_of(record.subject);
  object["case"] = record.name;
  object["verdict"] = name_of(record.verdict);
  add_figures(object, record.figures);
  object.update({{"ulp_sum", number(record.figures.accuracy.ulps)},
                 {"ulp_histogram", record.figures.accuracy.histogram},
                 {"recipes", Json(Sorted(record.figures.recipes))},
                 {"message", text_or_null(record.message)},
                 {"file", text_or_null(record.file)},
                 {"source", text_or_null(record.source)},
                 {"replay", text_or_null(record.replay)},
                 {"known_failure", text_or_null(record.known_failure)}});
  if (record.details) {
    object.update(*record.details);
  }
  return object;
}

Json json_of(const Coverage& coverage) {
  return {{"passed", coverage.passed},
          {"failed", coverage.failed},
          {"excused", Json(Sorted(coverage.excused))},
          {"not_checked", Json(Sorted(coverage.unchecked))}};
}

std::string json_report(const Report& report) {
  const RuleRecord& rule = report.rule;
  Json body = {{"rule",
                {{"ulp", rule.ulp ? json::count(*rule.ulp) : Json()},
                 {"recipe", text_or_null(rule.recipe)}}},
               {"rule_text", rule.text},
               {"devices", Json::array()},
               {"summary", Json::array()},
               {"cases", Json::array()},
               {"coverage", json_of(report.coverage)},
               {"notes", report.notes},
               {"untested", Json(Sorted(report.untested))},
               {"command", report.command},
               {"shard", Json(Sorted(report.shard))},
               {"known_failures", Json(Sorted(report.known_failures))}};
  for (const auto& [device, arch, gpu] : report.devices) {
    body["devices"].push_back({{"device", device}, {"arch", arch}, {"gpu", text_or_null(gpu)}});
  }
  for (const SummaryRow& row : summarise(report)) {
    Json& object = body["summary"].emplace_back(json_of(report.cases[row.cases.front()].subject));
    object.update({{"verdict", name_of(row.verdict)}, {"cases", row.cases.size()}});
    add_figures(object, row.figures);
  }
  for (const CaseRecord& record : report.cases) {
    body["cases"].push_back(json_of(record));
  }
  if (report.command == "bench") {
    body["benchmarks"] = Json::array();
  }
  for (const BenchmarkRecord& record : report.benchmarks) {
    body["benchmarks"].push_back(json_of(record));
  }
  return json::finish(name_of(report.verdict()), body);
}

Report read_report(const Json& document) {
  try {
    return read_whole(document);
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    throw Error(std::string("it is not the JSON of check, judge, golden or bench: ") +
                error.what());
  }
}

Report parse_report(std::string_view text) {
  const Json document = parse_json<Json>(text, /*may_throw=*/false);
  if (document.is_discarded()) {
    throw Error("it is not the whole JSON of check, judge, golden or bench: it is cut or damaged");
  }
  return read_report(document);
}

std::string json_error(const std::string& message) {
  return json::finish("error", {{"message", message}});
}

}  // namespace ulpgate
