// The checks that every memory access passes through.
#pragma once

#include "harness/ptx/lower/lowering.h"
#include "harness/ptx/sanitize/races.h"

namespace ulpgate::ptx {

/// Adds a step that has `where` as its first input. `Step::space` and `immediate` hold the rest.
Step& emit_access(Lowering& l, Handler handler, const Registers& outputs, const Location& where,
                  Registers inputs = {});

/// An ordinary load or store by each lane, of 1, 2, 4 or 8 elements that lie side by side.
void emit_load(Lowering& l, const Type& element, const Registers& targets, const Location& where);
void emit_store(Lowering& l, const Type& element, const Registers& values, const Location& where);

/// Takes the modifiers that order accesses or advise the caches. If they make the access strong,
/// so are the steps that follow.
void take_ordering(Lowering& l);

inline void toggle(void* target, const void* bits, std::size_t bytes) {
  for (std::size_t i = 0; i < bytes; ++i) {
    static_cast<std::byte*>(target)[i] ^= static_cast<const std::byte*>(bits)[i];
  }
}

/// One lane's access. It faults on an address that is out of bounds, in the wrong space or
/// misaligned, and on a race.
class LaneAccess {
 public:
  /// At the address of a step of emit_access.
  LaneAccess(Warp& warp, const Step& step, unsigned lane, unsigned bytes);
  LaneAccess(Warp& warp, const Step& step, unsigned lane, Space space, Address address,
             unsigned bytes, unsigned alignment);

  /// Checks the address alone. The shadow's accesses are not faults, since they never happen: it
  /// returns false for one that is bad.
  bool check(bool writes) const;  // NOLINT(modernize-use-nodiscard): or else it faults
  /// Returns whether any byte is tainted.
  bool read(void* value, void* taint) const;
  /// `taint` may be null. Returns whether the value is new there.
  bool write(const void* value, const void* taint) const;
  /// Notes that this was a floating-point atomic, which orders nothing.
  void log_sum() const;

  /// For shared memory: whose it is, and where in it the access lies.
  [[nodiscard]] Block& owner() const { return *owner_; }
  [[nodiscard]] std::uint64_t offset() const { return generic_ - region_.start; }
  [[nodiscard]] Space space() const { return space_; }
  /// "shared memory", and so on.
  [[nodiscard]] std::string_view space_name() const;

  Touch::Manner manner;
  bool is_counted = true;
  bool is_landing = false;  ///< it ends a copy, which was tested when it started

 private:
  void watch_in_cluster(bool writes, bool is_new) const;

  Warp& warp_;
  const Step& step_;
  unsigned lane_;
  unsigned bytes_;
  unsigned alignment_;
  Address generic_;
  Space space_;
  Block* owner_;
  Region region_;
};

/// The address of a lane in a step of emit_access, within the step's space.
inline Address address_of(const Warp& warp, const Step& step, unsigned lane) {
  return warp.lanes<Address>(step.operands[step.outputs])[lane] +
         static_cast<Address>(step.immediate);
}

/// The active lanes of such a step that run it, or have their address, because of a tainted value.
Mask unsure_lanes(const Warp& warp, const Step& step);

/// Notes a strong access that changed nothing, as a wait for other threads does again and again.
void note_poll(Warp& warp, const Step& step);

Space space_of(Address generic);

}  // namespace ulpgate::ptx
