#include "harness/check/result.h"

#include <algorithm>

#include "harness/base/error.h"
#include "harness/base/text.h"

namespace ulpgate {

Property property_named(std::string given) {
  const auto name = [](Property property) { return name_of(property); };
  std::ranges::replace(given, '_', '-');
  const auto* found = std::ranges::find(all_properties, given, name);
  if (found == all_properties.end()) {
    throw Error("unknown property '" + given + "'. The properties are " +
                join(all_properties, name) + ".");
  }
  return *found;
}

Verdict Findings::verdict() const {
  const Verdict unjudged = failure.empty() ? Verdict::inconclusive : Verdict::fail;
  Verdict worst = judgement ? judgement->verdict : unjudged;
  for (const Objection& objection : objections) {
    worst = std::max(worst, objection.verdict);
  }
  return worst;
}

void Findings::take(const Judgements& judged) {
  output = judged.output;
  judgement = judged.deciding();
  if (judged.judgements.size() > 1) {
    outputs = judged.judgements;
  }
}

void excuse(Results& results, std::vector<KnownFailure> known) {
  const auto fits = [](const std::string& wanted, std::string_view given) {
    return wanted.empty() || wanted == given;
  };
  for (KnownFailure& entry : known) {
    for (CaseResult& result : results.cases) {
      const bool is_matched = entry.kernel == result.kernel &&
                              fits(entry.dtype, name_of(result.dtype)) &&
                              fits(entry.arch, result.arch) && fits(entry.name, result.name);
      entry.cases += is_matched ? 1 : 0;
      if (is_matched && result.verdict() != Verdict::pass) {
        ++entry.failures;
        result.known_failure = entry.reason;
      }
    }
  }
  results.report.known_failures = std::move(known);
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
