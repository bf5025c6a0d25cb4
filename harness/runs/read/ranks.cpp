#include "harness/runs/read/ranks.h"

#include <re2/re2.h>

#include <utility>

#include "harness/runs/read/scan.h"

namespace ulpgate::runs {
namespace {

/// -1 if it names none.
int rank_in(std::string_view line) {
  static const RE2 named(R"((?i)rank\W{0,3}(\d{1,6}))", RE2::Latin1);
  int rank = split_prefix(line).rank;
  if (rank < 0) {
    RE2::PartialMatch({line.data(), line.size()}, named, &rank);
  }
  return rank;
}

}  // namespace

double NanKeeper::merged(Step step, double value, std::string_view source) {
  const bool is_repeat = std::exchange(latest_, step) == step;
  if (!std::isfinite(value)) {
    nans_[step] = {value, rank_in(source)};
  } else if (const auto found = nans_.find(step); found != nans_.end()) {
    const int rank = rank_in(source);
    if (rank != found->second.rank || (rank < 0 && is_repeat)) {
      return found->second.value;
    }
    nans_.erase(found);
  }
  return value;
}

}  // namespace ulpgate::runs
