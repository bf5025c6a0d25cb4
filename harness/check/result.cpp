#include "harness/check/result.h"

#include <algorithm>

namespace ulpgate {

Verdict Results::verdict() const {
  return cases.empty() ? Verdict::inconclusive
                       : std::ranges::max_element(cases, {}, &CaseResult::verdict)->verdict();
}

CaseResult start_result(const Problem& problem, const Rule& rule) {
  CaseResult result;
  result.op = problem.op;
  result.dtype = problem.dtype;
  result.sizes = problem.sizes;
  result.attributes = problem.attributes;
  result.contract = contract_of(rule, *problem.op);
  return result;
}

Command rule_flags(const Rule& rule, const Op& op) {
  Command flags;
  if (rule.ulp == 0) {
    flags = {"--exact"};
  } else if (rule.ulp) {
    flags = {"--ulp", std::to_string(static_cast<Index>(*rule.ulp))};
  }
  if (!rule.recipe.empty()) {
    flags.insert(flags.end(), {"--recipe", rule.recipe});
  }
  const Points contract = contract_of(rule, op);
  for (const Point& point : op.points) {
    if (contract.contains(point.name) != point.allowed_by_default) {
      flags.insert(flags.end(), {point.allowed_by_default ? "--forbid" : "--allow", point.name});
    }
  }
  return flags;
}

}  // namespace ulpgate
