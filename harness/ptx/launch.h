// Running a kernel over its grid.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string_view>

#include "harness/ptx/counts.h"
#include "harness/ptx/lower/program.h"
#include "harness/ptx/options.h"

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
  /// Its blocks may wait for each other with grid.sync(), so all must fit on the GPU at once.
  bool is_cooperative = false;
  /// Takes what the kernel prints, in the order of the schedule. If empty, stdout does.
  std::function<void(std::string_view)> print{};
  /// The blocks of a cluster, if the launch gives them. A kernel may also fix them itself.
  std::optional<Extent> cluster{};
  /// If set, it takes the place of the memory's recorder until a block's griddepcontrol.wait.
  FootprintRecorder* before_wait = nullptr;

  [[nodiscard]] unsigned threads() const { return block[0] * block[1] * block[2]; }
  [[nodiscard]] std::uint64_t blocks() const { return std::uint64_t{grid[0]} * grid[1] * grid[2]; }
};

/// The blocks of a cluster, if the kernel or the launch gives them.
std::optional<Extent> cluster_of(const Program& program, const Launch& launch);

/// Runs the blocks, and returns when they are done. Throws the Fault of the first
/// block that has one, or before any runs if the arch would refuse the launch.
Counts run(const Program& program, const Launch& launch, GlobalMemory& memory,
           const Options& options);

/// How many blocks fit on one multiprocessor. Registers are not counted, since ptxas assigns them.
unsigned resident_blocks(const Program& program, unsigned threads,
                         std::uint64_t dynamic_shared_bytes, const Arch& arch);

/// A kernel's name as it was written, without namespaces or parameters.
std::string readable_name(const std::string& mangled);

}  // namespace ulpgate::ptx
