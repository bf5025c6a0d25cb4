// `waits SCENARIO` uses streams correctly. With `faulty` after it, it leaves out one wait.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "testing.cuh"

namespace {

constexpr int count = 2048;
constexpr std::size_t bytes = count * sizeof(int);
bool is_faulty = false;

__global__ void produce(int* values, int first, int step = 1) {
  const auto i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  values[i * step] = first + i;
}

__global__ void consume(int* doubles, const int* values) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  doubles[i] = 2 * values[i];
}

__global__ void consume_early(int* doubles, const int* values, bool waits_first) {
  const int too_early = waits_first ? 0 : values[threadIdx.x];
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
  doubles[threadIdx.x] = too_early + values[threadIdx.x];
}

__global__ void tally(int* total) {
  atomicAdd(total, 1);
}

__global__ void produce_and_signal(int* values, volatile int* flag) {
  values[threadIdx.x] = 7;
  __threadfence_system();
  __syncthreads();
  if (threadIdx.x == 0) {
    *flag = 1;
  }
}

__global__ void await_and_consume(int* doubles, const int* values, const volatile int* flag) {
  while (*flag == 0) {
  }
  __threadfence();
  doubles[threadIdx.x] = 2 * values[threadIdx.x];
}

/// Every call fails after a finding, and the program then goes on to print that.
void expect_ok_until_found(cudaError_t status) {
  EXPECT(status == cudaSuccess || status == cudaErrorLaunchFailure);
}

int* on_device() {
  int* memory = nullptr;
  expect_ok_until_found(cudaMalloc(&memory, bytes));
  return memory;
}

int* pinned() {
  int* memory = nullptr;
  EXPECT_OK(cudaMallocHost(&memory, bytes));
  return memory;
}

cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream = nullptr;
  expect_ok_until_found(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

cudaEvent_t recorded_in(cudaStream_t stream) {
  cudaEvent_t event = nullptr;
  EXPECT_OK(cudaEventCreate(&event));
  EXPECT_OK(cudaEventRecord(event, stream));
  return event;
}

void fill(int* values, cudaStream_t stream, int first = 1) {
  produce<<<count / 256, 256, 0, stream>>>(values, first);
}

void use(const int* values, cudaStream_t stream) {
  consume<<<count / 256, 256, 0, stream>>>(on_device(), values);
}

/// The host reads what `fill` wrote.
void expect_filled(const volatile int* values) {
  EXPECT(values[5] == 6);
}

void event_between_streams() {
  int* values = on_device();
  cudaStream_t first = new_stream();
  cudaStream_t second = new_stream();
  cudaEvent_t too_early = recorded_in(first);
  fill(values, first);
  EXPECT_OK(cudaStreamWaitEvent(second, is_faulty ? too_early : recorded_in(first)));
  use(values, second);
}

void overwritten_input() {
  int* values = on_device();
  cudaStream_t first = new_stream();
  cudaStream_t second = new_stream();
  fill(values, first);
  EXPECT_OK(cudaStreamSynchronize(first));
  use(values, first);
  EXPECT_OK(cudaStreamSynchronize(is_faulty ? second : first));
  cudaMemcpyAsync(values, pinned(), bytes, cudaMemcpyHostToDevice, second);
}

void legacy_stream() {
  int* values = on_device();
  std::vector<int> host(count);
  cudaStream_t stream = new_stream(is_faulty ? cudaStreamNonBlocking : cudaStreamDefault);
  fill(values, stream);
  EXPECT_OK(cudaStreamDestroy(stream));
  cudaMemcpy(host.data(), values, bytes, cudaMemcpyDeviceToHost);
  fill(values, cudaStreamLegacy, 2);
  use(values, new_stream(cudaStreamDefault));
}

void two_blocking_streams() {
  int* values = on_device();
  fill(values, new_stream(cudaStreamDefault));
  if (!is_faulty) {
    recorded_in(cudaStreamLegacy);
  }
  use(values, new_stream(cudaStreamDefault));
}

/// Built for per-thread default streams, this lacks a wait even without `faulty`.
void null_stream() {
  int* values = on_device();
  fill(values, nullptr);
  use(values, new_stream(cudaStreamDefault));
}

void per_thread_streams() {
  int* values = on_device();
  fill(values, cudaStreamPerThread);
  if (!is_faulty) {
    EXPECT_OK(cudaStreamSynchronize(cudaStreamPerThread));
  }
  std::thread([&] { use(values, cudaStreamPerThread); }).join();
}

void slices() {
  constexpr int slice = 100;  // so that neighbours share a line and a page
  int* values = on_device();
  int* results = pinned();
  std::vector<cudaStream_t> streams;
  for (int start = 0; start + slice <= count; start += slice) {
    cudaStream_t stream = streams.emplace_back(new_stream());
    produce<<<1, slice + (is_faulty ? 1 : 0), 0, stream>>>(values + start, 1);
    cudaMemcpyAsync(results + start, values + start, slice * sizeof(int), cudaMemcpyDefault,
                    stream);
  }
  for (std::size_t i = 0; i < streams.size() && !is_faulty; ++i) {
    EXPECT_OK(cudaStreamSynchronize(streams[i]));
    expect_filled(results + i * slice);
    // A system call would fail on a protected page.
    int ends[2] = {};
    EXPECT(pipe(ends) == 0 && write(ends[1], results + i * slice, slice) == slice);
  }
}

void interleaved() {
  int* values = on_device();
  produce<<<4, 256, 0, new_stream()>>>(values, 1, 2);
  produce<<<4, 256, 0, new_stream()>>>(values + (is_faulty ? 0 : 1), 2, 2);
}

void same_values() {
  int* values = on_device();
  cudaStream_t second = new_stream();
  fill(values, new_stream());
  fill(values, second, is_faulty ? 2 : 1);
  use(values, second);
}

void cleared_counter() {
  int* total = on_device();
  EXPECT_OK(cudaMemset(total, 0, sizeof(int)));
  if (!is_faulty) {
    EXPECT_OK(cudaStreamSynchronize(nullptr));
  }
  tally<<<2, 32, 0, new_stream()>>>(total);
  tally<<<2, 32, 0, new_stream()>>>(total);
}

void pageable_copies() {
  int* values = on_device();
  std::vector<int> host(count, 3);
  cudaStream_t stream = new_stream();
  EXPECT_OK(cudaMemcpy(values, host.data(), bytes, cudaMemcpyHostToDevice));
  use(values, stream);
  host.assign(count, 4);
  EXPECT_OK(cudaMemcpyAsync(values, host.data(), bytes, cudaMemcpyHostToDevice, stream));
  host.assign(count, 5);
  if (!is_faulty) {
    EXPECT_OK(cudaMemcpyAsync(host.data(), values, bytes, cudaMemcpyDeviceToHost, stream));
    EXPECT(host[0] == 4);
  }
  use(values, new_stream());
}

void pooled_memory() {
  int* values = nullptr;
  cudaStream_t first = new_stream();
  cudaStream_t second = new_stream();
  EXPECT_OK(cudaMallocAsync(&values, bytes, first));
  EXPECT_OK(cudaStreamWaitEvent(second, recorded_in(first)));
  fill(values, second);
  if (!is_faulty) {
    EXPECT_OK(cudaStreamWaitEvent(first, recorded_in(second)));
  }
  cudaFreeAsync(values, first);
}

void graph_branches() {
  int* values = on_device();
  int* doubles = on_device();
  cudaStream_t origin = new_stream();
  cudaStream_t side = new_stream();
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  EXPECT_OK(cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal));
  cudaEvent_t too_early = recorded_in(origin);
  fill(values, origin);
  EXPECT_OK(cudaStreamWaitEvent(side, is_faulty ? too_early : recorded_in(origin)));
  consume<<<1, 256, 0, side>>>(doubles, values);
  tally<<<1, 1, 0, side>>>(doubles);
  EXPECT_OK(cudaStreamWaitEvent(origin, recorded_in(side)));
  EXPECT_OK(cudaStreamEndCapture(origin, &graph));
  EXPECT_OK(cudaGraphInstantiate(&executable, graph));
  // Launches of one graph never overlap, whatever their streams.
  cudaGraphLaunch(executable, origin);
  cudaGraphLaunch(executable, side);
  use(values, side);
}

