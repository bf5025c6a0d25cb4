#include "harness/ptx/exec/block.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace ulpgate::ptx {

Extent coordinates(std::uint64_t number, const Extent& extent) {
  return {static_cast<unsigned>(number % extent[0]),
          static_cast<unsigned>(number / extent[0] % extent[1]),
          static_cast<unsigned>(number / extent[0] / extent[1])};
}

std::string Block::name_thread(unsigned thread) const {
  return fmt::format("thread ({})", fmt::join(coordinates(thread, size), ", "));
}

std::string Block::whereabouts(const Step& step, unsigned thread) const {
  const Program::Origin& origin = program->origins[step.origin];
  return fmt::format("{} at {}, block ({}), {}", origin.text, origin.place(),
                     fmt::join(position, ", "), name_thread(thread));
}

}  // namespace ulpgate::ptx
