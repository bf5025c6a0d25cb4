// Finds a missing wait between streams. Work is done as it is queued, but a GPU might still be at
// it until the host has waited. Two such operations race if they use the same bytes, one changes
// them, and neither is ordered after the other.
#pragma once

#include <deque>
#include <optional>

#include "harness/sim/races/host_guard.h"
#include "harness/sim/races/operation.h"

namespace ulpgate::sim {

class PendingWork {
 public:
  explicit PendingWork(const ptx::GlobalMemory& memory) : memory_(memory) {}

  /// Takes an operation that has been done, and advances its clock. Returns the race that it is
  /// in, if any.
  std::optional<std::string> add(Operation& operation);

  /// All the host's threads count as one, since what orders them cannot be seen.
  [[nodiscard]] const Clock& known_to_host() const { return host_; }
  void wait_for(const Clock& clock);
  void wait_for_all();

  /// Of those operations that the host has not waited for.
  [[nodiscard]] Claims claims() const;

 private:
  struct Entry {
    std::uint64_t step;
    std::size_t run_count;
    std::shared_ptr<const Claim> claim;  ///< null unless the host can reach what it used
    Operation operation;
  };
  struct Chain {
    std::uint64_t steps = 0;
    std::deque<Entry> entries;
  };

  template <class Visit>
  void for_each_unordered(const Clock& clock, Visit visit);
  void learn_from_flags(Operation& operation);
  std::optional<std::string> race_between(Operation& earlier, const Operation& later) const;
  [[nodiscard]] std::optional<std::string> race_before_wait(const Operation& operation) const;
  void keep(Operation& operation);
  void drop_oldest(Chain& chain);

  const ptx::GlobalMemory& memory_;
  std::vector<Chain> chains_;
  /// By stream, if its latest operation was a kernel: the chain and the step of that.
  std::map<std::string, std::pair<std::size_t, std::uint64_t>> last_kernels_;
  Clock host_;
  std::size_t run_count_ = 0;  ///< of all the entries' footprints
  std::size_t claim_count_ = 0;
};

}  // namespace ulpgate::sim
