#include "harness/sim/hooks.h"

#include <utility>

#include "harness/sim/state/device.h"

using ulpgate::sim::address_of;
using ulpgate::sim::Device;
using ulpgate::sim::device;

const char* ulpgate_sim_finding() {
  return device().finding.c_str();
}

bool ulpgate_sim_confine(const void* start, std::size_t bytes) {
  Device& gpu = device();
  const std::scoped_lock lock(gpu.mutex);
  return gpu.memory.confine(address_of(start), bytes);
}

bool ulpgate_sim_forget(const void* start, std::size_t bytes) {
  Device& gpu = device();
  const std::scoped_lock lock(gpu.mutex);
  return gpu.memory.forget(address_of(start), bytes);
}

void ulpgate_sim_take_counts(ulpgate::ptx::Counts* counts) {
  Device& gpu = device();
  const std::scoped_lock lock(gpu.mutex);
  *counts = std::exchange(gpu.counts, {});
}

void ulpgate_sim_turn_warp_order() {
  using ulpgate::ptx::WarpOrder;
  Device& gpu = device();
  const std::scoped_lock lock(gpu.mutex);
  WarpOrder& order = gpu.options.warp_order;
  order = order == WarpOrder::forward ? WarpOrder::reverse : WarpOrder::forward;
}

std::uint64_t ulpgate_sim_activity() {
  return device().activity;
}
