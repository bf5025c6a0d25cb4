#include "harness/modes/selftest.h"

#include <algorithm>

namespace ulpgate {

Verdict verdict_of(const std::vector<SelftestResult>& catches) {
  Coverage coverage;
  for (const SelftestResult& each : catches) {
    coverage.add(each.is_right() ? Verdict::pass : Verdict::fail);
  }
  return verdict_of(coverage);
}

std::vector<SelftestResult> run_selftest(const DeviceChoice& devices, const std::vector<const Op*>& ops,
                                const Progress& progress) {
  CheckRequest request;
  request.devices = devices;
  request.ops = ops;
  request.is_selftest = true;
  request.required = {Property::deterministic, Property::batch_invariant};
  std::vector<SelftestResult> catches;
  for (CaseResult& result : run_check(request, progress).cases) {
    const auto known = std::ranges::find_if(catches, [&](const SelftestResult& each) {
      return each.result.kernel == result.kernel && each.result.arch == result.arch;
    });
    if (known == catches.end()) {
      catches.push_back({result.kernel.ends_with("_control"), std::move(result)});
    } else if (result.verdict() > known->result.verdict()) {
      known->result = std::move(result);
    }
  }
  return catches;
}

}  // namespace ulpgate
