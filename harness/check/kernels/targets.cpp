#include "harness/check/kernels/targets.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/check/kernels/sim_flags.h"
#include "harness/ptx/arch.h"

namespace ulpgate {
namespace {

constexpr std::string_view default_simulated_arch = "sm_90";

std::string describe(const std::vector<Gpu>& gpus) {
  return join(gpus, [](const Gpu& gpu) { return gpu.arch + " (" + gpu.name + ")"; });
}

Error unknown_arch(const std::string& arch, const std::vector<Gpu>& gpus) {
  return Error{fmt::format("unknown arch '{}'. The simulator has {}{}.", arch,
                           join(ptx::all_archs, &ptx::Arch::name),
                           gpus.empty() ? "" : ", and this machine has " + describe(gpus))};
}

std::vector<std::string> wanted_archs(const DeviceChoice& choice, const std::vector<Gpu>& gpus) {
  if (choice.archs.empty()) {
    return {gpus.empty() ? std::string(default_simulated_arch) : gpus.front().arch};
  }
  if (std::ranges::count(choice.archs, "all") == 0) {
    return choice.archs;
  }
  std::vector<std::string> all;
  const auto add = [&](const std::string& arch) {
    if (std::ranges::count(all, arch) == 0) {
      all.push_back(arch);
    }
  };
  for (const Gpu& gpu : gpus) {
    add(gpu.arch);
  }
  for (const ptx::Arch& arch : ptx::all_archs) {
    if (choice.device != "cuda") {
      add(arch.name());
    }
  }
  return all;
}

}  // namespace

std::vector<Target> choose_targets(const DeviceChoice& choice, std::vector<std::string>& notes,
                                   const std::function<GpuSurvey()>& survey) {
  if (choice.device != "auto" && choice.device != "cuda" && choice.device != "sim") {
    throw Error(
        fmt::format("unknown device '{}'. The devices are auto, cuda, sim.", choice.device));
  }
  const auto [gpus, why_none] = choice.device == "sim" ? GpuSurvey() : survey();
  if (choice.device == "cuda" && gpus.empty()) {
    throw Error(fmt::format("no GPU can be used: {}. `check --device sim` runs without one.",
                            why_none.empty() ? "the runtime lists none" : why_none));
  }
  if (choice.device == "auto" && gpus.empty() && std::filesystem::exists("/dev/nvidiactl")) {
    notes.push_back("This machine has an NVIDIA driver, but no GPU could be used: " + why_none);
  }

  std::vector<Target> targets;
  for (const std::string& arch : wanted_archs(choice, gpus)) {
    const auto gpu = std::ranges::find(gpus, arch, &Gpu::arch);
    const bool can_simulate = ptx::find_arch(arch) != nullptr;
    if (gpu != gpus.end()) {
      targets.push_back({false, arch, gpu->name, gpu->ordinal});
    } else if (choice.device == "cuda") {
      throw Error(fmt::format("no GPU of arch '{}': this machine has {}.", arch, describe(gpus)));
    } else if (!can_simulate) {
      throw unknown_arch(arch, gpus);
    }
    if (can_simulate && (gpu == gpus.end() || choice.also_simulates)) {
      targets.push_back({.simulated = true, .arch = arch, .sim = choice.sim});
    } else if (choice.also_simulates) {
      notes.push_back("The simulator has no " + arch + ", so that GPU was compared with nothing.");
    }
  }
  if (const Command flags = flags_for(choice.sim);
      !flags.empty() && std::ranges::none_of(targets, &Target::simulated)) {
    throw Error(flags.front() + " is for the simulator. Add --device sim.");
  }
  return targets;
}

}  // namespace ulpgate
