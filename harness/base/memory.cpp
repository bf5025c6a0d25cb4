#include "harness/base/memory.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>

namespace ulpgate {

double control_group_limit(const Path& membership, const Path& mounted_at) {
  double tightest = std::numeric_limits<double>::infinity();
  std::ifstream lines(membership);
  for (std::string line; std::getline(lines, line);) {
    // "0::/path" in version 2, and "7:memory:/path" in version 1.
    const bool is_unified = line.starts_with("0::");
    if (!is_unified && line.find(":memory:") == std::string::npos) {
      continue;
    }
    Path folder = is_unified ? mounted_at : mounted_at / "memory";
    const Path group = line.substr(line.find(':', line.find(':') + 1) + 1);
    for (const Path& part : group) {
      folder /= part.relative_path();
      double limit = 0;
      if (std::ifstream(folder / (is_unified ? "memory.max" : "memory.limit_in_bytes")) >> limit) {
        tightest = std::min(tightest, limit);
      }
    }
  }
  return tightest;
}

double usable_memory() {
  static const double shared = std::min(
      static_cast<double>(::sysconf(_SC_PHYS_PAGES)) * static_cast<double>(::sysconf(_SC_PAGESIZE)),
      control_group_limit("/proc/self/cgroup", "/sys/fs/cgroup"));
  rlimit own{RLIM_INFINITY, RLIM_INFINITY};
  ::getrlimit(RLIMIT_AS, &own);
  return std::min(shared, static_cast<double>(own.rlim_cur));
}

}  // namespace ulpgate
