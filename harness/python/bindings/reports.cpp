#include "harness/python/bindings/bindings.h"
#include "harness/report/check/records.h"
#include "harness/report/check/summary_text.h"
#include "harness/report/check/text_report.h"
#include "harness/results/json_values.h"
#include "harness/results/merge.h"
#include "harness/results/report_json.h"

namespace ulpgate::python {
namespace {

/// A test that did not fail has an `excuse` for all that did not pass in it.
std::string json_in_test(Results results, const std::string& test, const std::string& excuse) {
  for (CaseResult& result : results.cases) {
    result.annotation.details = std::make_shared<json::Json>(json::Json{{"test", test}});
    result.known_failure = result.verdict() == Verdict::pass ? "" : excuse;
  }
  if (Coverage& coverage = results.report.coverage; !excuse.empty()) {
    coverage.excused = std::exchange(coverage.unchecked, {});
  }
  return json_report(report_of(results));
}

/// The JSON of them all, and their summary.
std::tuple<std::string, std::string> merge(const Names& reports) {
  Merger merger;
  for (const std::string& text : reports) {
    merger.add(parse_report(text));
  }
  const Report report = std::move(merger).finish();
  return {json_report(report), summary_text(report, {})};
}

/// The JSON with its summary and its verdict, and the text.
std::tuple<std::string, std::string> finish_report(const std::string& text) {
  const Report report = parse_report(text);
  return {json_report(report), text_report(report, {})};
}

}  // namespace

void bind_reports(nb::module_& module) {
  nb::class_<Results>(module, "Results")
      .def_static("without",
                  [](const std::string& what, const std::string& reason) {
                    Results results;
                    results.report.leave_unchecked({what, reason});
                    return results;
                  })
      .def("note", [](Results& results, const std::string& text) { results.report.note(text); })
      .def("text", [](const Results& results) { return text_report(results, {}); })
      .def("json", [](const Results& results) { return json_report(report_of(results)); })
      .def("json_in_test", &json_in_test);
  module.def("merge", &merge);
  module.def("finish_report", &finish_report);
}

}  // namespace ulpgate::python
