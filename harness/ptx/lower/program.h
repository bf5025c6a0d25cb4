// A kernel after decoding: simple steps over a warp's register file.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "harness/ptx/memory/memory.h"

namespace ulpgate::ptx {

inline constexpr unsigned warp_size = 32;
using Mask = std::uint32_t;
inline constexpr Mask all_lanes = 0xffffffff;

template <class T>
using Lanes = std::array<T, warp_size>;

/// Calls `body` with the number of each lane in `mask`, in rising order.
template <class Body>
void for_each_lane(Mask mask, Body body) {
  for (; mask != 0; mask &= mask - 1) {
    body(static_cast<unsigned>(std::countr_zero(mask)));
  }
}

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
  wait,        ///< its handler runs again in each turn, for as long as it sets Warp::must_wait
  exit,
};

/// Marks the steps that ptxas may rewrite in a way that changes bits, and those it sees through.
enum class Fusion : std::uint8_t { none, copy, negate, approximate, multiply, add, subtract };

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
  bool reaches_cluster : 1 = false;  ///< a shared address may be of another block
  bool guard_negated : 1 = false;
  bool is_blind : 1 = false;  ///< an atomic whose result is never used
  bool flush = false;         ///< fp32 subnormals are zero
  bool is_strong = false;  ///< an atomic or volatile access, through which threads may communicate

  // For the shadow of a warp (see sanitize/taint.h).
  bool is_once = false;      ///< it has effects beyond its outputs, and updates the shadow itself
  bool is_transfer = false;  ///< a load, store or atomic, which the shadow can also run alone
  bool writes_wide = false;
  /// For a step that can hide a changed input by luck, as a comparison can: the width of its first
  /// two inputs. Its result is tainted whenever one of them is.
  std::uint8_t decisive_bits = 0;
};

/// The registers that are set anew for each warp. The first four each have an x, a y and a z.
enum class Special : std::uint8_t {
  thread = 0,
  block_size = 3,
  block = 6,
  grid_size = 9,
  warp = 12,
  dynamic_shared = 13,
  total_shared = 14,
  reserved_shared = 15,
  multiprocessor = 16,
  multiprocessors = 17,
  workspace_high = 18,
  workspace_low = 19,
  // The first four of these also have three axes.
  cluster = 20,
  cluster_count = 23,
  block_in_cluster = 26,
  cluster_size = 29,
  rank = 32,
  ranks = 33,
  has_clusters = 34,
  scratch = 35,  ///< from here on, for a collective that lanes enter from different instructions
};
inline constexpr unsigned scratch_count = 6;
inline constexpr std::size_t special_count =
    static_cast<unsigned>(Special::scratch) + scratch_count;

constexpr std::uint32_t place_of(Special special, unsigned axis = 0) {
  return (static_cast<unsigned>(special) + axis) * warp_size * 4;
}

/// A function that is called for real, because it is recursive or reached through a pointer.
struct Routine {
  struct Saved {
    std::uint32_t place;  ///< a register number while decoding
    bool wide;
  };
  std::uint64_t frame_bytes = 0;
  std::vector<Saved> saved{};
};

struct Call {
  /// Lies in the caller's local memory, and is copied to or from the routine's frame.
  struct Argument {
    std::uint64_t actual;
    bool is_in_frame;  ///< of the caller, which is a routine too
    std::uint64_t formal;
    std::uint64_t bytes;
    bool is_result;
  };
  std::size_t routine = 0;
  std::vector<Argument> arguments{};
};

struct Program {
  struct Origin {
    int line;
    std::string text;      ///< the opcode, or why the instruction cannot run
    std::string source{};  ///< "file:line", if the PTX says

    [[nodiscard]] std::string place() const {
      return source.empty() ? "PTX line " + std::to_string(line) : source;
    }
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
  /// The part of it that a warp might read before writing, and that starts afresh each time.
  std::size_t lasting_start = 0;
  std::vector<Routine> routines;
  std::vector<Call> calls;
  std::vector<Parameter> parameters;
  std::uint64_t parameter_bytes = 0;
  std::uint64_t static_shared_bytes = 0;  ///< dynamic shared memory starts here
  std::uint64_t local_bytes = 0;          ///< for each thread
  std::uint64_t max_threads = 0;          ///< from __launch_bounds__
  std::vector<std::uint64_t> required_block;
  std::vector<std::uint64_t> required_cluster;
  std::uint64_t max_cluster_blocks = 0;
  bool needs_cluster = false;    ///< to be given by the launch
  bool reads_cluster = false;    ///< its special registers
  bool maps_addresses = false;   ///< to other blocks
  bool has_async_state = false;  ///< see hopper/state.h
  bool has_async_proxy = false;  ///< bulk copies, wgmma, or cp.async under an mbarrier
  /// How many registers wgmma's results may pass through.
  std::uint32_t tracked_registers = 0;
  bool has_float_atomics = false;
  bool uses_reserved_shared = false;
  /// Whether its blocks may have a way to wait for each other, through global memory.
  bool communicates = false;
};

}  // namespace ulpgate::ptx
