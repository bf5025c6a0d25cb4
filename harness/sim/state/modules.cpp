#include "harness/sim/state/modules.h"

#include <algorithm>

#include "harness/ptx/fault.h"
#include "harness/sim/state/allocations.h"
#include "harness/sim/state/failure.h"
#include "harness/sim/state/handles.h"

namespace ulpgate::sim {

Fatbin& Modules::add_image(const void* image) {
  require(image != nullptr);
  EmbeddedPtx embedded = ptx_of_image(image, options_.arch.number);
  require(!embedded.text.empty(), cudaErrorInvalidKernelImage);
  Fatbin& fatbin = add(nullptr);
  fatbin.image = std::move(embedded);
  load(fatbin);
  return fatbin;
}

Fatbin& Modules::image_at(const void* handle) {
  const auto found =
      std::ranges::find_if(fatbins_, [&](const Fatbin& each) { return &each == handle; });
  require(found != fatbins_.end(), cudaErrorInvalidResourceHandle);
  return *found;
}

const void* Modules::function_in(Fatbin& fatbin, const std::string& name) {
  require(load(fatbin).has_kernel(name), cudaErrorSymbolNotFound);
  const void*& handle = fatbin.functions[name];
  if (handle == nullptr) {
    handle = fresh_handle();
    add_kernel(fatbin, handle, name.c_str());
  }
  return handle;
}

void Modules::add_kernel(Fatbin& fatbin, const void* host, const char* name) {
  kernels_.insert_or_assign(host, Kernel{&fatbin, name});
}

void Modules::add_variable(Fatbin& fatbin, const void* host, const char* name) {
  variables_.insert_or_assign(host, Variable{&fatbin, name});
}

void Modules::remove(const Fatbin& fatbin) {
  const auto is_its = [&](const auto& entry) { return entry.second.fatbin == &fatbin; };
  std::erase_if(kernels_, is_its);
  std::erase_if(variables_, is_its);
  fatbins_.remove_if([&](const Fatbin& each) { return &each == &fatbin; });
}

ptx::Module& Modules::load(Fatbin& fatbin) {
  if (fatbin.module != nullptr) {
    return *fatbin.module;
  }
  const EmbeddedPtx embedded =
      fatbin.image ? *fatbin.image : extract_ptx(fatbin.wrapper, options_.arch.number);
  ptx::Options own = options_;
  own.contracts = embedded.contracts;
  ptx::Module& module = loaded_.emplace_back(embedded.text, memory_, own);
  for (const auto& [name, pointer] : fatbin.managed) {
    const auto found = module.globals().find(name);
    if (found == module.globals().end()) {
      throw ptx::unsupported("the PTX holds no __managed__ variable named " + name);
    }
    *pointer = pointer_to(found->second.start);
    add_variable(fatbin, *pointer, name.c_str());
  }
  fatbin.module = &module;
  fatbin.ptx_arch = embedded.arch;
  return module;
}

Kernel& Modules::kernel(const void* host) {
  require(kernels_.contains(host), cudaErrorInvalidDeviceFunction);
  return kernels_.at(host);
}

const ptx::Program& Modules::program(const void* host) {
  const Kernel& found = kernel(host);
  return load(*found.fatbin).kernel(found.name);
}

ptx::Region Modules::variable(const void* host) {
  require(variables_.contains(host), cudaErrorInvalidSymbol);
  const Variable variable = variables_.at(host);
  const ptx::Globals& globals = load(*variable.fatbin).globals();
  require(globals.contains(variable.name), cudaErrorInvalidSymbol);
  return globals.at(variable.name);
}

ptx::Region Modules::managed_variable_at(ptx::Address address) const {
  const ptx::Region region = memory_.allocation_of(address);
  return variables_.contains(pointer_to(region.start)) ? region : ptx::Region();
}

void Modules::reset() {
  for (Fatbin& fatbin : fatbins_) {
    if (fatbin.module != nullptr && fatbin.managed.empty()) {
      for (const auto& [name, region] : fatbin.module->globals()) {
        memory_.release(region.start);
      }
      fatbin.module = nullptr;
    }
  }
  for (auto& [host, kernel] : kernels_) {
    kernel = {kernel.fatbin, kernel.name};
  }
}

}  // namespace ulpgate::sim
