// What a running step can see and change.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "harness/ptx/fault.h"
#include "harness/ptx/lower/program.h"

namespace ulpgate::ptx {

struct Block;

/// A cp.async that has read its source and not yet landed.
struct PendingCopy {
  std::array<std::byte, 16> bytes;
  std::array<std::byte, 16> taint;
  Address target;
  const Step* step;
  std::uint32_t size;
  std::uint32_t lane;
  std::uint64_t group;
};

/// One thread's call of a routine.
struct Frame {
  std::uint32_t call;
  std::uint64_t start;  ///< in local memory
  std::uint64_t end;
  std::vector<std::uint64_t> saved;  ///< each register, and then its shadow
};

/// A register holds 32 words, or 32 double words if it is wide. Narrower values lie in the low
/// bits of a word, and a predicate in bit 0.
template <class T>
using Stored = std::conditional_t<(sizeof(T) < 4), std::uint32_t, T>;

inline constexpr Lanes<Mask> lane_bits = [] {
  Lanes<Mask> bits{};
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    bits[lane] = Mask{1} << lane;
  }
  return bits;
}();

struct Warp {
  /// A lane that spins on another's flag lets it run after so many looks.
  static constexpr unsigned polls_per_turn = 32;

  std::byte* registers = nullptr;
  Mask active = 0;  ///< the lanes that run the current step
  Block* block = nullptr;
  unsigned number = 0;
  unsigned in_cluster = 0;  ///< its number among all the cluster's warps
  Mask living = 0;
  bool must_wait = false;  ///< set by a step of Flow::wait

  // See sanitize/taint.h.
  std::byte* shadow = nullptr;
  bool is_shadow = false;  ///< the two register files have changed places
  Mask unsure = 0;         ///< the lanes that run the current step because of a tainted value
  std::vector<std::byte> shadow_store;

  std::uint64_t local_bytes = 0;  ///< for each lane
  std::vector<std::byte> local;
  std::vector<std::byte> local_taint;
  Lanes<std::vector<Frame>> frames;

  std::vector<PendingCopy> copies;
  Lanes<std::uint64_t> copy_groups{};  ///< how many each lane has committed
  unsigned polls = 0;                  ///< strong accesses in this turn that changed nothing
  bool has_run_butterfly = false;
  unsigned faulting_lane = 0;
  std::uint32_t last_origin = 0;  ///< one instruction may be several steps

  /// A register's lanes, in place. This folder is built with -fno-strict-aliasing.
  template <class T>
  [[nodiscard]] T* lanes(std::uint32_t operand) const {
    return reinterpret_cast<T*>(registers + operand);
  }

  template <class T>
  [[nodiscard]] Lanes<T> read(std::uint32_t operand) const {
    Lanes<T> values;
    std::memcpy(values.data(), registers + operand, sizeof values);
    return values;
  }

  template <class T>
  [[nodiscard]] T* shadow_lanes(std::uint32_t operand) const {
    return reinterpret_cast<T*>((shadow == nullptr ? registers : shadow) + operand);
  }

  /// Sets the active lanes.
  template <class T>
  void write(std::uint32_t operand, const Lanes<T>& values) const {
    T* target = lanes<T>(operand);
    const Mask mask = active;
    if (mask == all_lanes) {
      std::copy(values.begin(), values.end(), target);
      return;
    }
    for (unsigned lane = 0; lane < warp_size; ++lane) {
      target[lane] = (mask & lane_bits[lane]) != 0 ? values[lane] : target[lane];
    }
  }

  /// The lanes in which a predicate is true.
  [[nodiscard]] Mask where(std::uint32_t operand) const {
    const std::uint32_t* values = lanes<std::uint32_t>(operand);
    Mask mask = 0;
    for (unsigned lane = 0; lane < warp_size; ++lane) {
      mask |= (0 - (values[lane] & 1U)) & lane_bits[lane];
    }
    return mask;
  }

  /// Those of `among` that the step's guard lets through.
  [[nodiscard]] Mask guarded(const Step& step, Mask among) const {
    if (step.guard == Step::unguarded) {
      return among;
    }
    return among & (step.guard_negated ? ~where(step.guard) : where(step.guard));
  }

  [[nodiscard]] unsigned first_lane() const {
    return static_cast<unsigned>(std::countr_zero(active));
  }

  [[nodiscard]] unsigned thread(unsigned lane) const { return number * warp_size + lane; }

  [[nodiscard]] std::uint16_t cluster_thread(unsigned lane) const {
    return static_cast<std::uint16_t>(in_cluster * warp_size + lane);
  }

  /// Has the next loop end the warp's turn, since it waits for something that others must do.
  void yield() { polls += polls_per_turn; }

  [[noreturn]] void fault(unsigned lane, Fault::Kind kind, const std::string& message) {
    faulting_lane = lane;
    throw Fault(kind, message);
  }
};

}  // namespace ulpgate::ptx