void external_event() {
  int* values = on_device();
  int* doubles = on_device();
  cudaStream_t first = new_stream();
  cudaStream_t second = new_stream();
  cudaEvent_t event = recorded_in(first);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  EXPECT_OK(cudaStreamBeginCapture(second, cudaStreamCaptureModeGlobal));
  EXPECT_OK(cudaStreamWaitEvent(second, event, cudaEventWaitExternal));
  consume<<<1, 256, 0, second>>>(doubles, values);
  EXPECT_OK(cudaStreamEndCapture(second, &graph));
  EXPECT_OK(cudaGraphInstantiate(&executable, graph));
  fill(values, first);
  if (!is_faulty) {
    EXPECT_OK(cudaEventRecord(event, first));
  }
  cudaGraphLaunch(executable, second);
}

/// A counter whose old value nobody looks at orders nothing.
void shared_counter() {
  int* values = on_device();
  int* total = on_device();
  EXPECT_OK(cudaMemset(total, 0, sizeof(int)));
  EXPECT_OK(cudaDeviceSynchronize());
  cudaStream_t first = new_stream();
  cudaStream_t second = is_faulty ? new_stream() : first;
  fill(values, first);
  tally<<<1, 1, 0, first>>>(total);
  tally<<<1, 1, 0, second>>>(total);
  consume<<<1, 32, 0, second>>>(on_device(), values);
}

void dependent_launch() {
  int* values = on_device();
  cudaStream_t stream = new_stream();
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t configuration{1, 256, 0, stream, &overlap, 1};
  fill(values, stream);
  cudaLaunchKernelEx(&configuration, consume_early, on_device(), values, !is_faulty);
}

void managed_result() {
  int* total = managed<int>(1);
  tally<<<2, 32>>>(total);
  if (!is_faulty) {
    EXPECT_OK(cudaDeviceSynchronize());
  }
  EXPECT(*total == 64);
  std::exit(0);  // with no further call
}

void pinned_result() {
  int* values = on_device();
  int* results = pinned();
  cudaStream_t stream = new_stream();
  fill(values, stream);
  cudaEvent_t too_early = recorded_in(stream);
  EXPECT_OK(cudaMemcpyAsync(results, values, bytes, cudaMemcpyDeviceToHost, stream));
  EXPECT_OK(cudaEventSynchronize(is_faulty ? too_early : recorded_in(stream)));
  expect_filled(results);
}

void reused_staging() {
  int* staging = pinned();
  cudaStream_t stream = new_stream();
  staging[5] = 6;
  int* values = on_device();
  EXPECT_OK(cudaMemcpyAsync(values, staging, bytes, cudaMemcpyHostToDevice, stream));
  use(values, stream);
  expect_filled(staging);
  if (!is_faulty) {
    EXPECT_OK(cudaStreamSynchronize(stream));
  }
  std::fill_n(staging, count, 9);
}

void registered_result() {
  auto* results = static_cast<int*>(std::aligned_alloc(bytes, bytes));
  EXPECT_OK(cudaHostRegister(results, bytes, cudaHostRegisterMapped));
  fill(results, new_stream());
  if (!is_faulty) {
    EXPECT_OK(cudaHostUnregister(results));
  }
  expect_filled(results);
}

