#include "harness/report/check/selftest_report.h"

#include <fmt/format.h>

#include "harness/base/text.h"
#include "harness/report/check/diagnosis_wording.h"
#include "harness/report/check/records.h"
#include "harness/report/check/wording.h"
#include "harness/results/json_values.h"
#include "harness/results/report_json.h"

namespace ulpgate {
namespace {

struct Score {
  Index all = 0;
  Index right = 0;
};

Score score(const std::vector<SelftestResult>& catches, bool of_controls) {
  Score total;
  for (const SelftestResult& each : catches) {
    total.all += each.is_control == of_controls ? 1 : 0;
    total.right += each.is_control == of_controls && each.is_right() ? 1 : 0;
  }
  return total;
}

std::string finding(const SelftestResult& each) {
  const CaseResult& result = each.result;
  if (result.verdict() == Verdict::pass) {
    return each.is_control ? "has no fault, and passes" : "is broken, and was not caught";
  }
  if (!result.objections.empty()) {
    return result.objections.back().message;
  }
  const Judgement judgement = result.judgement.value_or(Judgement());
  if (!judgement.causes.empty()) {
    return describe(judgement.causes.front());
  }
  return judgement.location.elements > 0 ? describe(judgement.location) : explain(result, {});
}

std::string not_run_lines(const std::vector<NotRun>& not_run) {
  std::string text;
  for (const NotRun& each : not_run) {
    text += fmt::format("Not run on {} {}, since {}: {}.\n", each.device, each.arch, each.reason,
                        join(each.kernels));
  }
  return text.empty() ? ""
                      : "\n" + text + "`ulpgate selftest --device sim --arch sm_90` runs those.\n";
}

}  // namespace

std::string text_report(const Selftest& selftest, const TextStyle& style) {
  const std::vector<SelftestResult>& catches = selftest.catches;
  std::vector<TableRow> rows = {{"", "kernel", "device", "dtype", "case", "finding"}};
  std::vector<Verdict> verdicts;
  for (const SelftestResult& each : catches) {
    const CaseResult& result = each.result;
    const bool has_case = result.verdict() != Verdict::pass;
    verdicts.push_back(each.is_right() ? Verdict::pass : Verdict::fail);
    rows.push_back({heading(verdicts.back()), result.kernel, result.device + " " + result.arch,
                    has_case ? std::string(name_of(result.dtype)) : "", has_case ? result.name : "",
                    finding(each)});
  }
  const Score faults = score(catches, false);
  const Score controls = score(catches, true);
  const Verdict verdict = verdict_of(catches);
  std::size_t left_out = 0;
  for (const NotRun& each : selftest.not_run) {
    left_out += each.kernels.size();
  }
  return painted(fmt::format("{}  {} of {} caught, and {} of {} passed.{}", heading(verdict),
                             faults.right, counted(faults.all, "fault"), controls.right,
                             counted(controls.all, "control"),
                             left_out == 0 ? "" : fmt::format(" {} more did not run.", left_out)),
                 verdict, style) +
         "\n" + verdict_table(rows, "<<<<<<", verdicts, style) + not_run_lines(selftest.not_run);
}

std::string json_report(const Selftest& selftest) {
  const std::vector<SelftestResult>& catches = selftest.catches;
  const Score faults = score(catches, false);
  const Score controls = score(catches, true);
  json::Json body = {{"faults", faults.all},
                     {"caught", faults.right},
                     {"controls", controls.all},
                     {"controls_passed", controls.right},
                     {"not_run", json::Json::array()}};
  for (const NotRun& each : selftest.not_run) {
    body["not_run"].push_back({{"device", each.device},
                               {"arch", each.arch},
                               {"reason", each.reason},
                               {"kernels", each.kernels}});
  }
  for (const SelftestResult& each : catches) {
    json::Json object = json_of(record_of(each.result, {}));
    object["control"] = each.is_control;
    body["cases"].push_back(object);
  }
  return json::finish(name_of(verdict_of(catches)), body);
}

}  // namespace ulpgate
