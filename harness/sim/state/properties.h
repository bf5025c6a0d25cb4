// What the simulated device says of itself.
#pragma once

#include <cuda_runtime_api.h>

#include <map>

#include "harness/ptx/arch.h"

namespace ulpgate::sim {

/// Of a typical GPU of the arch. Both forms are made from one list, so they cannot disagree.
struct Properties {
  cudaDeviceProp fields{};
  std::map<cudaDeviceAttr, int> attributes;  ///< those that are missing are 0
  std::map<cudaLimit, std::size_t> limits;   ///< until the program sets them
};

const Properties& properties_of(const ptx::Arch& arch);

/// The most urgent priority of a stream. The least is 0.
inline constexpr int greatest_priority = -5;

}  // namespace ulpgate::sim
