// The container in which nvcc embeds device code. NVIDIA does not document its layout, so every
// field is checked, and whatever is unexpected is an error.
#pragma once

#include <string>

namespace ulpgate::sim {

struct EmbeddedPtx {
  std::string text;
  int arch = 0;           ///< that it was made for
  bool contracts = true;  ///< false if ptxas was told --fmad=false
};

/// The PTX that a GPU of `arch` would run, from the argument of __cudaRegisterFatBinary.
/// Throws an unsupported Fault that gives the nvcc flag to use if there is none.
EmbeddedPtx extract_ptx(const void* wrapper, int arch);

/// The same, from what cuModuleLoadData takes: a fatbin, with or without its wrapper, or PTX. Its
/// text is empty if the image is none of those.
EmbeddedPtx ptx_of_image(const void* image, int arch);

/// All the PTX for `arch` in the bytes of a library's file.
std::string ptx_of_library(std::string_view library, int arch);

/// What the code that such a GPU would run from the library was built for, such as "sm_90a". Empty
/// if there is none.
std::string target_of_library(std::string_view library, int arch);

}  // namespace ulpgate::sim
