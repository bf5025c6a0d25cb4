#include "harness/sim/races/host_guard.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <mutex>
#include <set>
#include <span>
#include <tuple>
#include <utility>

namespace ulpgate::sim {
namespace {

using ptx::Address;

/// Its lock is never held while the program's memory is touched, so the signal's handler may take
/// it.
struct Guard {
  std::mutex mutex;
  Claims claims;
  std::uint64_t changes = 0;  ///< to the claims
  void (*report)(const std::string&) = nullptr;
  std::optional<std::string> finding;
  bool has_handler = false;
  struct sigaction earlier_handler{};
};

Guard& guard() {
  // Never destroyed: a program may fault while it exits.
  static auto* const only = new Guard();
  return *only;
}

/// Calls `visit` with the stretches of host addresses that the set holds without a gap. It may
/// leave out short ones, unless they start a line.
template <class Visit>
void for_each_stretch(const ptx::ByteSet& bytes, Visit visit) {
  Address start = 0;
  Address end = 0;
  const auto extend = [&](Address from, Address to) {
    if (from != end) {
      visit(start, end);
      start = from;
    }
    end = to;
  };
  for (const ptx::ByteSet::Run& run : bytes.runs()) {
    if (ptx::GlobalMemory::is_device_address(run.start)) {
      break;
    }
    if (run.marks == ~std::uint64_t{0}) {
      extend(run.start, run.end);
    } else {
      // Only the bytes at the two ends of the run can join a stretch that fills a page.
      extend(run.start, run.start + static_cast<Address>(std::countr_one(run.marks)));
      extend(run.end - static_cast<Address>(std::countl_one(run.marks)), run.end);
    }
  }
  visit(start, end);
}

void claim_pages(const ptx::ByteSet& bytes, bool is_written, const ptx::GlobalMemory& memory,
                 Claim& claim) {
  static const auto page_bytes = static_cast<Address>(::sysconf(_SC_PAGESIZE));
  for_each_stretch(bytes, [&](Address start, Address end) {
    const ptx::Region allocation = start < end ? memory.allocation_of(start) : ptx::Region();
    const Address last = allocation.start + allocation.size;
    end = std::min(end, last);
    // The rest of the last page is nobody's, unless the program has only lent the memory.
    end += end == last && memory.has_own_pages(start) ? page_bytes - 1 : 0;
    end -= end % page_bytes;
    start += (page_bytes - start % page_bytes) % page_bytes;
    if (start < end) {
      claim.pages.push_back({start, end, is_written, allocation});
    }
  });
}

/// A failure only leaves a race unseen.
void set_protection(const Claims& claims, bool is_lifted) {
  // Those that are written come last, and so win where pages are also read.
  std::set<std::tuple<bool, Address, Address>> all;
  for (const std::shared_ptr<const Claim>& claim : claims) {
    for (const Claim::Pages& pages : claim->pages) {
      all.emplace(pages.is_written, pages.start, pages.end);
    }
  }
  for (const auto& [is_written, start, end] : all) {
    const int guarded = is_written ? PROT_NONE : PROT_READ;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    ::mprotect(reinterpret_cast<void*>(start), end - start,
               is_lifted ? PROT_READ | PROT_WRITE : guarded);
  }
}

/// The program's innermost frame, as addr2line takes it: "program+0x12f4".
std::string interrupted_place() {
  std::array<void*, 24> frames{};
  const auto count = static_cast<std::size_t>(::backtrace(frames.data(), frames.size()));
  Dl_info own{};
  ::dladdr(reinterpret_cast<void*>(&interrupted_place), &own);
  for (void* frame : std::span(frames).first(count)) {
    Dl_info found{};
    if (::dladdr(frame, &found) == 0 || found.dli_fbase == own.dli_fbase) {
      continue;
    }
    std::string_view file = found.dli_fname;
    file.remove_prefix(file.rfind('/') + 1);
    if (!file.starts_with("libc.so") && !file.starts_with("linux-vdso")) {
      return fmt::format(" at {}+{:#x}", file,
                         static_cast<char*>(frame) - static_cast<char*>(found.dli_fbase));
    }
  }
  return "";
}

std::optional<std::string> race_at(Address address, const Claims& claims) {
  const Claim* culprit = nullptr;
  const Claim::Pages* hit = nullptr;
  for (const std::shared_ptr<const Claim>& claim : claims) {
    for (const Claim::Pages& pages : claim->pages) {
      if (address >= pages.start && address < pages.end &&
          (hit == nullptr || pages.is_written || !hit->is_written)) {
        culprit = claim.get();
        hit = &pages;
      }
    }
  }
  if (hit == nullptr) {
    return std::nullopt;
  }
  return fmt::format(
      "a race with the host, at {}: no wait lies between the {} by {} and the host's {}",
      place_of(hit->allocation, address), hit->is_written ? "write" : "read", culprit->operation,
      hit->is_written ? "access" : "write");
}

void pass_on(const struct sigaction& handler, int signal, siginfo_t* cause, void* context) {
  if ((handler.sa_flags & SA_SIGINFO) != 0) {
    handler.sa_sigaction(signal, cause, context);
  } else if (handler.sa_handler != SIG_DFL && handler.sa_handler != SIG_IGN) {
    handler.sa_handler(signal);
  } else {
    ::sigaction(signal, &handler, nullptr);
    ::raise(signal);
  }
}

/// It may allocate: the fault is in the program's own access, and never inside malloc.
void on_segmentation_fault(int signal, siginfo_t* cause, void* context) {
  Guard& g = guard();
  if (cause->si_code == SEGV_ACCERR) {
    std::unique_lock lock(g.mutex);
    if (std::optional<std::string> race =
            race_at(reinterpret_cast<Address>(cause->si_addr), g.claims)) {
      set_protection(std::exchange(g.claims, {}), /*is_lifted=*/true);
      ++g.changes;
      lock.unlock();
      *race += interrupted_place();
      g.report(*race);
      lock.lock();
      g.finding = std::move(race);
      return;
    }
    // Another thread may have lifted the protection since the fault, so the access is tried again.
    thread_local std::uint64_t changes_at_last_try = 0;
    if (std::exchange(changes_at_last_try, g.changes) != g.changes) {
      return;
    }
  }
  pass_on(g.earlier_handler, signal, cause, context);
}

/// False once the program has put a handler of its own in its place.
bool install_handler(Guard& g) {
  struct sigaction action{};
  if (std::exchange(g.has_handler, true)) {
    return ::sigaction(SIGSEGV, nullptr, &action) == 0 &&
           action.sa_sigaction == on_segmentation_fault;
  }
  action.sa_sigaction = on_segmentation_fault;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  return ::sigaction(SIGSEGV, &action, &g.earlier_handler) == 0;
}

}  // namespace

std::shared_ptr<const Claim> claim_of(const Operation& operation, const ptx::GlobalMemory& memory) {
  const ptx::Footprint& used = operation.footprint;
  if (!reaches_host(used.read) && !reaches_host(used.written) && !reaches_host(used.updated)) {
    return nullptr;
  }
  Claim claim{operation.description(), {}};
  claim_pages(used.written.with(used.updated), /*is_written=*/true, memory, claim);
  claim_pages(used.read, /*is_written=*/false, memory, claim);
  return claim.pages.empty() ? nullptr : std::make_shared<const Claim>(std::move(claim));
}

void guard_against_host(Claims claims, void (*report)(const std::string& finding)) {
  Guard& g = guard();
  const std::scoped_lock lock(g.mutex);
  if (claims == g.claims) {
    return;
  }
  set_protection(g.claims, /*is_lifted=*/true);
  g.claims = !claims.empty() && !g.finding && install_handler(g) ? std::move(claims) : Claims();
  g.report = report;
  ++g.changes;
  set_protection(g.claims, /*is_lifted=*/false);
}

std::optional<std::string> take_host_race() {
  Guard& g = guard();
  const std::scoped_lock lock(g.mutex);
  return std::exchange(g.finding, std::nullopt);
}

}  // namespace ulpgate::sim
