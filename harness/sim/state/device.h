// The one simulated GPU behind the runtime's functions.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>

#include "harness/ptx/counts.h"
#include "harness/ptx/fault.h"
#include "harness/sim/journal.h"
#include "harness/sim/races/pending_work.h"
#include "harness/sim/state/allocations.h"
#include "harness/sim/state/modules.h"
#include "harness/sim/state/streams.h"

namespace ulpgate::sim {

/// The attributes of a memory pool that have been set.
using Pool = std::map<cudaMemPoolAttr, std::uint64_t>;

/// What cudaDeviceReset starts afresh, besides memory and variables.
struct Context {
  /// A fault in a kernel fails every later call.
  cudaError_t sticky_error = cudaSuccess;
  /// On a GPU it comes to light after the launch has returned, with the next use of the device.
  bool is_error_pending = false;
  Streams streams;
  Handles<cudaMemPool_t, Pool, cudaErrorInvalidValue> pools;
  cudaMemPool_t default_pool = pools.add({});
  cudaMemPool_t current_pool = default_pool;
  unsigned flags = cudaDeviceMapHost;
  cudaFuncCache cache_preference = cudaFuncCachePreferNone;
  std::map<cudaLimit, std::size_t> limits;  ///< those that have been set
};

struct Device {
  Device();

  /// Does the work now, or adds it to the graph that the stream is being captured into. A function
  /// that takes no stream, such as cudaMemcpy, gives none, and uses the null stream.
  void enqueue(std::optional<cudaStream_t> stream, const Work& work);
  /// Does nothing after a fault.
  void perform(const Work& work, Operation& operation);

  // The host learns that some work is done.
  void wait_for(const Clock& clock);
  void wait_for_all();
  /// Keeps the host from the memory of the work that it has not waited for.
  void guard_pending_work() const;

  /// Keeps the fault's words, and returns the status that a GPU gives for it.
  cudaError_t record(const ptx::Fault& fault);
  /// To `ulpgate simulate`, if the program runs under it.
  void tell(JournalEntry::Kind kind, std::string_view text = {}, std::string_view label = {}) const;
  /// Only the first note on each `topic` is kept.
  void note(const std::string& topic, const std::string& text);
  [[nodiscard]] bool wants_note(const std::string& topic) const;
  void flush_printed();

  std::mutex mutex;
  ptx::Options options;
  ptx::GlobalMemory memory;
  Modules modules{memory, options};
  Allocations allocations{memory};
  Context context;
  PendingWork pending{memory};
  Progress progress;
  std::atomic<std::uint64_t> activity = 0;  ///< see ulpgate_sim_activity
  ptx::Counts counts;                       ///< since a hook last took them
  std::string finding;
  std::string printed;  ///< by kernels, and held back until the next use of the device
  std::string journal;  ///< its path, or empty
  std::set<std::string> noted;
  bool has_launched = false;
};

Device& device();

struct ThreadState {
  cudaError_t last_error = cudaSuccess;
  /// It has made a <<<>>> launch that was refused, and has not asked for its last error since.
  bool has_unread_refusal = false;
  bool is_in_callback = false;
  bool has_used_context = false;
};
ThreadState& this_thread();

/// Runs the body of a runtime function, and turns what that throws into a status.
cudaError_t call(const std::function<void(Device&)>& body);
/// The same, for a function that needs no context, and so works after a fault too.
cudaError_t call_without_context(const std::function<void(Device&)>& body);

/// Whether a GPU refuses the launch before it starts, and can go on afterwards.
bool is_refusal(const ptx::Fault& fault);

}  // namespace ulpgate::sim
