// The header of a .npy array. The errors are predicates that lack only the tensor's name.
#pragma once

#include "harness/tensor/tensor.h"

namespace ulpgate {

inline constexpr std::string_view npy_magic = "\x93NUMPY";
/// The magic, the version and the length.
inline constexpr std::size_t longest_npy_preamble = 12;

struct ArrayHeader {
  std::string descr;  ///< such as "<f4"
  Shape shape;
  bool is_fortran = false;
};

struct NpyExtent {
  std::size_t start = 0;
  std::size_t end = 0;  ///< where the data starts
};

/// Where the header's dict lies, from the preamble.
NpyExtent find_npy_header(std::string_view start);
ArrayHeader parse_npy_header(std::string_view start, const NpyExtent& extent);

}  // namespace ulpgate
