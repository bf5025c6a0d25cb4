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

  [[nodiscard]] bool is_built_in() const { return given_as == info.name; }
  [[nodiscard]] bool is_source() const { return given_as.ends_with(".cu"); }
};

/// Each of `wanted` is a .cu file, which is compiled into `scratch`, a shared library, or the name
/// of a built-in kernel. With none, it gives all the built-in kernels but the faulty ones.
std::vector<Kernel> find_kernels(const std::vector<std::string>& wanted, const Command& nvcc_flags,
                                 std::deque<Device>& devices, const Path& scratch);

/// Those that are broken on purpose, and their controls.
std::vector<Kernel> faulty_kernels(std::deque<Device>& devices);

/// Of all the library's PTX for that arch, wherever its source lay. Empty if it holds none.
std::string hash_of_ptx(const Path& library, const std::string& arch);

/// Tells two builds of a kernel apart only if its code differs.
std::string hash_of_code(const Kernel& kernel, const std::string& arch);

/// What the code that runs on `arch` was built for, such as "sm_90a".
std::string build_target(const Kernel& kernel, const std::string& arch);

}  // namespace ulpgate
