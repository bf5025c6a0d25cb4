// The JSON reports of shards, joined into one.
#pragma once

#include <string>
#include <vector>

#include "harness/base/file.h"
#include "harness/verdict/judgement.h"

namespace ulpgate {

struct Merged {
  Verdict verdict = Verdict::inconclusive;
  std::string json;
};

/// A shard that is missing makes a pass inconclusive. Errors name the file.
Merged merge_reports(const std::vector<Path>& files);

}  // namespace ulpgate
