// The functions, of the driver and of the runtime, that find a driver function by its name.
#include <dlfcn.h>

#include <array>
#include <set>

#include "harness/sim/driver/call.h"

namespace ulpgate::sim {
namespace {

/// One form of a function, and the version of CUDA that brought it.
struct Form {
  std::string_view name;
  int version;
};

constexpr auto forms = std::to_array<Form>({
#define ULPGATE_FORM(name, version) {#name, version},
#include "driver_forms.inc"
#undef ULPGATE_FORM
});

struct EntryPoint {
  void* address = nullptr;
  CUdriverProcAddressQueryResult result = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
};

/// Of this library, whatever else the process has loaded.
void* own_symbol(const std::string& name) {
  static void* const library = [] {
    Dl_info self{};
    ::dladdr(&forms, &self);
    return ::dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  }();
  return ::dlsym(library, name.c_str());
}

/// The second form of cuName is the symbol cuName_v2, and so on.
EntryPoint find_entry_point(const std::string& name, int version, bool is_per_thread) {
  std::set<int> versions;
  for (const Form& form : forms) {
    if (form.name == name) {
      versions.insert(form.version);
    }
  }
  const auto known = std::distance(versions.begin(), versions.upper_bound(version));
  if (known == 0) {
    return versions.empty() ? EntryPoint()
                            : EntryPoint{nullptr, CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT};
  }
  const std::string symbol = known == 1 ? name : name + "_v" + std::to_string(known);
  for (const std::string_view suffix : {"_ptds", "_ptsz", ""}) {
    void* address =
        is_per_thread || suffix.empty() ? own_symbol(symbol + std::string(suffix)) : nullptr;
    if (address != nullptr) {
      return {address, CU_GET_PROC_ADDRESS_SUCCESS};
    }
  }
  return {};
}

/// The runtime and the driver give their flags and results the same numbers.
template <class Result>
cudaError_t get_entry_point(const char* name, void** address, unsigned version, std::uint64_t flags,
                            Result* result) {
  const bool is_valid = name != nullptr && address != nullptr && version <= CUDA_VERSION &&
                        flags <= cudaEnablePerThreadDefaultStream;
  // Outside the device's lock: a library that is being loaded holds the loader's, and calls CUDA.
  if (is_valid) {
    const bool is_per_thread = flags == cudaEnableDefault
                                   ? is_null_stream_per_thread()
                                   : flags == cudaEnablePerThreadDefaultStream;
    const EntryPoint found = find_entry_point(name, static_cast<int>(version), is_per_thread);
    *address = found.address;
    set_if_wanted(result, static_cast<Result>(found.result));
  }
  return call_without_context([&](Device& /*gpu*/) { require(is_valid); });
}

}  // namespace

extern "C" {

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** address, unsigned version,
                                             unsigned long long flags,
                                             cudaDriverEntryPointQueryResult* result) {
  return get_entry_point(name, address, version, flags, result);
}

cudaError_t cudaGetDriverEntryPoint(const char* name, void** address, unsigned long long flags,
                                    cudaDriverEntryPointQueryResult* result) {
  return get_entry_point(name, address, CUDA_VERSION, flags, result);
}

CUresult cuGetProcAddress(const char* name, void** address, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult* result) {
  return as_driver([&] {
    return get_entry_point(name, address, static_cast<unsigned>(version), flags, result);
  });
}

/// The form of CUDA 11, whose name the header now gives to the one above.
CUresult first_get_proc_address(const char* name, void** address, int version,
                                cuuint64_t flags) asm("cuGetProcAddress");
CUresult first_get_proc_address(const char* name, void** address, int version, cuuint64_t flags) {
  const CUresult status = cuGetProcAddress(name, address, version, flags, nullptr);
  return status == CUDA_SUCCESS && *address == nullptr ? CUDA_ERROR_NOT_FOUND : status;
}

}  // extern "C"
}  // namespace ulpgate::sim
