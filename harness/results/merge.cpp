#include "harness/results/merge.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "harness/base/error.h"
#include "harness/results/replicas.h"

namespace ulpgate {

void Merger::add(const Report& part) {
  if (shards_.empty()) {
    all_.command = part.command;
    all_.rule = part.rule;
  } else if (all_.command != part.command) {
    throw Error("it is from another command than the files before it");
  } else if (all_.rule != part.rule) {
    all_.rule = {.text = "each check's own"};
  }
  const Shard& shard = part.shard;
  if (!shards_[{shard.plan, shard.count}].insert(shard.number).second && shard.count > 1) {
    throw Error("another file is the same shard");
  }
  const auto append = [](auto& all, const auto& more) {
    all.insert(all.end(), more.begin(), more.end());
  };
  append(all_.cases, part.cases);
  append(all_.benchmarks, part.benchmarks);
  append(all_.coverage.excused, part.coverage.excused);
  append(all_.coverage.unchecked, part.coverage.unchecked);
  all_.coverage.passed += part.coverage.passed;
  all_.coverage.failed += part.coverage.failed;
  untested_.insert(part.untested.begin(), part.untested.end());
  for (const std::string& note : part.notes) {
    all_.note(note);
  }
  for (const DeviceRecord& device : part.devices) {
    if (std::ranges::count(all_.devices, device) == 0) {
      all_.devices.push_back(device);
    }
  }
  for (const KnownFailure& known : part.known_failures) {
    const auto same = std::ranges::find_if(all_.known_failures, [&](const KnownFailure& other) {
      return other.kernel == known.kernel && other.reason == known.reason;
    });
    if (same == all_.known_failures.end()) {
      all_.known_failures.push_back(known);
    } else {
      same->cases += known.cases;
      same->failures += known.failures;
    }
  }
}

Report Merger::finish() && {
  for (const auto& [plan, numbers] : shards_) {
    if (numbers.size() < plan.second) {
      const bool has_other_plan = std::ranges::count_if(shards_, [](const auto& each) {
                                    return each.first.second > 1;
                                  }) > 1;
      const std::string reason = fmt::format(
          "of {}, there is only {}{}", plan.second, fmt::join(numbers, ", "),
          has_other_plan ? ". The other files are of another plan: their seeds, options or "
                           "kernel sources differ"
                         : "");
      all_.coverage.unchecked.push_back({"some shards", reason});
      all_.note("Shards are missing: " + reason + ".");
    }
  }
  compare_replicas(all_);
  all_.untested.assign(untested_.begin(), untested_.end());
  return std::move(all_);
}

}  // namespace ulpgate
