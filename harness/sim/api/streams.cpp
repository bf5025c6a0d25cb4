// The runtime's functions for streams and events.
#include <algorithm>

#include "harness/sim/state/properties.h"
#include "harness/sim/state/work.h"

namespace ulpgate::sim {
namespace {

/// Work is always done by the time that it is asked about, so a query counts as a wait.
const Event& wait_for_event(Device& gpu, cudaEvent_t handle) {
  const Event& event = gpu.context.streams.events.at(handle);
  require(!event.point.capture, cudaErrorCapturedEvent);
  gpu.wait_for(event.clock);
  return event;
}

Work external_wait(cudaEvent_t event) {
  return {cudaGraphNodeTypeWaitEvent, [event](Device& gpu, Operation& operation) {
            operation.clock.join(gpu.context.streams.events.at(event).clock);
          }};
}

Work recording_of(cudaEvent_t handle) {
  return {cudaGraphNodeTypeEventRecord, [handle](Device& gpu, const Operation& operation) {
            Event& event = gpu.context.streams.events.at(handle);
            event.recorded = gpu.progress;
            event.clock = operation.clock;
          }};
}

Progress time_of(const Event& event) {
  if (!event.recorded || (event.flags & cudaEventDisableTiming) != 0) {
    throw Failure(cudaErrorInvalidResourceHandle);
  }
  return *event.recorded;
}

}  // namespace

extern "C" {

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return call([&](Device& /*gpu*/) {
    set_if_wanted(least, 0);
    set_if_wanted(greatest, greatest_priority);
  });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  return call([&](Device& gpu) {
    require(stream != nullptr);
    require_only_flags(flags, cudaStreamNonBlocking);
    *stream = gpu.context.streams.create(flags, std::clamp(priority, greatest_priority, 0));
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return cudaStreamCreateWithFlags(stream, cudaStreamDefault);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return call([&](Device& gpu) { gpu.context.streams.destroy(stream); });
}

cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned* flags) {
  return call([&](Device& gpu) { given(flags) = gpu.context.streams.at(stream).flags; });
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  return call([&](Device& gpu) { given(priority) = gpu.context.streams.at(stream).priority; });
}

cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long* id) {
  return call([&](Device& gpu) { given(id) = gpu.context.streams.at(stream).id; });
}

cudaError_t cudaStreamGetDevice(cudaStream_t stream, int* ordinal) {
  return call([&](Device& gpu) {
    gpu.context.streams.at(stream);
    given(ordinal) = 0;
  });
}

cudaError_t cudaStreamSetAttribute(cudaStream_t stream, cudaStreamAttrID attribute,
                                   const cudaStreamAttrValue* value) {
  return call(
      [&](Device& gpu) { gpu.context.streams.at(stream).attributes[attribute] = given(value); });
}

cudaError_t cudaStreamGetAttribute(cudaStream_t stream, cudaStreamAttrID attribute,
                                   cudaStreamAttrValue* value) {
  return call(
      [&](Device& gpu) { given(value) = gpu.context.streams.at(stream).attributes[attribute]; });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return call([&](Device& gpu) {
    gpu.context.streams.require_not_captured(stream);
    gpu.wait_for(gpu.context.streams.start_of_next(stream));
  });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return cudaStreamSynchronize(stream);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return call([&](Device& gpu) {
    require_only_flags(flags, cudaEventWaitExternal);
    Streams& streams = gpu.context.streams;
    const Event& awaited = streams.events.at(event);
    // A graph looks at such an event each time that it is launched.
    const bool is_external = !awaited.point.capture && flags == cudaEventWaitExternal;
    if (!is_external || !streams.capture(stream, external_wait(event))) {
      streams.wait(stream, awaited);
    }
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return call([&](Device& gpu) {
    require(function != nullptr);
    gpu.enqueue(stream, host_work([=] { function(data); }));
  });
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void* data,
                                  unsigned flags) {
  return call([&](Device& gpu) {
    require(callback != nullptr && flags == 0);
    gpu.context.streams.require_not_captured(stream);
    gpu.enqueue(stream, host_work([=] { callback(stream, cudaSuccess, data); }));
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return call([&](Device& gpu) {
    require(event != nullptr);
    require_only_flags(flags,
                       cudaEventBlockingSync | cudaEventDisableTiming | cudaEventInterprocess);
    require((flags & cudaEventInterprocess) == 0 || (flags & cudaEventDisableTiming) != 0);
    *event = gpu.context.streams.events.add({flags});
  });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return call([&](Device& gpu) { gpu.context.streams.events.remove(event); });
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t handle, cudaStream_t stream, unsigned flags) {
  return call([&](Device& gpu) {
    require_only_flags(flags, cudaEventRecordExternal);
    Streams& streams = gpu.context.streams;
    Event& event = streams.events.at(handle);
    event.point = flags == cudaEventRecordExternal ? CapturePoint() : streams.at(stream).point;
    if (event.point.capture) {
      event.recorded.reset();
      return;
    }
    gpu.enqueue(stream, recording_of(handle));
  });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return cudaEventRecordWithFlags(event, stream, cudaEventRecordDefault);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return call([&](Device& gpu) { wait_for_event(gpu, event); });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return cudaEventSynchronize(event);
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return call([&](Device& gpu) {
    require(milliseconds != nullptr);
    *milliseconds = milliseconds_between(time_of(wait_for_event(gpu, start)),
                                         time_of(wait_for_event(gpu, end)));
  });
}

}  // extern "C"
}  // namespace ulpgate::sim
