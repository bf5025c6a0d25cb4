// Tensor maps as a kernel reads and changes them.
#pragma once

#include "harness/ptx/hopper/transfers.h"
#include "harness/ptx/memory/tensor_map.h"

namespace ulpgate::ptx {

/// The map at a generic address, for a copy of that rank. Faults if the copy engine could not use
/// it.
TensorMap read_tensor_map(const Starter& starter, Address address, unsigned rank);

}  // namespace ulpgate::ptx
