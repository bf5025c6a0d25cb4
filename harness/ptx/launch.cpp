#include "harness/ptx/launch.h"

#include <cxxabi.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "harness/ptx/exec/schedule.h"
#include "harness/ptx/fault.h"

namespace ulpgate::ptx {
namespace {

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
  const std::uint64_t most = program.max_threads == 0 ? max_block_threads : program.max_threads;
  if (launch.threads() > std::min<std::uint64_t>(most, max_block_threads)) {
    throw Fault(Fault::Kind::configuration,
                fmt::format("a block of {} threads is beyond the limit of {}", launch.threads(),
                            std::min<std::uint64_t>(most, max_block_threads)));
  }
  if (!program.required_block.empty() &&
      !std::ranges::equal(program.required_block, launch.block)) {
    throw Fault(Fault::Kind::configuration, "the block is not the one that the kernel requires");
  }
  if (program.local_bytes > max_local_bytes) {
    throw Fault(Fault::Kind::configuration, "a thread needs more than 512 KiB of local memory");
  }
  const bool opted = launch.opted_shared_bytes >= 0;
  const std::uint64_t limit = std::min<std::uint64_t>(
      opted ? program.static_shared_bytes + static_cast<std::uint64_t>(launch.opted_shared_bytes)
            : default_shared_bytes,
      static_cast<std::uint64_t>(arch.max_shared_bytes));
  if (launch.dynamic_shared_bytes > limit ||
      program.static_shared_bytes + launch.dynamic_shared_bytes > limit) {
    throw Fault(Fault::Kind::shared_size,
                fmt::format("{} bytes of shared memory are beyond its limit of {} ({} allows {} "
                            "after cudaFuncSetAttribute)",
                            program.static_shared_bytes + launch.dynamic_shared_bytes, limit,
                            arch.name(), arch.max_shared_bytes));
  }
}

void check_cluster(const Program& program, const Launch& launch, const Arch& arch) {
  const auto refuse = [](const std::string& why) { throw Fault(Fault::Kind::cluster_size, why); };
  const std::optional<Extent> cluster = cluster_of(program, launch);
  if (!cluster) {
    if (program.needs_cluster) {
      refuse("the kernel needs a cluster size, and the launch gives none");
    }
    return;
  }
  if (launch.cluster && launch.cluster != cluster) {
    refuse("the cluster is not the one that the kernel requires");
  }
  std::uint64_t blocks = 1;
  for (std::size_t axis = 0; axis < cluster->size(); ++axis) {
    const unsigned size = cluster->at(axis);
    if (size == 0 || launch.grid.at(axis) % size != 0) {
      refuse(fmt::format("gridDim.{} is {}, which clusters of {} do not divide", "xyz"[axis],
                         launch.grid.at(axis), size));
    }
    blocks *= size;
  }
  std::uint64_t most = arch.number >= 90 ? largest_cluster : 1;
  most = program.max_cluster_blocks == 0 ? most : std::min(most, program.max_cluster_blocks);
  if (blocks > most) {
    refuse(fmt::format("a cluster of {} blocks is beyond the limit of {}", blocks, most));
  }
}

void check_residence(const Program& program, const Launch& launch, const Arch& arch) {
  const std::uint64_t most = max_resident(program, launch, arch);
  if (launch.is_cooperative && launch.blocks() > most) {
    throw Fault(
        Fault::Kind::not_resident,
        fmt::format("a cooperative launch of {} blocks is beyond the {} that {} holds at once",
                    launch.blocks(), most, arch.name()));
  }
}

}  // namespace

std::optional<Extent> cluster_of(const Program& program, const Launch& launch) {
  if (program.required_cluster.empty()) {
    return launch.cluster;
  }
  Extent required{};
  std::ranges::copy(program.required_cluster, required.begin());
  return required;
}

Counts run(const Program& program, const Launch& launch, GlobalMemory& memory,
           const Options& options) {
  Counts counts;
  try {
    check_limits(program, launch, options.arch);
    check_cluster(program, launch, options.arch);
    check_residence(program, launch, options.arch);
    counts = run_blocks(program, launch, memory, options);
  } catch (const Fault& fault) {
    throw Fault(fault.kind(), readable_name(program.name) + ": " + fault.what());
  }
  memory.hand_back_adopted();
  return counts;
}

unsigned resident_blocks(const Program& program, unsigned threads,
                         std::uint64_t dynamic_shared_bytes, const Arch& arch) {
  const std::uint64_t warps = std::max(1U, (threads + warp_size - 1) / warp_size);
  const std::uint64_t shared_bytes = program.static_shared_bytes + dynamic_shared_bytes;
  return static_cast<unsigned>(std::min<std::uint64_t>(
      {static_cast<std::uint64_t>(arch.resident_blocks), arch.resident_threads / warp_size / warps,
       (arch.max_shared_bytes + reserved_shared_bytes) / (shared_bytes + reserved_shared_bytes)}));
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
