// The names of the driver's functions, for a linker. At run time another libcuda.so.1 is loaded.
#define ULPGATE_FUNCTION(name)             \
  extern "C" int name() {                  \
    constexpr int stub_library_error = 34; \
    return stub_library_error;             \
  }
#define ULPGATE_PER_THREAD(alias, plain) ULPGATE_FUNCTION(alias)
#include "driver_names.inc"
#include "driver_per_thread_names.inc"
