#include "harness/ptx/exec/block.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "harness/ptx/exec/cluster.h"

namespace ulpgate::ptx {

Extent coordinates(std::uint64_t number, const Extent& extent) {
  return {static_cast<unsigned>(number % extent[0]),
          static_cast<unsigned>(number / extent[0] % extent[1]),
          static_cast<unsigned>(number / extent[0] / extent[1])};
}

std::uint64_t number_of(const Extent& position, const Extent& extent) {
  return position[0] + extent[0] * (position[1] + std::uint64_t{extent[1]} * position[2]);
}

std::string Block::name_thread(unsigned thread) const {
  return fmt::format("thread ({})", fmt::join(coordinates(thread, size), ", "));
}

std::string Block::name() const {
  return fmt::format("block ({})", fmt::join(position, ", "));
}

std::string Block::whereabouts(const Step& step, unsigned thread) const {
  return locate(warps.front()->cluster_thread(0) + thread, step.origin);
}

std::string Block::locate(unsigned thread, std::uint32_t origin) const {
  const Block& own = cluster->block_of(thread);
  const Program::Origin& at = program->origins[origin];
  return fmt::format("{} at {}, {}, {}", at.text, at.place(), own.name(),
                     name_thread(thread % (warps.size() * warp_size)));
}

std::string Block::name_earlier(unsigned thread, std::uint32_t origin) const {
  const Block& own = cluster->block_of(thread);
  return fmt::format("{}{} at {}", name_thread(thread % (warps.size() * warp_size)),
                     &own == this ? "" : " of " + own.name(), program->origins[origin].place());
}

}  // namespace ulpgate::ptx
