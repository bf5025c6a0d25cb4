#include "harness/report/check/fault_groups.h"

#include <algorithm>

namespace ulpgate {
namespace {

/// Those with the commonest cause come first, then those that were shrunk, and then the worst.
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
      return std::tuple(votes, result->saved.is_first, infinity, infinity);
    }
    const double share =
        static_cast<double>(std::max(result->annotation.figures.moved, judgement->mismatches)) /
        static_cast<double>(std::max<Index>(judgement->accuracy.elements, 1));
    return std::tuple(votes, result->saved.is_first, share, judgement->budget.used());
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
  if (const auto same = leader.outputs.find(other.output);
      same != leader.outputs.end() && same->second.verdict == Verdict::pass &&
      other.judgement->verdict == Verdict::fail) {
    return false;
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

std::vector<FaultGroup> fault_groups(const SummaryRow& row, const Results& results) {
  constexpr std::size_t max_faults = 3;
  FaultGroup rest;
  for (const std::size_t place : row.cases) {
    if (results.cases[place].verdict() == row.verdict) {
      rest.push_back(&results.cases[place]);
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

}  // namespace ulpgate
