#include "harness/sim/races/pending_work.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

namespace ulpgate::sim {
namespace {

// These bound the time and the memory of a program that never waits. To forget an operation can
// only hide a race.
constexpr std::size_t max_entries_in_chain = 256;
constexpr std::size_t max_runs = std::size_t{1} << 23U;

}  // namespace

template <class Visit>
void PendingWork::for_each_unordered(const Clock& clock, Visit visit) {
  for (std::size_t chain = 0; chain < chains_.size(); ++chain) {
    // NOLINTNEXTLINE(misc-const-correctness): one of the visitors changes it.
    for (Entry& entry : std::views::reverse(chains_[chain].entries)) {
      if (entry.step <= clock.on(chain)) {
        break;
      }
      visit(entry.operation);
    }
  }
}

/// Kernels can order themselves through an atomic or volatile flag, which a copy may also set.
void PendingWork::learn_from_flags(Operation& operation) {
  const ptx::Footprint& own = operation.footprint;
  if (own.polled.empty()) {
    return;
  }
  // An atomic on a counter that another stream clears is no wait for that stream.
  const ptx::ByteSet only_polled = own.polled.without(own.updated);
  for_each_unordered(operation.clock, [&](const Operation& earlier) {
    if (own.polled.first_in_common(earlier.footprint.updated) ||
        only_polled.first_in_common(earlier.footprint.written)) {
      operation.clock.join(earlier.clock);
    }
  });
}

std::optional<std::string> PendingWork::race_between(Operation& earlier,
                                                     const Operation& later) const {
  ptx::Footprint& theirs = earlier.footprint;
  const ptx::Footprint& own = later.footprint;
  // Where both store the same value, either one's store will do for whoever reads it.
  if (own.written.first_in_common(theirs.changed) && !own.changed.first_in_common(theirs.changed)) {
    theirs.changed = theirs.changed.without(own.written);
  }
  struct Clash {
    const ptx::ByteSet* own;
    std::string_view own_access;
    const ptx::ByteSet* theirs;
    std::string_view their_access;
  };
  const auto clashes = std::to_array<Clash>({
      {&own.read, "read", &theirs.changed, "write"},
      {&own.read, "read", &theirs.updated, "atomic write"},
      {&own.changed, "write", &theirs.written, "write"},
      {&own.changed, "write", &theirs.updated, "atomic write"},
      {&own.changed, "write", &theirs.read, "read"},
      {&own.updated, "atomic write", &theirs.written, "write"},
      {&own.updated, "atomic write", &theirs.read, "read"},
  });
  for (const Clash& clash : clashes) {
    if (const std::optional<ptx::Address> address = clash.own->first_in_common(*clash.theirs)) {
      return fmt::format(
          "a race between streams, at {}: no wait lies between the {} by {} and the {} by {}",
          place_of(memory_.allocation_of(*address), *address), clash.their_access,
          earlier.description(), clash.own_access, later.description());
    }
  }
  return std::nullopt;
}

std::optional<std::string> PendingWork::race_before_wait(const Operation& operation) const {
  const ptx::Footprint& early = operation.before_wait;
  const auto last = last_kernels_.find(operation.stream);
  if (early.run_count() == 0 || last == last_kernels_.end()) {
    return std::nullopt;
  }
  const std::deque<Entry>& entries = chains_[last->second.first].entries;
  const auto entry = std::ranges::find(entries, last->second.second, &Entry::step);
  if (entry == entries.end() || early.polled.first_in_common(entry->operation.footprint.updated)) {
    return std::nullopt;
  }
  const ptx::ByteSet results =
      entry->operation.footprint.changed.with(entry->operation.footprint.updated);
  for (const auto& [bytes, access] : {std::pair(&early.read, "read"), {&early.changed, "write"}}) {
    if (const std::optional<ptx::Address> address = bytes->first_in_common(results)) {
      return fmt::format(
          "a missing griddepcontrol.wait (cudaGridDependencySynchronize), at {}: none lies between "
          "the write by {} and the {} by {}, which may start early",
          place_of(memory_.allocation_of(*address), *address), entry->operation.name, access,
          operation.description());
    }
  }
  return std::nullopt;
}

std::optional<std::string> PendingWork::add(Operation& operation) {
  std::optional<std::string> race = race_before_wait(operation);
  last_kernels_.erase(operation.stream);
  if (operation.footprint.run_count() > 0) {
    learn_from_flags(operation);
    for_each_unordered(operation.clock, [&](Operation& earlier) {
      race = race ? race : race_between(earlier, operation);
    });
    keep(operation);
  }
  if (operation.signals_host) {
    wait_for(operation.clock);
  }
  return race;
}

/// It goes on the first chain whose end it is ordered after, so there are only about as many
/// chains as operations that can run at once.
void PendingWork::keep(Operation& operation) {
  std::size_t number = 0;
  while (number < chains_.size() && chains_[number].steps > operation.clock.on(number)) {
    ++number;
  }
  chains_.resize(std::max(chains_.size(), number + 1));
  Chain& chain = chains_[number];
  operation.clock.advance(number, ++chain.steps);
  if (operation.is_kernel) {
    last_kernels_[operation.stream] = {number, chain.steps};
  }
  Entry entry{chain.steps,
              operation.footprint.run_count(),
              claim_of(operation, memory_),
              {operation.stream, operation.clock, operation.name, std::move(operation.footprint)}};
  run_count_ += entry.run_count;
  claim_count_ += entry.claim ? 1 : 0;
  chain.entries.push_back(std::move(entry));
  while (chain.entries.size() > (run_count_ > max_runs ? 1 : max_entries_in_chain)) {
    drop_oldest(chain);
  }
}

void PendingWork::drop_oldest(Chain& chain) {
  run_count_ -= chain.entries.front().run_count;
  claim_count_ -= chain.entries.front().claim ? 1 : 0;
  chain.entries.pop_front();
}

void PendingWork::wait_for(const Clock& clock) {
  host_.join(clock);
  for (std::size_t number = 0; number < chains_.size(); ++number) {
    Chain& chain = chains_[number];
    while (!chain.entries.empty() && chain.entries.front().step <= host_.on(number)) {
      drop_oldest(chain);
    }
  }
}

void PendingWork::wait_for_all() {
  Clock all;
  for (std::size_t number = 0; number < chains_.size(); ++number) {
    all.advance(number, chains_[number].steps);
  }
  wait_for(all);
}

Claims PendingWork::claims() const {
  Claims found;
  for (std::size_t number = 0; found.size() < claim_count_; ++number) {
    for (const Entry& entry : chains_[number].entries) {
      if (entry.claim) {
        found.push_back(entry.claim);
      }
    }
  }
  return found;
}

}  // namespace ulpgate::sim
