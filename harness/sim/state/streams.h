// Streams and events. Work is done as it is queued, which is one of the orders that a GPU may
// choose. So a stream holds only a clock, unless it is being captured into a graph.
#pragma once

#include <memory>
#include <optional>
#include <thread>

#include "harness/sim/state/graph.h"
#include "harness/sim/state/handles.h"
#include "harness/sim/timing.h"

namespace ulpgate::sim {

struct Capture {
  unsigned long long id = 0;
  cudaGraph_t graph = nullptr;
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  std::thread::id thread = std::this_thread::get_id();
  bool is_invalidated = false;
};

/// A place in a capture: what comes next waits for `tails`.
struct CapturePoint {
  std::shared_ptr<Capture> capture;
  Nodes tails;
};

struct Stream {
  unsigned long long id = 0;
  unsigned flags = cudaStreamDefault;
  int priority = 0;
  std::string name{};
  /// The end of its work. Shared, since a host function lets other threads destroy the stream.
  std::shared_ptr<Clock> clock = std::make_shared<Clock>();
  std::map<cudaStreamAttrID, cudaStreamAttrValue> attributes{};
  CapturePoint point{};
  bool began_capture = false;
};

struct Event {
  unsigned flags = cudaEventDefault;
  std::optional<Progress> recorded{};
  Clock clock{};
  CapturePoint point{};
};

class Streams {
 public:
  cudaStream_t create(unsigned flags, int priority);
  void destroy(cudaStream_t handle) { created_.remove(handle); }
  /// Also takes the null stream, cudaStreamLegacy and cudaStreamPerThread.
  Stream& at(cudaStream_t handle);

  /// What work that is queued in the stream now is ordered after. The legacy stream waits for all
  /// the blocking ones, and they for it.
  Clock start_of_next(cudaStream_t handle);
  /// Whether the streams and graphs that have been made so far let any two operations overlap.
  [[nodiscard]] bool can_overlap();
  /// For work that has been queued in the stream.
  void note_end(const Stream& stream, const Clock& end);

  /// Adds the work to the stream's graph and returns true, if the stream is being captured.
  bool capture(cudaStream_t handle, const Work& work);
  void begin_capture(cudaStream_t handle, cudaStreamCaptureMode mode);
  cudaGraph_t end_capture(cudaStream_t handle);
  void wait(cudaStream_t handle, const Event& event);
  /// For a call that waits for a stream, which it cannot do during a capture.
  void require_not_captured(cudaStream_t handle);
  /// For a call that waits for the whole device, as allocations may.
  void require_no_capture();

  Handles<cudaEvent_t, Event> events;
  Handles<cudaGraph_t, Graph, cudaErrorInvalidValue> graphs;
  Handles<cudaGraphExec_t, Graph, cudaErrorInvalidValue> executables;

 private:
  std::vector<Stream*> captured_streams();

  Handles<cudaStream_t, Stream> created_;
  Stream legacy_{.id = 1, .name = "the default stream"};
  Clock of_blocking_streams_;
  std::map<std::thread::id, Stream> of_threads_;
  unsigned long long last_id_ = 1;
  unsigned long long created_count_ = 0;
  bool has_non_blocking_ = false;
};

/// Whether the call under way is from code that was built with --default-stream=per-thread, whose
/// null stream is not the legacy one.
bool& is_null_stream_per_thread();

/// How strictly this thread's calls are held to other captures.
cudaStreamCaptureMode& thread_capture_mode();

}  // namespace ulpgate::sim
