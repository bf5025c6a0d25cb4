// Every function of the driver API, as a weak symbol that refuses by name. See api/missing.cpp.
#include "harness/sim/driver/call.h"

namespace ulpgate::sim {
namespace {

CUresult refuse(const std::string& function) {
  return driver_call_without_context([&](Device& /*gpu*/) {
    const char* hint = function == "cuGetExportTable"
                           ? ", which a static CUDA runtime and NVIDIA's binary libraries need. "
                             "Link with -cudart=shared."
                           : "";
    throw ptx::unsupported("the simulator lacks " + function + " of the driver API" + hint);
  });
}

}  // namespace

#define ULPGATE_FUNCTION(name)                        \
  [[gnu::weak]] CUresult lacking_##name() asm(#name); \
  CUresult lacking_##name() {                         \
    return refuse(#name);                             \
  }
#include "driver_names.inc"
#undef ULPGATE_FUNCTION

}  // namespace ulpgate::sim
