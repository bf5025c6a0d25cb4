// The archs that the simulator can stand in for.
#pragma once

#include <array>
#include <string>
#include <string_view>

namespace ulpgate::ptx {

struct Arch {
  int number;            ///< 80 for sm_80
  int max_shared_bytes;  ///< for one block, once a kernel has opted in
  int multiprocessors;   ///< of a typical GPU, for launchers that size their grids by it
  int resident_threads;  ///< on one multiprocessor
  int resident_blocks;

  [[nodiscard]] std::string name() const { return "sm_" + std::to_string(number); }
};

inline constexpr std::array<Arch, 5> all_archs = {{
    {80, 163 * 1024, 108, 2048, 32},
    {86, 99 * 1024, 84, 1536, 16},
    {89, 99 * 1024, 142, 1536, 24},
    {90, 227 * 1024, 132, 2048, 32},
    {100, 227 * 1024, 148, 2048, 32},
}};

/// What a block gets without opting in.
inline constexpr int default_shared_bytes = 48 * 1024;
/// What the driver sets aside for each block, beyond that.
inline constexpr int reserved_shared_bytes = 1024;
inline constexpr unsigned max_local_bytes = 512 * 1024;
inline constexpr unsigned max_block_threads = 1024;
/// In blocks. A kernel must opt in to more than 8, which the runtime checks.
inline constexpr unsigned largest_cluster = 16;
inline constexpr std::array<unsigned, 3> largest_block = {1024, 1024, 64};
inline constexpr std::array<unsigned, 3> largest_grid = {0x7fffffff, 65535, 65535};

inline const Arch* find_arch(std::string_view name) {
  for (const Arch& arch : all_archs) {
    if (arch.name() == name) {
      return &arch;
    }
  }
  return nullptr;
}

}  // namespace ulpgate::ptx
