#include "harness/ptx/block_runner.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace ulpgate::ptx {
namespace {

Extent coordinates(std::uint64_t number, const Extent& extent) {
  return {static_cast<unsigned>(number % extent[0]),
          static_cast<unsigned>(number / extent[0] % extent[1]),
          static_cast<unsigned>(number / extent[0] / extent[1])};
}

std::string to_text(const Extent& position) {
  return fmt::format("({}, {}, {})", position[0], position[1], position[2]);
}

std::uint32_t* special_register(const Warp& warp, Special special, unsigned axis = 0) {
  return warp.lanes<std::uint32_t>((static_cast<unsigned>(special) + axis) * warp_size * 4);
}

}  // namespace

BlockRunner::BlockRunner(const Program& program, const Launch& launch,
                         std::span<std::byte> parameters, const GlobalMemory& memory,
                         WarpOrder order)
    : program_(program),
      launch_(launch),
      order_(order),
      shared_(program.static_shared_bytes + launch.dynamic_shared_bytes) {
  block_.program = &program;
  block_.global = &memory;
  block_.parameters = {window_of(Space::parameter), parameters.size(), parameters.data()};
  block_.shared = {window_of(Space::shared), shared_.size(), shared_.data()};
  for (unsigned first = 0; first < launch.threads(); first += warp_size) {
    warps_.emplace_back(block_, barriers_);
  }
}

void BlockRunner::start(const Extent& position) {
  // What a kernel reads before writing it is NaN, and not what the last block left.
  std::ranges::fill(shared_, std::byte{0xff});
  barriers_ = {};
  block_.open_votes = {};
  Extent thread = {0, 0, 0};
  for (unsigned number = 0; number < warps_.size(); ++number) {
    const unsigned lanes = std::min(launch_.threads() - number * warp_size, warp_size);
    warps_[number].start(all_lanes >> (warp_size - lanes));
    const Warp& warp = warps_[number].warp();
    std::fill_n(special_register(warp, Special::warp), warp_size, number);
    std::fill_n(special_register(warp, Special::dynamic_shared), warp_size,
                static_cast<std::uint32_t>(launch_.dynamic_shared_bytes));
    for (unsigned axis = 0; axis < 3; ++axis) {
      std::fill_n(special_register(warp, Special::block_size, axis), warp_size,
                  launch_.block[axis]);
      std::fill_n(special_register(warp, Special::block, axis), warp_size, position[axis]);
      std::fill_n(special_register(warp, Special::grid_size, axis), warp_size, launch_.grid[axis]);
    }
    for (unsigned lane = 0; lane < lanes; ++lane) {
      for (unsigned axis = 0; axis < 3; ++axis) {
        special_register(warp, Special::thread, axis)[lane] = thread[axis];
      }
      for (unsigned axis = 0; axis < 3 && ++thread[axis] == launch_.block[axis]; ++axis) {
        thread[axis] = 0;
      }
    }
  }
}

bool BlockRunner::run_warps(const Extent& position) {
  bool moved = false;
  for (std::size_t turn = 0; turn < warps_.size(); ++turn) {
    const std::size_t number = order_ == WarpOrder::forward ? turn : warps_.size() - 1 - turn;
    WarpRunner& runner = warps_[number];
    try {
      moved = runner.run() || moved;
    } catch (const Fault& fault) {
      const Program::Origin& origin = program_.origins[runner.current_step().origin];
      if (fault.kind() == Fault::Kind::unsupported) {
        throw unsupported(fmt::format("{} (PTX line {})", fault.what(), origin.line));
      }
      const Extent thread =
          coordinates(number * warp_size + runner.warp().faulting_lane, launch_.block);
      throw Fault(fault.kind(),
                  fmt::format("{}; {} at PTX line {}, block {}, thread {}", fault.what(),
                              origin.text, origin.line, to_text(position), to_text(thread)));
    }
  }
  return moved;
}

bool BlockRunner::open_barriers() {
  const auto living = static_cast<unsigned>(std::ranges::count(warps_, false, &WarpRunner::done));
  bool opened = false;
  for (unsigned number = 0; number < barriers_.size(); ++number) {
    Barrier& barrier = barriers_.at(number);
    const unsigned wanted = barrier.threads == 0 ? living : barrier.threads / warp_size;
    if (barrier.warps > 0 && barrier.warps >= wanted) {
      barrier.warps -= std::max(wanted, 1U);
      block_.closed_votes = std::exchange(block_.open_votes, {});
      for (WarpRunner& runner : warps_) {
        runner.release(number);
      }
      opened = true;
    }
  }
  return opened;
}

void BlockRunner::run(std::uint64_t number) {
  const Extent position = coordinates(number, launch_.grid);
  start(position);
  while (true) {
    const bool moved = run_warps(position);
    const auto waiting = std::ranges::find(warps_, false, &WarpRunner::done);
    if (waiting == warps_.end()) {
      return;
    }
    if (!open_barriers() && !moved) {
      const Program::Origin& origin = program_.origins[waiting->current_step().origin];
      throw Fault(Fault::Kind::deadlock,
                  fmt::format("deadlock: threads wait for others that never come; {} at PTX line "
                              "{}, block {}",
                              origin.text, origin.line, to_text(position)));
    }
  }
}

}  // namespace ulpgate::ptx
