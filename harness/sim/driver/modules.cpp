// The driver's functions that load code. A library is a module, and its kernels are functions.
#include <algorithm>
#include <fstream>
#include <sstream>

#include "harness/sim/driver/call.h"

namespace ulpgate::sim {
namespace {

template <class Handle>
CUresult load_image(Handle* handle, const void* image) {
  return driver_call([&](Device& gpu) {
    require(handle != nullptr);
    *handle = reinterpret_cast<Handle>(&gpu.modules.add_image(image));
  });
}

template <class Handle>
CUresult load_file(Handle* handle, const char* path) {
  if (path == nullptr) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const std::ifstream file(path, std::ios::binary);
  std::ostringstream image;
  image << file.rdbuf();
  return file ? load_image(handle, image.str().c_str()) : CUDA_ERROR_FILE_NOT_FOUND;
}

template <class Handle>
CUresult find_function(Handle* function, const void* module, const char* name) {
  return driver_call([&](Device& gpu) {
    require(name != nullptr);
    const void* found = gpu.modules.function_in(gpu.modules.image_at(module), name);
    given(function) = static_cast<Handle>(const_cast<void*>(found));
  });
}

CUresult find_global(CUdeviceptr* address, std::size_t* bytes, const void* module,
                     const char* name) {
  return driver_call([&](Device& gpu) {
    require(name != nullptr);
    const ptx::Globals& globals = gpu.modules.load(gpu.modules.image_at(module)).globals();
    require(globals.contains(name), cudaErrorSymbolNotFound);
    set_if_wanted(address, globals.at(name).start);
    set_if_wanted(bytes, globals.at(name).size);
  });
}

CUresult unload(const void* module) {
  return driver_call([&](Device& gpu) {
    gpu.modules.remove(gpu.modules.image_at(module));
    gpu.wait_for_all();
  });
}

/// The options steer a compiler that is not run here, so its logs are empty.
void answer_options(unsigned count, const CUjit_option* options, void** values) {
  const auto place_of = [&](CUjit_option option) {
    return static_cast<unsigned>(std::find(options, options + count, option) - options);
  };
  for (const auto& [log, size] :
       {std::pair(CU_JIT_INFO_LOG_BUFFER, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES),
        std::pair(CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)}) {
    if (place_of(log) < count && place_of(size) < count && values[place_of(size)] != nullptr) {
      set_if_wanted(static_cast<char*>(values[place_of(log)]), '\0');
      values[place_of(size)] = nullptr;
    }
  }
}

}  // namespace

// NOLINTBEGIN(readability-non-const-parameter): cuda.h declares them.
extern "C" {

CUresult cuModuleLoad(CUmodule* module, const char* path) {
  return load_file(module, path);
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return load_image(module, image);
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned count,
                            CUjit_option* options, void** values) {
  if (count > 0 && (options == nullptr || values == nullptr)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  answer_options(count, options, values);
  return load_image(module, image);
}

CUresult cuModuleLoadFatBinary(CUmodule* module, const void* image) {
  return load_image(module, image);
}

CUresult cuModuleUnload(CUmodule module) {
  return unload(module);
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return find_function(function, module, name);
}

CUresult cuModuleGetGlobal(CUdeviceptr* address, std::size_t* bytes, CUmodule module,
                           const char* name) {
  return find_global(address, bytes, module, name);
}

CUresult cuModuleGetLoadingMode(CUmoduleLoadingMode* mode) {
  return driver_call_without_context(
      [&](Device& /*gpu*/) { given(mode) = CU_MODULE_LAZY_LOADING; });
}

CUresult cuLibraryLoadData(CUlibrary* library, const void* image, CUjit_option* /*options*/,
                           void** /*values*/, unsigned /*count*/, CUlibraryOption* /*advice*/,
                           void** /*advice_values*/, unsigned /*advice_count*/) {
  return load_image(library, image);
}

CUresult cuLibraryLoadFromFile(CUlibrary* library, const char* path, CUjit_option* /*options*/,
                               void** /*values*/, unsigned /*count*/, CUlibraryOption* /*advice*/,
                               void** /*advice_values*/, unsigned /*advice_count*/) {
  return load_file(library, path);
}

CUresult cuLibraryUnload(CUlibrary library) {
  return unload(library);
}

CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary library, const char* name) {
  return find_function(kernel, library, name);
}

CUresult cuLibraryGetGlobal(CUdeviceptr* address, std::size_t* bytes, CUlibrary library,
                            const char* name) {
  return find_global(address, bytes, library, name);
}

CUresult cuLibraryGetModule(CUmodule* module, CUlibrary library) {
  return driver_call([&](Device& gpu) {
    given(module) = reinterpret_cast<CUmodule>(&gpu.modules.image_at(library));
  });
}

CUresult cuKernelGetFunction(CUfunction* function, CUkernel kernel) {
  return through(cudaGetFuncBySymbol, function, kernel);
}

}  // extern "C"
// NOLINTEND(readability-non-const-parameter)
}  // namespace ulpgate::sim
