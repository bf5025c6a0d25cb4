// The functions through which the code that nvcc generates registers its kernels and variables.
#include "harness/sim/state/device.h"

namespace ulpgate::sim {
namespace {

Fatbin& fatbin_of(void** handle) {
  return *reinterpret_cast<Fatbin*>(handle);
}

}  // namespace

extern "C" {

void** __cudaRegisterFatBinary(void* wrapper) {
  Fatbin* fatbin = nullptr;
  call_without_context([&](Device& gpu) { fatbin = &gpu.modules.add(wrapper); });
  return reinterpret_cast<void**>(fatbin);
}

void __cudaRegisterFatBinaryEnd(void** /*handle*/) {}

void __cudaUnregisterFatBinary(void** handle) {
  call_without_context([&](Device& gpu) {
    gpu.flush_printed();
    gpu.modules.remove(fatbin_of(handle));
  });
}

void __cudaRegisterFunction(void** handle, const char* host, char* /*device*/, const char* name,
                            int /*thread_limit*/, uint3* /*thread*/, uint3* /*block*/,
                            dim3* /*block_size*/, dim3* /*grid_size*/, int* /*warp_size*/) {
  call_without_context([&](Device& gpu) { gpu.modules.add_kernel(fatbin_of(handle), host, name); });
}

void __cudaRegisterVar(void** handle, const char* host, char* /*device*/, const char* name,
                       int /*is_extern*/, std::size_t /*size*/, int /*is_constant*/,
                       int /*is_global*/) {
  call_without_context(
      [&](Device& gpu) { gpu.modules.add_variable(fatbin_of(handle), host, name); });
}

void __cudaRegisterManagedVar(void** handle, void** pointer, char* /*device*/, const char* name,
                              int /*is_extern*/, std::size_t /*size*/, int /*is_constant*/,
                              int /*is_global*/) {
  call_without_context([&](Device& /*gpu*/) { fatbin_of(handle).managed[name] = pointer; });
}

/// The host calls it before it first touches a __managed__ variable.
char __cudaInitModule(void** handle) {
  const auto load = [&](Device& gpu) { gpu.modules.load(fatbin_of(handle)); };
  return call_without_context(load) == cudaSuccess ? 1 : 0;
}

}  // extern "C"
}  // namespace ulpgate::sim
