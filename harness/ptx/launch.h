// Running a kernel over its grid.
#pragma once

#include <array>

#include "harness/ptx/counts.h"
#include "harness/ptx/options.h"
#include "harness/ptx/program.h"

namespace ulpgate::ptx {

using Extent = std::array<unsigned, 3>;

struct Launch {
  Extent grid = {1, 1, 1};
  Extent block = {1, 1, 1};
  std::uint64_t dynamic_shared_bytes = 0;
  /// One pointer to each parameter's value, as cudaLaunchKernel takes them.
  const void* const* arguments = nullptr;
  /// The dynamic shared memory that the kernel has opted in to, if it has.
  std::int64_t opted_shared_bytes = -1;

  [[nodiscard]] unsigned threads() const { return block[0] * block[1] * block[2]; }
};

/// Runs the blocks on all cores, and returns when they are done. Throws the Fault of the first
/// block that has one, or before any runs if the arch would refuse the launch.
Counts run(const Program& program, const Launch& launch, const GlobalMemory& memory,
           const Options& options);

/// A kernel's name as it was written, without namespaces or parameters.
std::string readable_name(const std::string& mangled);

}  // namespace ulpgate::ptx
