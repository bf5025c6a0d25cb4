#include "harness/check/run/failure_history.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/text.h"

namespace ulpgate {

std::string leading_words(const std::string& text) {
  return text.substr(0, text.find_first_of("0123456789"));
}

std::vector<Cause> FailureHistory::causes_in(const std::string& output) const {
  const auto known = causes_.find(output);
  return known == causes_.end() ? std::vector<Cause>() : known->second;
}

bool FailureHistory::add(const CaseResult& failure) {
  const Judgement judgement = failure.judgement.value_or(Judgement());
  auto outputs = failure.outputs;
  outputs.emplace(failure.output, judgement);
  for (const auto& [name, each] : outputs) {
    // Of several that fit alike, some are wrong.
    if (each.causes.size() == 1 && std::ranges::count(causes_[name], each.causes.front()) == 0) {
      causes_[name].push_back(each.causes.front());
    }
  }
  const auto words = [](const Objection& each) { return leading_words(each.message); };
  const std::string place = fmt::format("{} {}", static_cast<int>(judgement.location.pattern),
                                        join(judgement.location.ranges, &IndexRange::dimension));
  return manners_
      .insert(fmt::format("{}; {}; {}; {}", failure.output, leading_words(failure.failure),
                          join(failure.objections, words),
                          place + join(judgement.causes, &Cause::text)))
      .second;
}

}  // namespace ulpgate
