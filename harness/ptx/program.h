// A kernel after decoding: simple steps over a warp's register file.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "harness/ptx/memory.h"

namespace ulpgate::ptx {

inline constexpr unsigned warp_size = 32;
using Mask = std::uint32_t;
inline constexpr Mask all_lanes = 0xffffffff;

template <class T>
using Lanes = std::array<T, warp_size>;

struct Warp;
struct Step;
using Handler = void (*)(Warp&, const Step&);

/// What a step does beyond calling its handler.
enum class Flow : std::uint8_t {
  plain,
  collective,  ///< waits for the lanes named by its last operand
  warp_sync,   ///< the same, wherever in the code those lanes wait
  branch,      ///< to step `immediate`
  barrier,     ///< its operands are the barrier's number and its threads, or 0 for all
  arrive,      ///< the same, without waiting
  exit,
};

/// Marks the steps that ptxas may contract into a fused multiply-add.
enum class Fusion : std::uint8_t { none, multiply, add, subtract };

/// One PTX instruction becomes one step or several.
struct Step {
  static constexpr std::uint32_t unguarded = UINT32_MAX;

  Handler handler = nullptr;
  /// Outputs, then inputs: register numbers while decoding, and byte offsets afterwards.
  std::array<std::uint32_t, 15> operands{};
  std::uint32_t guard = unguarded;
  std::int64_t immediate = 0;
  std::uint32_t origin = 0;  ///< in Program::origins
  std::uint8_t outputs = 0;
  std::uint8_t count = 0;  ///< of outputs and inputs
  Flow flow = Flow::plain;
  Fusion fusion = Fusion::none;
  Space space = Space::generic;
  bool guard_negated = false;
  bool flush = false;  ///< fp32 subnormals are zero
};

/// The registers that are set anew for each warp. Each but the first two has an x, a y and a z.
enum class Special : std::uint8_t {
  warp = 0,
  dynamic_shared = 1,
  thread = 2,
  block_size = 5,
  block = 8,
  grid_size = 11,
};
inline constexpr std::size_t special_count = 14;

struct Program {
  struct Origin {
    int line;
    std::string text;  ///< the opcode, or why the instruction cannot run
  };
  struct Parameter {
    std::uint64_t offset;
    std::uint64_t bytes;
  };

  std::string name;
  std::vector<Step> steps;
  std::vector<Origin> origins;
  /// A warp's register file as it starts: constants, and all ones in the rest. It begins with the
  /// special registers, in their order.
  std::vector<std::byte> registers;
  std::vector<Parameter> parameters;
  std::uint64_t parameter_bytes = 0;
  std::uint64_t static_shared_bytes = 0;  ///< dynamic shared memory starts here
  std::uint64_t local_bytes = 0;          ///< for each thread
  std::uint64_t most_threads = 0;         ///< from __launch_bounds__
  std::vector<std::uint64_t> required_block;
  bool has_float_atomics = false;
};

}  // namespace ulpgate::ptx
