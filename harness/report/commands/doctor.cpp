#include "harness/report/commands/doctor.h"

#include <fmt/format.h>

#include "harness/base/text.h"
#include "harness/results/json_values.h"

namespace ulpgate {

std::string complaint_of(const std::vector<Finding>& findings) {
  for (const Finding& finding : findings) {
    if (finding.is_essential && !finding.is_found) {
      return finding.name + ": " + finding.detail;
    }
  }
  return "";
}

std::string text_report(const std::vector<Finding>& findings) {
  std::string text =
      complaint_of(findings).empty() ? "Checks can run here.\n" : "Checks cannot run here.\n";
  for (const Finding& finding : findings) {
    text += fmt::format("  {:<9}{:<11}{}\n", finding.is_found ? "found" : "missing", finding.name,
                        printable(finding.detail));
    if (!finding.is_found) {
      text += fmt::format("{:22}It is needed for {}.\n", "", finding.needed_for);
    }
  }
  return text;
}

std::string json_report(const std::vector<Finding>& findings) {
  const std::string complaint = complaint_of(findings);
  json::Json body = {{"message", json::text_or_null(complaint)}};
  for (const Finding& finding : findings) {
    body["findings"].push_back({{"name", finding.name},
                                {"found", finding.is_found},
                                {"detail", finding.detail},
                                {"needed_for", finding.needed_for}});
  }
  return json::finish(complaint.empty() ? "pass" : "error", body);
}

}  // namespace ulpgate
