// The driver's functions for streams, events and captured graphs. Their handles and flags are the
// runtime's.
#include "harness/sim/driver/call.h"

namespace ulpgate::sim {
extern "C" {

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return through(cudaStreamCreateWithFlags, stream, flags);
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int priority) {
  return through(cudaStreamCreateWithPriority, stream, flags, priority);
}

CUresult cuStreamDestroy(CUstream stream) {
  return through(cudaStreamDestroy, stream);
}

CUresult cuStreamGetFlags(CUstream stream, unsigned* flags) {
  return through(cudaStreamGetFlags, stream, flags);
}

CUresult cuStreamGetPriority(CUstream stream, int* priority) {
  return through(cudaStreamGetPriority, stream, priority);
}

CUresult cuStreamGetId(CUstream stream, unsigned long long* id) {
  return through(cudaStreamGetId, stream, id);
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return driver_call([&](Device& gpu) {
    gpu.context.streams.at(stream);
    given(context) = current_context();
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return through(cudaStreamSynchronize, stream);
}

CUresult cuStreamQuery(CUstream stream) {
  return through(cudaStreamQuery, stream);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return through(cudaStreamWaitEvent, stream, event, flags);
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  return through(cudaLaunchHostFunc, stream, function, data);
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return through(cudaEventCreateWithFlags, event, flags);
}

CUresult cuEventDestroy(CUevent event) {
  return through(cudaEventDestroy, event);
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return through(cudaEventRecord, event, stream);
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
  return through(cudaEventRecordWithFlags, event, stream, flags);
}

CUresult cuEventSynchronize(CUevent event) {
  return through(cudaEventSynchronize, event);
}

CUresult cuEventQuery(CUevent event) {
  return through(cudaEventQuery, event);
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return through(cudaEventElapsedTime, milliseconds, start, end);
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return through(cudaStreamBeginCapture, stream, static_cast<cudaStreamCaptureMode>(mode));
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return through(cudaStreamEndCapture, stream, graph);
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  cudaStreamCaptureStatus found{};
  const CUresult outcome =
      through(cudaStreamIsCapturing, stream, status == nullptr ? nullptr : &found);
  set_if_wanted(status, static_cast<CUstreamCaptureStatus>(found));
  return outcome;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph,
                                     unsigned long long flags) {
  return through(cudaGraphInstantiateWithFlags, executable, graph, flags);
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return through(cudaGraphLaunch, executable, stream);
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return through(cudaGraphExecDestroy, executable);
}

CUresult cuGraphDestroy(CUgraph graph) {
  return through(cudaGraphDestroy, graph);
}

}  // extern "C"
}  // namespace ulpgate::sim
