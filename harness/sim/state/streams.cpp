#include "harness/sim/state/streams.h"

#include <algorithm>

namespace ulpgate::sim {
namespace {

Failure invalidate(Capture& capture, cudaError_t status, const std::string& reason) {
  capture.is_invalidated = true;
  return Failure(status, reason);
}

}  // namespace

cudaStream_t Streams::create(unsigned flags, int priority) {
  has_non_blocking_ = has_non_blocking_ || flags == cudaStreamNonBlocking;
  return created_.add({++last_id_, flags, priority, "stream " + std::to_string(++created_count_)});
}

Stream& Streams::at(cudaStream_t handle) {
  if (handle != nullptr && handle != cudaStreamLegacy && handle != cudaStreamPerThread) {
    return created_.at(handle);
  }
  if (handle == cudaStreamLegacy || (handle == nullptr && !is_null_stream_per_thread())) {
    return legacy_;
  }
  Stream& own = of_threads_[std::this_thread::get_id()];
  if (own.id == 0) {
    own.id = ++last_id_;
    own.name = "the default stream of thread " + std::to_string(of_threads_.size());
  }
  return own;
}

Clock Streams::start_of_next(cudaStream_t handle) {
  const Stream& stream = at(handle);
  Clock start = *stream.clock;
  if (stream.flags != cudaStreamNonBlocking) {
    start.join(&stream == &legacy_ ? of_blocking_streams_ : *legacy_.clock);
  }
  return start;
}

bool Streams::can_overlap() {
  return has_non_blocking_ || created_count_ + of_threads_.size() > 1 ||
         executables.begin() != executables.end();
}

void Streams::note_end(const Stream& stream, const Clock& end) {
  stream.clock->join(end);
  if (stream.flags != cudaStreamNonBlocking) {
    of_blocking_streams_.join(end);
  }
}

std::vector<Stream*> Streams::captured_streams() {
  std::vector<Stream*> found;
  const auto gather = [&](auto& streams) {
    for (auto& [key, stream] : streams) {
      if (stream.point.capture) {
        found.push_back(&stream);
      }
    }
  };
  gather(created_);
  gather(of_threads_);
  return found;
}

bool Streams::capture(cudaStream_t handle, const Work& work) {
  Stream& stream = at(handle);
  if (&stream == &legacy_) {
    for (const Stream* other : captured_streams()) {
      if (other->flags != cudaStreamNonBlocking) {
        throw invalidate(*other->point.capture, cudaErrorStreamCaptureImplicit,
                         "the legacy stream was used while a blocking stream was being captured");
      }
    }
  }
  auto& [capture, tails] = stream.point;
  if (capture) {
    require(!capture->is_invalidated, cudaErrorStreamCaptureInvalidated);
    tails = {graphs.at(capture->graph).add(work, tails)};
  }
  return capture != nullptr;
}

void Streams::begin_capture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  Stream& stream = at(handle);
  require(mode <= cudaStreamCaptureModeRelaxed);
  require(&stream != &legacy_, cudaErrorStreamCaptureUnsupported);
  require(!stream.point.capture, cudaErrorIllegalState);
  stream.began_capture = true;
  stream.point.capture =
      std::make_shared<Capture>(Capture{.id = ++last_id_, .graph = graphs.add({}), .mode = mode});
}

cudaGraph_t Streams::end_capture(cudaStream_t handle) {
  Stream& origin = at(handle);
  const auto [capture, tails] = origin.point;
  require(capture != nullptr, cudaErrorIllegalState);
  require(origin.began_capture, cudaErrorStreamCaptureUnmatched);
  require(capture->mode == cudaStreamCaptureModeRelaxed ||
              capture->thread == std::this_thread::get_id(),
          cudaErrorStreamCaptureWrongThread);
  origin.began_capture = false;
  for (Stream* stream : captured_streams()) {
    if (stream->point.capture == capture) {
      stream->point = {};
    }
  }
  for (auto& [key, event] : events) {
    if (event.point.capture == capture) {
      event.point = {};
    }
  }
  Graph& graph = graphs.at(capture->graph);
  if (capture->is_invalidated || graph.with_ancestors(tails).size() < graph.nodes.size()) {
    graphs.remove(capture->graph);
    throw Failure(capture->is_invalidated ? cudaErrorStreamCaptureInvalidated
                                          : cudaErrorStreamCaptureUnjoined);
  }
  return capture->graph;
}

void Streams::wait(cudaStream_t handle, const Event& event) {
  Stream& stream = at(handle);
  auto& [capture, tails] = stream.point;
  if (!event.point.capture) {
    Clock end = start_of_next(handle);
    end.join(event.clock);
    note_end(stream, end);
    return;
  }
  if (&stream == &legacy_) {
    throw invalidate(*event.point.capture, cudaErrorStreamCaptureImplicit,
                     "the legacy stream waited for an event of a capture");
  }
  require(!capture || capture == event.point.capture, cudaErrorStreamCaptureMerge);
  capture = event.point.capture;
  for (cudaGraphNode_t node : event.point.tails) {
    if (std::ranges::count(tails, node) == 0) {
      tails.push_back(node);
    }
  }
}

void Streams::require_not_captured(cudaStream_t handle) {
  if (const std::shared_ptr<Capture> capture = at(handle).point.capture) {
    throw invalidate(*capture, cudaErrorStreamCaptureUnsupported,
                     "a stream was waited for while it was being captured");
  }
}

void Streams::require_no_capture() {
  const cudaStreamCaptureMode own_mode = thread_capture_mode();
  for (const Stream* stream : captured_streams()) {
    Capture& capture = *stream->point.capture;
    const cudaStreamCaptureMode laxer = std::max(own_mode, capture.mode);
    const bool is_own = capture.thread == std::this_thread::get_id();
    if (laxer == cudaStreamCaptureModeGlobal ||
        (is_own && laxer == cudaStreamCaptureModeThreadLocal)) {
      throw invalidate(capture, cudaErrorStreamCaptureUnsupported,
                       "a call that waits for the device was made during a capture");
    }
  }
}

bool& is_null_stream_per_thread() {
  thread_local bool is_per_thread = false;
  return is_per_thread;
}

cudaStreamCaptureMode& thread_capture_mode() {
  thread_local cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  return mode;
}

}  // namespace ulpgate::sim
