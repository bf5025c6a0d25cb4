// How wgmma reads its factors from shared memory.
#pragma once

#include "harness/ptx/hopper/matrix_descriptor.h"

namespace ulpgate::ptx {

/// B, for all four warps from that of the touch's thread.
SharedFactor read_columns(const Starter& starter, const AsyncTouch& touch,
                          const MatrixDescriptor& descriptor, unsigned columns);
/// The 16 rows of A that the warp of the touch's thread multiplies.
SharedFactor read_rows(const Starter& starter, const AsyncTouch& touch,
                       const MatrixDescriptor& descriptor, unsigned first_row);

/// What the warp's shadow reads instead.
std::vector<std::byte> shadow_of(const SharedFactor& factor);

}  // namespace ulpgate::ptx
