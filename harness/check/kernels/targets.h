// Choosing where kernels run.
#pragma once

#include <string>
#include <vector>

#include "harness/device/device.h"

namespace ulpgate {

struct DeviceChoice {
  std::string device = "auto";  ///< auto, cuda or sim
  std::vector<std::string> archs;
  ptx::Options sim;
  /// With cuda: also simulate each GPU's arch, to compare the two.
  bool also_simulates = false;
};

/// Under `auto`, an arch runs on a GPU of that arch if there is one, and else on the simulator.
/// `cuda` never falls back. `survey` is called at most once, and never for `sim`.
std::vector<Target> choose_targets(const DeviceChoice& choice, std::vector<std::string>& notes,
                                   const std::function<GpuSurvey()>& survey = find_gpus);

}  // namespace ulpgate
