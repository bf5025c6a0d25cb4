#include "harness/report/check/json_report.h"

#include "harness/report/check/costs.h"
#include "harness/report/check/diagnosis_wording.h"
#include "harness/report/check/json_cases.h"
#include "harness/report/check/summary.h"
#include "harness/report/check/wording.h"

namespace ulpgate {
namespace {

using json::case_object;
using json::count;
using json::finish;
using json::Json;
using json::number;
using json::text_or_null;

Json nearest_object(const std::vector<RecipeMatch>& recipes) {
  const RecipeMatch* nearest = nearest_recipe(recipes);
  return nearest == nullptr ? Json() : Json{{"name", nearest->name}, {"share", nearest->share()}};
}

void add_figures(Json& object, const Accuracy& accuracy, double budget_used,
                 const std::vector<RecipeMatch>& recipes) {
  // Where there is no output, no bound holds.
  const bool measured = accuracy.elements > 0;
  const RecipeMatch* nearest = nearest_recipe(recipes);
  object["max_ulp"] = count(measured ? accuracy.max_ulp : infinity);
  object["elements"] = accuracy.elements;
  object["correctly_rounded"] = accuracy.correct_share();
  object["bias_ulp"] = number(measured ? accuracy.bias_ulp() : not_a_number);
  object["budget_used"] = number(measured ? budget_used : infinity);
  object["recipe"] = nearest != nullptr && nearest->followed ? Json(nearest->name) : Json();
  object["nearest_recipe"] = nearest_object(recipes);
}

Json identity(const CaseResult& result) {
  return {{"kernel", text_or_null(result.kernel)},
          {"op", result.op->name},
          {"dtype", name_of(result.dtype)},
          {"device", text_or_null(result.device)},
          {"arch", text_or_null(result.arch)}};
}

void add_difference(Json& object, const std::optional<Difference>& difference) {
  if (difference) {
    object["differs_from_sim"] = {{"elements", difference->elements}, {"bits", difference->bits}};
  }
}

void add_judgement(Json& object, const Judgement& judgement, bool in_python) {
  object["mismatches"] = judgement.mismatches;
  object["non_finite_mismatches"] = judgement.accuracy.non_finite;
  for (std::size_t test = 0; test < test_names.size(); ++test) {
    object["budget_tests"][std::string(test_names.at(test))] =
        number(judgement.budget.shares.at(test));
  }
  object["ulp_histogram"] = judgement.accuracy.histogram;
  object["rows"] = judgement.rows;
  object["rows_with_full_budget"] = judgement.budget.rows;
  object["resolution"] = number(judgement.budget.resolution);
  object["worst"] = json::worst_list(judgement.worst);
  object["where"] = text_or_null(describe(judgement.location));
  object["likely"] = Json::array();
  for (const Cause& cause : judgement.causes) {
    object["likely"].push_back({{"name", cause.name},
                                {"text", describe(cause, in_python)},
                                {"allow", text_or_null(cause.point)},
                                {"set", text_or_null(cause.setting)},
                                {"library", text_or_null(cause.library)}});
  }
}

Json movement_object(const Movement& movement) {
  Json object = {{"state", movement.state},
                 {"file", movement.file.string()},
                 {"moved", movement.elements},
                 {"toward_fp64", movement.toward_fp64},
                 {"away_from_fp64", movement.away_from_fp64},
                 {"changes", Json::object()}};
  for (const auto& [what, values] : movement.changes) {
    object["changes"][what] = {{"was", values.first}, {"is", values.second}};
  }
  return object;
}

Json benchmark_object(const CaseResult& result, const Cost& cost) {
  Json object = {{"name", benchmark_name(result)}};
  object.update(identity(result));
  object.update({{"case", result.name}, {"shape", result.sizes}, {"source", result.source}});
  if (cost.timing) {
    const double seconds = cost.timing->seconds;
    object.update({{"seconds", seconds},
                   {"error", number(cost.timing->error)},
                   {"samples", cost.timing->samples},
                   {"bytes_per_second", number(cost.bytes / seconds)},
                   {"flops_per_second", cost.flops > 0 ? number(cost.flops / seconds) : Json()}});
  }
  if (cost.counts) {
    object["counts"] = {{"instructions", cost.counts->instructions},
                        {"loads", cost.counts->loads},
                        {"stores", cost.counts->stores},
                        {"bytes_loaded", cost.counts->bytes_loaded},
                        {"bytes_stored", cost.counts->bytes_stored}};
  }
  return object;
}

Json summary_object(const Summary& summary) {
  Json object = identity(summary.first());
  object["verdict"] = name_of(summary.verdict);
  object["cases"] = summary.cases.size();
  add_figures(object, summary.accuracy, summary.budget_used, summary.recipes);
  add_difference(object, summary.from_simulator);
  return object;
}

}  // namespace

Json json::worst_list(const std::vector<WrongElement>& elements) {
  Json list = Json::array();
  for (const WrongElement& element : elements) {
    list.push_back({{"index", element.index},
                    {"actual", number(element.actual)},
                    {"expected", number(element.expected)},
                    {"ulp", count(element.ulp)}});
  }
  return list;
}

Json json::coverage_object(const Coverage& coverage) {
  Json object = {{"passed", coverage.passed}, {"failed", coverage.failed}};
  for (const auto& [key, omissions] :
       {std::pair("excused", &coverage.excused), {"not_checked", &coverage.unchecked}}) {
    object[key] = Json::array();
    for (const auto& [what, reason] : *omissions) {
      object[key].push_back({{"what", what}, {"reason", reason}});
    }
  }
  return object;
}

Json json::case_object(const CaseResult& result, const Rule& rule, bool in_python) {
  const Judgement judgement = result.judgement.value_or(Judgement());
  Json object = identity(result);
  object["case"] = result.name;
  object["output"] = result.output;
  object["verdict"] = name_of(result.verdict());
  add_figures(object, judgement.accuracy, judgement.budget.used(), judgement.recipes);
  object["message"] = text_or_null(explain(result, rule) + blind_spot(result, rule));
  object["file"] = text_or_null(result.file.native());
  object["shape"] = result.sizes;
  object["attributes"] = Json::object();
  for (const auto& [name, value] : result.attributes) {
    object["attributes"][name] = std::visit([](const auto& held) { return Json(held); }, value);
  }
  object["contract"] = result.contract;
  if (result.judgement) {
    add_judgement(object, judgement, in_python);
  }
  for (const auto& [name, each] : result.outputs) {
    object["outputs"][name] = {{"verdict", name_of(each.verdict)},
                               {"max_ulp", count(each.accuracy.max_ulp)},
                               {"correctly_rounded", each.accuracy.correct_share()},
                               {"budget_used", number(each.budget.used())},
                               {"nearest_recipe", nearest_object(each.recipes)}};
  }
  add_difference(object, result.from_simulator);
  object["source"] = text_or_null(result.source);
  object["target"] = text_or_null(result.target);
  object["known_failure"] = text_or_null(result.known_failure);
  if (result.movement) {
    object["golden"] = movement_object(*result.movement);
  }
  for (const Property property : all_properties) {
    const auto found = result.properties.find(property);
    object["properties"][std::string(name_of(property))] =
        found == result.properties.end() ? Json() : Json(found->second);
  }
  object["saved_shape"] = result.saved.empty() ? Json() : Json(result.saved_sizes);
  object["saved"] = text_or_null(result.saved.native());
  object["replay"] = result.replay.empty() ? Json() : Json(replay_command(result));
  return object;
}

std::string json_report(const Results& results) {
  const Rule& rule = results.rule;
  Json body = {
      {"rule",
       {{"ulp", rule.ulp ? count(*rule.ulp) : Json()}, {"recipe", text_or_null(rule.recipe)}}},
      {"devices", Json::array()},
      {"summary", Json::array()},
      {"cases", Json::array()},
      {"coverage", json::coverage_object(results.coverage())},
      {"notes", notes_of(results)},
      {"untested", Json::array()},
      {"command", results.command},
      {"shard",
       {{"number", results.shard.number},
        {"count", results.shard.count},
        {"plan", results.plan_hash}}},
      {"known_failures", Json::array()}};
  for (const KnownFailure& known : results.known_failures) {
    body["known_failures"].push_back({{"kernel", known.kernel},
                                      {"reason", known.reason},
                                      {"cases", known.cases},
                                      {"failures", known.failures}});
  }
  for (const auto& [kernel, kind, why] : results.untested) {
    body["untested"].push_back({{"kernel", kernel}, {"kind", kind}, {"detail", why}});
  }
  if (results.command == "bench") {
    body["benchmarks"] = Json::array();
  }
  for (const Target& target : results.targets) {
    body["devices"].push_back({{"device", target.device()},
                               {"arch", target.arch},
                               {"gpu", text_or_null(target.gpu_name)}});
  }
  for (const Summary& summary : summarise(results, false)) {
    body["summary"].push_back(summary_object(summary));
  }
  for (const CaseResult& result : results.cases) {
    body["cases"].push_back(case_object(result, rule, results.is_from_python));
    if (result.cost) {
      body["benchmarks"].push_back(benchmark_object(result, *result.cost));
    }
  }
  return finish(name_of(results.verdict()), body);
}

std::string json_files(const std::vector<Path>& files) {
  return finish(name_of(Verdict::pass),
                {{"files", std::vector<std::string>(files.begin(), files.end())}});
}

std::string json_error(const std::string& message) {
  return finish("error", {{"message", message}});
}

}  // namespace ulpgate
