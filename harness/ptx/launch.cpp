#include "harness/ptx/launch.h"

#include <cxxabi.h>
#include <fmt/format.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <optional>

#include "harness/base/parallel.h"
#include "harness/ptx/block_runner.h"

namespace ulpgate::ptx {
namespace {

constexpr std::uint64_t most_local_bytes = 512UL * 1024;

void check_extent(std::string_view what, const Extent& extent, const Extent& largest) {
  for (std::size_t axis = 0; axis < extent.size(); ++axis) {
    if (extent.at(axis) == 0 || extent.at(axis) > largest.at(axis)) {
      throw Fault(Fault::Kind::configuration,
                  fmt::format("{}Dim.{} is {}; it must be from 1 to {}", what, "xyz"[axis],
                              extent.at(axis), largest.at(axis)));
    }
  }
}

void check_limits(const Program& program, const Launch& launch, const Arch& arch) {
  check_extent("grid", launch.grid, largest_grid);
  check_extent("block", launch.block, largest_block);
  const std::uint64_t most = program.most_threads == 0 ? most_block_threads : program.most_threads;
  if (launch.threads() > std::min<std::uint64_t>(most, most_block_threads)) {
    throw Fault(Fault::Kind::configuration,
                fmt::format("a block of {} threads is beyond the limit of {}", launch.threads(),
                            std::min<std::uint64_t>(most, most_block_threads)));
  }
  if (!program.required_block.empty() &&
      !std::ranges::equal(program.required_block, launch.block)) {
    throw Fault(Fault::Kind::configuration, "the block is not the one that the kernel requires");
  }
  if (program.local_bytes > most_local_bytes) {
    throw Fault(Fault::Kind::configuration, "a thread needs more than 512 KiB of local memory");
  }
  const bool opted = launch.opted_shared_bytes >= 0;
  const std::uint64_t limit = std::min<std::uint64_t>(
      opted ? program.static_shared_bytes + static_cast<std::uint64_t>(launch.opted_shared_bytes)
            : default_shared_bytes,
      static_cast<std::uint64_t>(arch.most_shared_bytes));
  if (launch.dynamic_shared_bytes > limit ||
      program.static_shared_bytes + launch.dynamic_shared_bytes > limit) {
    throw Fault(Fault::Kind::shared_size,
                fmt::format("{} bytes of shared memory are beyond its limit of {} ({} allows {} "
                            "after cudaFuncSetAttribute)",
                            program.static_shared_bytes + launch.dynamic_shared_bytes, limit,
                            arch.name(), arch.most_shared_bytes));
  }
}

Counts run_blocks(const Program& program, const Launch& launch, const GlobalMemory& memory,
                  const Options& options) {
  std::vector<std::byte> parameters(program.parameter_bytes);
  for (std::size_t i = 0; i < program.parameters.size(); ++i) {
    std::memcpy(parameters.data() + program.parameters[i].offset, launch.arguments[i],
                program.parameters[i].bytes);
  }
  // Blocks start in rising order, so one may wait for an earlier one, as on a GPU. Only
  // where their order can change a sum does it turn with that of the warps.
  const bool is_turned = options.warp_order == WarpOrder::reverse && program.has_float_atomics;
  const std::uint64_t blocks = std::uint64_t{launch.grid[0]} * launch.grid[1] * launch.grid[2];
  std::atomic<std::uint64_t> next = 0;
  std::mutex mutex;
  std::map<std::uint64_t, Fault> faults;
  Counts counts;
  const std::size_t threads = std::min<std::uint64_t>(core_count(), blocks);
  threaded_for(threads, threads, [&](std::size_t /*thread*/) {
    BlockRunner runner(program, launch, parameters, memory, options.warp_order);
    for (std::uint64_t block = next++; block < blocks; block = next++) {
      try {
        runner.run(is_turned ? blocks - 1 - block : block);
      } catch (const Fault& fault) {
        next = blocks;
        const std::scoped_lock lock(mutex);
        faults.emplace(block, fault);
      }
    }
    const std::scoped_lock lock(mutex);
    counts += runner.counts();
  });
  if (!faults.empty()) {
    throw Fault(faults.begin()->second);
  }
  return counts;
}

}  // namespace

Counts run(const Program& program, const Launch& launch, const GlobalMemory& memory,
           const Options& options) {
  try {
    check_limits(program, launch, options.arch);
    return run_blocks(program, launch, memory, options);
  } catch (const Fault& fault) {
    throw Fault(fault.kind(), readable_name(program.name) + ": " + fault.what());
  }
}

std::string readable_name(const std::string& mangled) {
  if (!mangled.starts_with("_Z")) {
    return mangled;
  }
  const std::unique_ptr<char, void (*)(void*)> text(
      abi::__cxa_demangle(mangled.c_str(), nullptr, nullptr, nullptr), std::free);
  std::string name = text ? text.get() : mangled;
  constexpr std::string_view anonymous = "(anonymous namespace)::";
  for (std::size_t at = 0; (at = name.find(anonymous)) != std::string::npos;) {
    name.erase(at, anonymous.size());
  }
  name = name.substr(0, name.find_first_of("<("));
  return name.substr(name.find_last_of(": ") + 1);
}

}  // namespace ulpgate::ptx
