// A whole warp's load or store at once.
#pragma once

#include "harness/ptx/instructions/access.h"

namespace ulpgate::ptx {

/// What the lanes of a warp move to or from memory.
template <std::size_t Bytes>
struct WarpAccess {
  using Item = std::array<std::byte, Bytes>;
  alignas(64) Lanes<Item> values;
  alignas(64) Lanes<Item> taints;
  bool has_taints = false;  ///< if not, `taints` is not set

  /// Turns `values` into those that the warp's shadow has read.
  void take_shadow_values() {
    if (has_taints) {
      toggle(&values, &taints, sizeof values);
    }
  }

  /// For when `taints` has been filled with the shadow's values.
  void compare_with_shadow() {
    has_taints = taints != values;
    toggle(&taints, &values, sizeof values);
  }
};

// For a step of emit_access, with the checks of a LaneAccess. A load of a tainted value gives the
// warp its shadow.
template <std::size_t Bytes>
void load_warp(Warp& warp, const Step& step, WarpAccess<Bytes>& moved);
template <std::size_t Bytes>
void store_warp(Warp& warp, const Step& step, WarpAccess<Bytes>& moved);

}  // namespace ulpgate::ptx
