// A whole warp's load or store at once.
#pragma once

#include "harness/ptx/instructions/access.h"

namespace ulpgate::ptx {

/// What the lanes of a warp move to or from memory.
template <std::size_t Bytes>
struct Cargo {
  using Item = std::array<std::byte, Bytes>;
  alignas(64) Lanes<Item> values;
  alignas(64) Lanes<Item> doubts;
  bool has_doubts = false;  ///< if not, `doubts` is not set

  /// Turns `values` into those that the warp's twin has read.
  void take_twin_values() {
    if (has_doubts) {
      toggle(&values, &doubts, sizeof values);
    }
  }

  /// For when `doubts` has been filled with the twin's values.
  void compare_with_twin() {
    has_doubts = doubts != values;
    toggle(&doubts, &values, sizeof values);
  }
};

// For a step of emit_access, with the checks of a LaneAccess. A load of a doubtful value gives the
// warp its twin.
template <std::size_t Bytes>
void load_cargo(Warp& warp, const Step& step, Cargo<Bytes>& cargo);
template <std::size_t Bytes>
void store_cargo(Warp& warp, const Step& step, Cargo<Bytes>& cargo);

}  // namespace ulpgate::ptx
