// Shows that the gate catches each of the kernels that are broken on purpose.
#pragma once

#include "harness/check/pipeline.h"

namespace ulpgate {

/// One kernel of `faults/`, on one target.
struct SelftestResult {
  bool is_control = false;  ///< the same source with no fault, which must pass
  CaseResult result;        ///< the first case that fails, or else the worst

  [[nodiscard]] bool is_right() const {
    return result.verdict() == (is_control ? Verdict::pass : Verdict::fail);
  }
};

/// The kernels that one target did not run, for one reason. They count neither way.
struct NotRun {
  std::string device;
  std::string arch;
  std::string reason;
  std::vector<std::string> kernels{};
};

struct Selftest {
  std::vector<SelftestResult> catches;
  std::vector<NotRun> not_run;
};

Verdict verdict_of(const std::vector<SelftestResult>& catches);

Selftest run_selftest(const DeviceChoice& devices, const std::vector<const Op*>& ops,
                      const Progress& progress);

}  // namespace ulpgate
