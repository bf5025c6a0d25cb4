// What CI reads. All of it is made from the JSON of check, judge, golden or bench, so that merged
// shards give the same as one run.
#pragma once

#include <string>
#include <vector>

#include "harness/base/file.h"
#include "harness/verdict/judgement.h"

namespace ulpgate {

std::string junit_report(const std::string& json);
std::string markdown_report(const std::string& json);
/// For a terminal.
std::string plain_report(const std::string& json);

struct Merged {
  Verdict verdict = Verdict::inconclusive;
  std::string json;
};

/// A shard that is missing makes a pass inconclusive. Errors name the file.
Merged merge_reports(const std::vector<Path>& files);

}  // namespace ulpgate
