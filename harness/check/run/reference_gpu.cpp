#include "harness/check/run/reference_gpu.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>

#include "harness/base/error.h"
#include "harness/device/device.h"
#include "reference/backend/cuda.h"

namespace ulpgate {
namespace {

/// It stays loaded. Null if it cannot be.
void* load_library(const std::string& path) {
  return ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
}

}  // namespace

std::unique_ptr<Backend> open_cuda_backend(bool is_simulated, const GpuChoice& choice,
                                           const std::string& blas) {
  // The backend takes the first runtime of its soname that the process has loaded.
  const std::vector<std::string> runtimes =
      runtime_for({.simulated = is_simulated, .arch = ""}).candidates;
  const bool has_runtime = ::dlopen(ULPGATE_CUDART_NAME, RTLD_NOW | RTLD_NOLOAD) != nullptr ||
                           std::ranges::any_of(runtimes, load_library);
  void* library =
      has_runtime ? load_library(installation_root() / "lib/ulpgate/cuda_backend.so") : nullptr;
  if (library == nullptr) {
    throw BackendError(::dlerror());
  }
  if ((::dlsym(library, "ulpgate_sim_finding") != nullptr) != is_simulated) {
    throw BackendError("this process has another CUDA runtime already");
  }
  const CudaOptions options{choice.ordinal.value_or(0), choice.stream,
                            blas.empty() ? nullptr : load_library(blas), choice.shares_thread};
  auto* make = reinterpret_cast<decltype(ulpgate_make_cuda_backend)*>(
      ::dlsym(library, "ulpgate_make_cuda_backend"));
  return std::unique_ptr<Backend>(make(&options));
}

std::unique_ptr<ReferenceDevice> choose_reference_device(const GpuChoice& choice) {
  const std::string wanted = environment(reference_device_variable).value_or("auto");
  if (wanted == "cpu" || (wanted == "auto" && !choice.ordinal)) {
    return nullptr;
  }
  if (wanted != "auto" && wanted != "cuda" && wanted != "sim") {
    throw Error(fmt::format("{} is '{}', and must be auto, cpu, cuda or sim",
                            reference_device_variable, wanted));
  }
  const bool is_simulated = wanted == "sim";
  const auto open = [=] {
    if (is_simulated) {
      return open_cuda_backend(is_simulated, {}, "");
    }
    // A framework may have brought the cuBLAS of another CUDA, which takes the same addresses.
    const std::string own = "libcublas.so" + Path(ULPGATE_CUDART_NAME).extension().string();
    const std::string loaded = "libcublas.so.12";
    const bool takes_loaded = ::dlopen(loaded.c_str(), RTLD_NOW | RTLD_NOLOAD) != nullptr;
    const Path from_pip = cuda_from_pip() / "lib" / own;
    const std::string fresh = std::filesystem::exists(from_pip) ? from_pip.string() : own;
    return open_cuda_backend(is_simulated, choice, takes_loaded ? loaded : fresh);
  };
  return std::make_unique<ReferenceDevice>(
      is_simulated ? "sim" : fmt::format("cuda:{}", choice.ordinal.value_or(0)), open,
      wanted != "auto");
}

}  // namespace ulpgate
