#include "harness/device/worker/kernel_library.h"

#include <fmt/format.h>

#include <cstring>

#include "harness/base/strings.h"

namespace ulpgate {
namespace {

static_assert(ULPGATE_FP64 == static_cast<int>(Format::fp64) &&
                  ULPGATE_BF16 == static_cast<int>(Format::bf16) &&
                  ULPGATE_INT8 == static_cast<int>(Format::int8),
              "the interface numbers its dtypes as Format does");

/// A struct from a library that may know fewer of its fields than we do, or more.
template <class Struct>
Struct read_sized(const Struct* theirs) {
  if (theirs == nullptr) {
    throw Error("it declares a null pointer where a struct must be");
  }
  Struct ours{};
  std::memcpy(&ours, theirs, std::min<std::size_t>(theirs->struct_size, sizeof ours));
  return ours;
}

std::string text_of(const char* text, std::string_view what) {
  if (text == nullptr || *text == '\0') {
    throw Error(fmt::format("it declares a kernel with no {}", what));
  }
  return text;
}

LoadedKernel read_kernel(const UlpgateKernel* declared, const std::string& path) {
  const UlpgateKernel entry = read_sized(declared);
  KernelInfo info{text_of(entry.name, "name"), text_of(entry.op, "op"), path, {}, {}, {}};
  if (entry.launch == nullptr) {
    throw Error(fmt::format("its kernel {} has no launch function", info.name));
  }
  for (const Format format : all_formats) {
    if ((entry.dtypes >> static_cast<unsigned>(format) & 1U) != 0) {
      info.dtypes.push_back(format);
    }
  }
  for (std::int64_t i = 0; i < entry.feature_count; ++i) {
    info.features.push_back(text_of(entry.features[i], "name for a feature"));
  }
  for (std::int64_t i = 0; i < entry.limit_count; ++i) {
    const UlpgateLimit limit = read_sized(entry.limits[i]);
    info.limits.push_back({text_of(limit.dimension, "dimension for a limit"),
                           std::max<Index>(limit.least, 1), limit.most,
                           std::max<Index>(limit.multiple_of, 1)});
  }
  return {info, entry};
}

/// For a library that calls another of NVIDIA's, and is not linked to it.
std::string remedy_for(const std::string& reason, const Runtime& runtime) {
  for (const char* name : {"cublasLt", "cublas", "cudnn", "curand", "cusparse", "cusolver", "cufft",
                           "nvrtc", "nccl"}) {
    if (contains(reason, fmt::format("undefined symbol: {}", name))) {
      return fmt::format(". Link it with -l{0}: for a .cu file, --nvcc-flag=-l{0}.{1}", name,
                         runtime.simulated() ? " That library runs only on a GPU. For the "
                                               "simulator, leave out the code that calls it."
                                             : "");
    }
  }
  return contains(reason, "undefined symbol") ? ". Link what defines it: for a .cu file, with "
                                                "--nvcc-flag=-lNAME or --nvcc-flag=other.cu."
                                              : "";
}

SharedLibrary open_library(const Runtime& runtime, const std::string& path) {
  try {
    return {path, RTLD_LOCAL};
  } catch (const Error& error) {
    std::string reason = error.what();
    reason.erase(0, reason.starts_with(path + ": ") ? path.size() + 2 : 0);
    if (runtime.simulated() && reason.find("version " ULPGATE_CUDART_NAME) != std::string::npos) {
      throw Error("it calls a CUDA function that the simulator lacks (" + reason + ")");
    }
    throw Error("cannot be loaded: " + reason + remedy_for(reason, runtime));
  }
}

}  // namespace

std::vector<LoadedKernel> load_kernels(const Runtime& runtime, const std::string& path) {
  const SharedLibrary library = open_library(runtime, path);
  auto* entry_point = library.find<decltype(ulpgate_library)>("ulpgate_library");
  if (entry_point == nullptr) {
    throw Error(
        "it does not export ulpgate_library(). Include <ulpgate/kernel.h>, and register each "
        "kernel with ULPGATE_KERNEL.");
  }
  const UlpgateLibrary declared = read_sized(entry_point());
  if (declared.abi_version != ULPGATE_ABI_VERSION) {
    throw Error(
        fmt::format("it was built for kernel ABI version {}, and this ulpgate has version "
                    "{}. Build it again with this ulpgate's kernel.h.",
                    declared.abi_version, ULPGATE_ABI_VERSION));
  }
  if (runtime.simulated() && !runtime.serves(library)) {
    throw Error("it does not use " ULPGATE_CUDART_NAME
                ", so the simulator cannot replace its runtime. Build it with -cudart=shared, "
                "and the same major version of CUDA as ulpgate.");
  }
  if (declared.kernel_count <= 0) {
    throw Error("it registers no kernel. Use ULPGATE_KERNEL for each.");
  }
  std::vector<LoadedKernel> kernels;
  for (const UlpgateKernel* kernel :
       std::span(declared.kernels, static_cast<std::size_t>(declared.kernel_count))) {
    kernels.push_back(read_kernel(kernel, path));
    kernels.back().info.toolchain = declared.toolchain == nullptr ? "" : declared.toolchain;
  }
  return kernels;
}

}  // namespace ulpgate
