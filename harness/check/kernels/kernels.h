// Finding the kernels to check.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "harness/device/device.h"

namespace ulpgate {

struct Kernel {
  KernelInfo info;
  std::string given_as;       ///< the value of --kernel that finds it again
  std::string source_hash{};  ///< of a .cu file
  Command nvcc_flags{};       ///< that the user gave for it

  [[nodiscard]] bool is_built_in() const { return given_as == info.name; }
  [[nodiscard]] bool is_source() const { return given_as.ends_with(".cu"); }
};

/// Each of `wanted` is a .cu file, a shared library, or the name of a built-in kernel. A .cu file
/// gets line numbers for the simulator's findings if it is built `with_lines`.
std::vector<Kernel> find_kernels(const std::vector<std::string>& wanted, const Command& nvcc_flags,
                                 bool with_lines, std::deque<Device>& devices, const Path& scratch);

/// Of these ops, or of all if there are none. The faulty ones are broken on purpose, and come with
/// their controls. Where they were not built beforehand, they are compiled for the devices alone.
std::vector<Kernel> built_in_kernels(const std::vector<const Op*>& ops, bool are_faulty,
                                     std::deque<Device>& devices, const Path& scratch);

/// Of all the library's PTX for that arch, wherever its source lay. Empty if it holds none.
std::string hash_of_ptx(const Path& library, const std::string& arch);

/// Tells two builds of a kernel apart only if its code differs.
std::string hash_of_code(const Kernel& kernel, const std::string& arch);

/// What the code that runs on `arch` was built for, such as "sm_90a".
std::string build_target(const Kernel& kernel, const std::string& arch);

}  // namespace ulpgate
