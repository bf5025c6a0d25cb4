// What a running step can see and change.
#pragma once

#include <bit>
#include <cstring>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "harness/ptx/counts.h"
#include "harness/ptx/fault.h"
#include "harness/ptx/program.h"

namespace ulpgate::ptx {

struct Block {
  const Program* program = nullptr;
  const GlobalMemory* global = nullptr;
  Region parameters;
  Region shared;
  /// For bar.red: how many threads have voted, and how many of them for true.
  struct Votes {
    std::uint32_t cast = 0;
    std::uint32_t in_favour = 0;
  };
  Votes open_votes;
  Votes closed_votes;
  Counts counts;
};

/// A cp.async that has read its source and not yet landed.
struct PendingCopy {
  std::byte* target;
  std::array<std::byte, 16> bytes;
  std::uint32_t size;
  std::uint32_t lane;
  std::uint64_t group;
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

/// Calls `body` with the number of each lane in `mask`, in rising order.
template <class Body>
void for_each_lane(Mask mask, Body body) {
  for (; mask != 0; mask &= mask - 1) {
    body(static_cast<unsigned>(std::countr_zero(mask)));
  }
}

struct Warp {
  Block* block = nullptr;
  std::byte* registers = nullptr;
  std::byte* local = nullptr;
  Mask active = 0;  ///< the lanes that run the current step
  std::vector<PendingCopy> copies;
  Lanes<std::uint64_t> copy_groups{};  ///< how many each lane has committed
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

  [[nodiscard]] unsigned first_lane() const {
    return static_cast<unsigned>(std::countr_zero(active));
  }

  [[noreturn]] void fault(unsigned lane, Fault::Kind kind, const std::string& message) {
    faulting_lane = lane;
    throw Fault(kind, message);
  }
};

}  // namespace ulpgate::ptx