/// Each of these tells the host that the stream's work is done.
void other_waits() {
  using Wait = void (*)(cudaStream_t);
  const std::initializer_list<Wait> waits = {
      [](cudaStream_t stream) { EXPECT_OK(cudaStreamQuery(stream)); },
      [](cudaStream_t stream) { EXPECT_OK(cudaEventQuery(recorded_in(stream))); },
      [](cudaStream_t /*stream*/) { EXPECT_OK(cudaFree(on_device())); },
      [](cudaStream_t /*stream*/) { EXPECT_OK(cudaFreeHost(pinned())); },
      [](cudaStream_t stream) { std::thread(cudaStreamSynchronize, stream).join(); },
#ifndef CUDA_API_PER_THREAD_DEFAULT_STREAM
      [](cudaStream_t /*stream*/) {
        EXPECT_OK(cudaMemcpy(on_device(), pinned(), bytes, cudaMemcpyDefault));
      },
#endif
      [](cudaStream_t stream) {
        std::atomic<bool> is_done = false;
        const auto tell = [](void* flag) { *static_cast<std::atomic<bool>*>(flag) = true; };
        EXPECT_OK(cudaLaunchHostFunc(stream, tell, &is_done));
        while (!is_done) {
        }
      }};
  for (const Wait wait : waits) {
    int* values = managed<int>(count);
    cudaStream_t stream = new_stream(cudaStreamDefault);
    fill(values, stream);
    wait(stream);
    expect_filled(values);
    fill(values, new_stream(), 2);
  }
}

void host_function() {
  int* values = managed<int>(count);
  cudaStream_t stream = new_stream();
  fill(values, stream);
  const auto look = [](void* filled) { expect_filled(static_cast<int*>(filled)); };
  EXPECT_OK(cudaLaunchHostFunc(is_faulty ? new_stream() : stream, look, values));
}

void flags() {
  int* values = on_device();
  int* flag = on_device();
  EXPECT_OK(cudaMemset(flag, 0, sizeof(int)));
  EXPECT_OK(cudaDeviceSynchronize());
  produce_and_signal<<<1, 32, 0, new_stream()>>>(values, flag);
  await_and_consume<<<1, 32, 0, new_stream()>>>(on_device(), values, flag);

  int* results = managed<int>(32);
  volatile int* for_host = managed<int>(1);
  produce_and_signal<<<1, 32, 0, new_stream()>>>(results, for_host);
  while (*for_host == 0) {
  }
  EXPECT(results[31] == 7);
}

/// The handler that guards memory must leave a true crash as it is.
void crash() {
  fill(managed<int>(count), nullptr);
  *static_cast<volatile int*>(on_device()) = 1;
}

}  // namespace

int main(int words, char** arguments) {
  is_faulty = words > 2;
  const int status = run_scenario(words, arguments,
                                  {SCENARIO(event_between_streams),
                                   SCENARIO(overwritten_input),
                                   SCENARIO(legacy_stream),
                                   SCENARIO(two_blocking_streams),
                                   SCENARIO(null_stream),
                                   SCENARIO(per_thread_streams),
                                   SCENARIO(slices),
                                   SCENARIO(interleaved),
                                   SCENARIO(same_values),
                                   SCENARIO(cleared_counter),
                                   SCENARIO(pageable_copies),
                                   SCENARIO(pooled_memory),
                                   SCENARIO(graph_branches),
                                   SCENARIO(external_event),
                                   SCENARIO(shared_counter),
                                   SCENARIO(dependent_launch),
                                   SCENARIO(managed_result),
                                   SCENARIO(pinned_result),
                                   SCENARIO(reused_staging),
                                   SCENARIO(registered_result),
                                   SCENARIO(other_waits),
                                   SCENARIO(host_function),
                                   SCENARIO(flags),
                                   SCENARIO(crash)});
  std::puts(cudaGetErrorName(cudaDeviceSynchronize()));
  return status;
}
