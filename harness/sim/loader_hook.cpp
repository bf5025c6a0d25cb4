// An LD_AUDIT library, which sees each library that a program under `ulpgate simulate` asks for.
// It hands out the stand-in runtime and driver whatever the program's RPATH says, and stops the
// program at what needs a GPU. Unlike LD_PRELOAD, it puts nothing into the shells and test runners
// on the way.
#include <link.h>
#include <sys/mman.h>

#include <climits>
#include <cstdlib>
#include <cstring>

#include "harness/sim/journal.h"

namespace {

using ulpgate::sim::JournalEntry;

struct VendorLibrary {
  std::string_view prefix;
  const char* name;
};

constexpr auto vendor_libraries = std::to_array<VendorLibrary>({
    {"libcublas", "cuBLAS"},
    {"libcudnn", "cuDNN"},
    {"libcudss", "cuDSS"},
    {"libcufft", "cuFFT"},
    {"libcurand", "cuRAND's host library"},
    {"libcusolver", "cuSOLVER"},
    {"libcusparse", "cuSPARSE"},
    {"libcutensor", "cuTENSOR"},
    {"libnccl", "NCCL"},
    {"libnpp", "NPP"},
    {"libnvinfer", "TensorRT"},
    {"libnvjpeg", "nvJPEG"},
    {"libnvshmem", "NVSHMEM"},
});

/// These look for a driver in case there is a GPU, and do without one. Given one, they would go on
/// to IPC and other things that the simulator lacks.
constexpr auto probing_libraries = std::to_array<std::string_view>({
    "libc10",
    "libfabric",
    "libhwloc",
    "libmca_",
    "libmpi",
    "libopen-pal",
    "libpsm",
    "libtorch",
    "libucc",
    "libucm",
    "libucp",
    "libucs",
    "libuct",
    "mca_",
});

/// Until the loader has found them all, the libraries that are asked for are those of the link.
bool has_started = false;
/// Copied as the process starts, since the program may change its environment.
const char* journal = nullptr;
const char* runtime = nullptr;
const char* driver = nullptr;

const char* copy_of_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? nullptr : ::strdup(value);
}

std::string_view file_name(std::string_view path) {
  path.remove_prefix(path.rfind('/') + 1);
  return path;
}

/// The loader gives the program itself no name.
const char* path_of(const link_map& object) {
  static std::array<char, PATH_MAX> program{};
  const bool is_program =
      *object.l_name == '\0' && ::readlink("/proc/self/exe", program.data(), PATH_MAX - 1) > 0;
  return is_program ? program.data() : object.l_name;
}

/// A runtime that was linked into a file brings the strings of its errors along. Their names
/// would not do, since debugging information has those too.
bool holds_a_runtime(const char* path) {
  const int file = ::open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) {
    return false;
  }
  const auto size = static_cast<std::size_t>(::lseek(file, 0, SEEK_END));
  void* bytes = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  ::close(file);
  if (bytes == MAP_FAILED) {
    return false;
  }
  constexpr std::string_view mark = "driver version is insufficient for CUDA runtime";
  const bool holds = ::memmem(bytes, size, mark.data(), mark.size()) != nullptr;
  ::munmap(bytes, size);
  return holds;
}

template <class... Texts>
[[noreturn]] void refuse(const char* format, Texts... texts) {
  decltype(JournalEntry::text) message{};
  std::snprintf(message.data(), message.size(), format, texts...);
  ulpgate::sim::append_to_journal(journal, JournalEntry::Kind::lack, message.data());
  ::_exit(2);
}

/// The stand-in, or null for none. Never NVIDIA's, so that nothing runs on a real GPU and passes
/// for simulated.
const char* driver_for(const char* user) {
  const auto is_user = [&](std::string_view prefix) { return file_name(user).starts_with(prefix); };
  if (has_started && std::ranges::any_of(probing_libraries, is_user)) {
    ulpgate::sim::append_to_journal(journal, JournalEntry::Kind::driver_probe, user);
    return nullptr;
  }
  if (holds_a_runtime(user)) {
    refuse(
        "%s holds a static CUDA runtime, which the simulator cannot replace. Link it with "
        "-cudart=shared (in CMake, -DCMAKE_CUDA_RUNTIME_LIBRARY=Shared).",
        user);
  }
  return driver;
}

}  // namespace

extern "C" {

unsigned la_version(unsigned /*newest*/) {
  journal = copy_of_variable(ulpgate::sim::journal_variable);
  runtime = copy_of_variable(ulpgate::sim::runtime_variable);
  driver = copy_of_variable(ulpgate::sim::driver_variable);
  return 1;
}

// NOLINTBEGIN(readability-non-const-parameter): <link.h> declares them.
void la_activity(uintptr_t* /*cookie*/, unsigned activity) {
  has_started = has_started || activity == LA_ACT_CONSISTENT;
}

char* la_objsearch(const char* name, uintptr_t* cookie, unsigned stage) {
  if (stage != LA_SER_ORIG || runtime == nullptr) {
    return const_cast<char*>(name);
  }
  const std::string_view wanted = file_name(name);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a cookie starts as its object's link map.
  const link_map& user = *reinterpret_cast<const link_map*>(*cookie);
  constexpr std::string_view soname = ULPGATE_CUDART_NAME;
  if (wanted == "libcudart.so" || wanted.starts_with(soname)) {
    return const_cast<char*>(runtime);
  }
  if (wanted.starts_with("libcudart")) {
    refuse("%s needs %s, and this ulpgate stands in for " ULPGATE_CUDART_NAME
           ". Build both with the same major version of CUDA.",
           path_of(user), name);
  }
  for (const VendorLibrary& library : vendor_libraries) {
    if (wanted.starts_with(library.prefix)) {
      refuse("%s needs %s (%s), which the simulator cannot run. Build the test without it.",
             path_of(user), library.name, name);
    }
  }
  if (wanted.starts_with("libcuda.so")) {
    return const_cast<char*>(driver_for(path_of(user)));
  }
  return const_cast<char*>(name);
}
// NOLINTEND(readability-non-const-parameter)

}  // extern "C"
