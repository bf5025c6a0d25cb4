#include "harness/sim/device.h"

#include "harness/base/process.h"
#include "harness/sim/fatbin.h"
#include "harness/sim/hooks.h"

namespace ulpgate::sim {

Device::Device() {
  const std::string arch = environment(arch_variable).value_or("sm_90");
  if (const ptx::Arch* known = ptx::find_arch(arch)) {
    options.arch = *known;
  } else {
    record(ptx::unsupported(std::string(arch_variable) + ": the simulator has no arch " + arch));
  }
  if (environment(warp_order_variable) == "reverse") {
    options.warp_order = ptx::WarpOrder::reverse;
  }
  const std::string seed = environment(approx_seed_variable).value_or("0");
  options.approx_seed = std::strtoull(seed.c_str(), nullptr, 10);
}

ptx::Module& Device::module_of(const Registered& item) {
  std::optional<ptx::Module>& module = item.fatbin->module;
  if (module) {
    return *module;
  }
  const EmbeddedPtx embedded = extract_ptx(item.fatbin->wrapper, options.arch.number);
  ptx::Options own = options;
  own.contracts = embedded.contracts;
  return module.emplace(embedded.text, memory, own);
}

cudaError_t Device::record(const ptx::Fault& fault) {
  using enum ptx::Fault::Kind;
  finding = fault.what();
  switch (fault.kind()) {
    case configuration:
      return cudaErrorInvalidConfiguration;
    case shared_size:
      return cudaErrorInvalidValue;
    case illegal_address:
      return sticky_error = cudaErrorIllegalAddress;
    case misaligned_address:
      return sticky_error = cudaErrorMisalignedAddress;
    case illegal_instruction:
      return sticky_error = cudaErrorIllegalInstruction;
    case assertion:
      return sticky_error = cudaErrorAssert;
    case deadlock:
      return sticky_error = cudaErrorLaunchTimeout;
    default:
      return sticky_error = cudaErrorNotSupported;
  }
}

Device& device() {
  // Never destroyed: libraries unregister their kernels while the process exits.
  static auto* const only = new Device();
  return *only;
}

cudaError_t& last_error() {
  static thread_local cudaError_t error = cudaSuccess;
  return error;
}

}  // namespace ulpgate::sim

const char* ulpgate_sim_finding() {
  return ulpgate::sim::device().finding.c_str();
}

bool ulpgate_sim_confine(const void* start, std::size_t bytes) {
  ulpgate::sim::Device& gpu = ulpgate::sim::device();
  const std::scoped_lock lock(gpu.mutex);
  return gpu.memory.confine(reinterpret_cast<ulpgate::ptx::Address>(start), bytes);
}
