#pragma once

#include "harness/base/file.h"

namespace ulpgate {

/// The bytes that this process may use: the machine's, or less under `ulimit -v`, or in a container
/// or Slurm job.
double usable_memory();

/// The tightest limit of the control groups that `membership` lists, and of their parents.
double control_group_limit(const Path& membership, const Path& mounted_at);

}  // namespace ulpgate
