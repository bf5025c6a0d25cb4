#include "harness/report/check/records.h"

#include "harness/report/check/diagnosis_wording.h"
#include "harness/report/check/wording.h"
#include "harness/results/json_values.h"
#include "harness/results/report_json.h"

namespace ulpgate {
namespace {

using json::count;
using json::Json;
using json::number;
using json::text_or_null;

void add_judgement(Json& object, const Judgement& judgement, bool in_python) {
  object["mismatches"] = judgement.mismatches;
  object["non_finite_mismatches"] = judgement.accuracy.non_finite;
  for (std::size_t test = 0; test < test_names.size(); ++test) {
    object["budget_tests"][std::string(test_names.at(test))] =
        number(judgement.budget.shares.at(test));
  }
  object["rows"] = judgement.rows;
  object["rows_with_full_budget"] = judgement.budget.rows;
  object["reference_device"] = judgement.reference_device;
  object["reference_note"] = text_or_null(judgement.reference_note);
  add_recipe_keys(object, judgement.recipes);
  object["worst"] = json_of(judgement.worst);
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

Json details_of(const CaseResult& result, bool in_python) {
  Json object = {{"output", result.output},
                 {"shape", result.sizes},
                 {"attributes", Json::object()},
                 {"contract", result.contract},
                 {"target", text_or_null(result.target)}};
  for (const auto& [name, value] : result.attributes) {
    object["attributes"][name] = std::visit([](const auto& held) { return Json(held); }, value);
  }
  if (result.judgement) {
    add_judgement(object, *result.judgement, in_python);
  }
  for (const auto& [name, each] : result.outputs) {
    add_recipe_keys(object["outputs"][name] = {{"verdict", name_of(each.verdict)},
                                               {"max_ulp", count(each.accuracy.max_ulp)},
                                               {"correctly_rounded", each.accuracy.correct_share()},
                                               {"budget_used", number(each.budget.used())}},
                    each.recipes);
  }
  for (const Property property : all_properties) {
    const auto found = result.properties.find(property);
    object["properties"][std::string(name_of(property))] =
        found == result.properties.end() ? Json() : Json(found->second);
  }
  object["saved_shape"] = result.saved.file.empty() ? Json() : Json(result.saved.sizes);
  object["saved"] = text_or_null(result.saved.file.native());
  if (result.annotation.details) {
    object.update(*result.annotation.details);
  }
  return object;
}

}  // namespace

Json json_of(const std::vector<WrongElement>& elements) {
  Json list = Json::array();
  for (const WrongElement& element : elements) {
    list.push_back({{"index", element.index},
                    {"actual", number(element.actual)},
                    {"expected", number(element.expected)},
                    {"ulp", count(element.ulp)}});
  }
  return list;
}

CaseRecord record_of(const CaseResult& result, const Rule& rule, bool in_python) {
  Figures figures = result.annotation.figures;
  if (const std::optional<Judgement>& judgement = result.judgement) {
    figures.accuracy = judgement->accuracy;
    figures.budget_used = judgement->budget.used();
    figures.resolution = judgement->budget.resolution;
    // A kernel's recipe is that of its forward pass.
    const auto forward = result.outputs.find(result.op->output);
    figures.recipes =
        forward == result.outputs.end() ? judgement->recipes : forward->second.recipes;
  }
  return {result.subject(),
          result.name,
          result.verdict(),
          figures,
          explain(result, rule) + blind_spot(result, rule),
          result.file,
          result.source,
          replay_command(result),
          result.known_failure,
          std::make_shared<Json>(details_of(result, in_python))};
}

Report report_of(const Results& results) {
  Report report = results.report;
  report.rule = {results.rule.ulp, results.rule.recipe,
                 report.rule.text.empty() ? describe(results.rule) : report.rule.text};
  for (const CaseResult& result : results.cases) {
    report.add(record_of(result, results.rule, results.is_from_python));
  }
  return report;
}

std::string json_files(const std::vector<Path>& files) {
  return json::finish(name_of(Verdict::pass),
                      {{"files", std::vector<std::string>(files.begin(), files.end())}});
}

}  // namespace ulpgate
