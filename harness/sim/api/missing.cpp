// Every function that NVIDIA's runtime exports, as a weak symbol that refuses by name. So any
// program loads, and a definition in another file takes a refusal's place. The symbols are named
// by labels, since the functions' true signatures are in scope and do not matter here.
#include <fmt/format.h>

#include "harness/sim/state/device.h"

namespace ulpgate::sim {
namespace {

std::string_view family_of(std::string_view function) {
  const auto has = [&](std::string_view part) {
    return function.find(part) != std::string_view::npos;
  };
  if (has("Texture") || has("Surface") || has("Array") || has("ChannelDesc")) {
    return ", and all textures, surfaces and CUDA arrays";
  }
  return has("ExportTable") ? ", which NVIDIA's binary libraries need" : "";
}

cudaError_t refuse(std::string_view function) {
  return call_without_context([&](Device& /*gpu*/) {
    throw ptx::unsupported(fmt::format("the simulator lacks {}{}", function, family_of(function)));
  });
}

}  // namespace

#define ULPGATE_FUNCTION(name)                           \
  [[gnu::weak]] cudaError_t lacking_##name() asm(#name); \
  cudaError_t lacking_##name() {                         \
    return refuse(#name);                                \
  }
#include "function_names.inc"
#undef ULPGATE_FUNCTION

}  // namespace ulpgate::sim
