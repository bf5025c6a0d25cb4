#include "harness/report/check/summary.h"

#include <algorithm>

namespace ulpgate {
namespace {

void add_recipes(std::vector<RecipeMatch>& totals, const std::vector<RecipeMatch>& matches) {
  for (const RecipeMatch& match : matches) {
    const auto total = std::ranges::find(totals, match.name, &RecipeMatch::name);
    if (total == totals.end()) {
      totals.push_back(match);
    } else {
      total->equal += match.equal;
      total->elements += match.elements;
      total->followed = total->followed && match.followed;
    }
  }
}

void add_judgements(Summary& summary, const CaseResult& result) {
  if (result.judgement) {
    const Judgement& judgement = *result.judgement;
    summary.accuracy += judgement.accuracy;
    summary.budget_used = std::max(summary.budget_used, judgement.budget.used());
    const auto forward = result.outputs.find(result.op->output);
    add_recipes(summary.recipes,
                forward == result.outputs.end() ? judgement.recipes : forward->second.recipes);
  }
  for (const Op& gradient : result.op->gradients) {
    if (const auto found = result.outputs.find(gradient.output); found != result.outputs.end()) {
      add_recipes(summary.gradient_recipes[&gradient], found->second.recipes);
    }
  }
}

Summary summary_of(std::span<const CaseResult> cases) {
  Summary summary;
  summary.cases = cases;
  for (const CaseResult& result : cases) {
    summary.verdict = std::max(summary.verdict, result.verdict());
    add_judgements(summary, result);
    summary.moved += result.movement ? result.movement->elements : 0;
    summary.is_excused =
        summary.is_excused && (result.verdict() == Verdict::pass || !result.known_failure.empty());
    if (const std::optional<Difference> apart = result.from_simulator) {
      summary.from_simulator = summary.from_simulator.value_or(Difference()) + *apart;
    }
  }
  return summary;
}

/// Those with the commonest cause come first, and then the worst.
FaultGroup ranked(FaultGroup found) {
  const auto cause_of = [](const CaseResult* result) {
    return result->judgement && result->judgement->causes.size() == 1
               ? result->judgement->causes[0].text
               : "";
  };
  std::ranges::stable_sort(found, std::greater(), [&, all = found](const CaseResult* result) {
    const std::optional<Judgement>& judgement = result->judgement;
    const Index votes =
        cause_of(result).empty() ? 0 : std::ranges::count(all, cause_of(result), cause_of);
    if (!judgement) {
      return std::tuple(votes, infinity, infinity);
    }
    const double share =
        static_cast<double>(result->movement ? result->movement->elements : judgement->mismatches) /
        static_cast<double>(std::max<Index>(judgement->accuracy.elements, 1));
    return std::tuple(votes, share, judgement->budget.used());
  });
  return found;
}

/// Whether the fault that `leader` shows could be why `other` does not pass.
bool may_explain(const CaseResult& leader, const CaseResult& other) {
  if (!leader.judgement || !other.judgement) {
    const auto words = [](const std::string& text) {
      return text.substr(0, text.find_first_of("0123456789"));
    };
    return words(leader.failure) == words(other.failure);
  }
  const std::vector<Cause>& causes = leader.judgement->causes;
  const std::vector<Cause>& others = other.judgement->causes;
  if (others.empty()) {
    // A mistake is not found where its errors are slight, or where inputs cannot tell.
    return causes.empty() || !other.judgement->can_tell_causes ||
           other.judgement->location.elements == 0;
  }
  return std::ranges::find_first_of(causes, others, {}, &Cause::name, &Cause::name) != causes.end();
}

}  // namespace

std::vector<FaultGroup> Summary::faults() const {
  constexpr std::size_t max_faults = 3;
  FaultGroup rest;
  for (const CaseResult& result : cases) {
    if (result.verdict() == verdict) {
      rest.push_back(&result);
    }
  }
  std::vector<FaultGroup> groups;
  while (!rest.empty()) {
    rest = ranked(std::move(rest));
    const auto others =
        std::ranges::stable_partition(rest, [&, leader = rest.front()](const CaseResult* each) {
          return each == leader || groups.size() + 1 == max_faults || may_explain(*leader, *each);
        });
    groups.emplace_back(rest.begin(), others.begin());
    rest.erase(rest.begin(), others.begin());
  }
  return groups;
}

std::vector<Summary> summarise(const Results& results, bool by_case) {
  const bool apart = by_case || results.targets.empty();
  const auto differ = [&](const CaseResult& a, const CaseResult& b) {
    return apart || std::tie(a.kernel, a.dtype, a.device, a.arch) !=
                        std::tie(b.kernel, b.dtype, b.device, b.arch);
  };
  std::vector<Summary> summaries;
  for (auto first = results.cases.begin(); first != results.cases.end();) {
    auto last = std::adjacent_find(first, results.cases.end(), differ);
    last += last == results.cases.end() ? 0 : 1;
    summaries.push_back(summary_of({first, last}));
    first = last;
  }
  return summaries;
}

}  // namespace ulpgate
