#pragma once

#include <functional>

#include "harness/device/worker/runtime.h"

namespace ulpgate {

/// The seconds of each launch after a warm-up, each with a cold L2 cache, until their median is
/// known to 0.5%. `launch` queues the work, and `finish` waits for it.
std::vector<double> time_launches(const Runtime& runtime, const std::function<void()>& launch,
                                  const std::function<void()>& finish);

}  // namespace ulpgate
