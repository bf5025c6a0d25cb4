// Finds a host that touches pinned or managed memory before it has waited for the work that uses
// it. Such pages are protected, and the host's access to one is caught as SIGSEGV.
//
// A page is protected only if one operation uses all of its allocation's bytes there. So a correct
// program never faults, and its system calls never meet a protected page.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/sim/races/operation.h"

namespace ulpgate::sim {

/// The pages that the host must leave alone until it has waited for one operation.
struct Claim {
  struct Pages {
    ptx::Address start;
    ptx::Address end;
    bool is_written;  ///< or else only read, so that the host may read them too
    ptx::Region allocation;
  };

  std::string operation;
  std::vector<Pages> pages;
};

using Claims = std::vector<std::shared_ptr<const Claim>>;

/// Null if there are no such pages.
std::shared_ptr<const Claim> claim_of(const Operation& operation, const ptx::GlobalMemory& memory);

/// Protects the pages of these claims, and of no others. At the host's first access to one, all
/// protection is lifted, `report` is called with the finding, and the program goes on.
void guard_against_host(Claims claims, void (*report)(const std::string& finding));

/// The finding since the last call, if there was one.
std::optional<std::string> take_host_race();

}  // namespace ulpgate::sim
