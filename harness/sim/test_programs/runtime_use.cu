// `runtime_use SCENARIO` uses the parts of the runtime that need kernels, and checks what it gets.
#include "testing.cuh"

namespace {

__constant__ int coefficients[4] = {1, 2, 3, 4};
__device__ int total = 100;
__managed__ int shared_with_host[2] = {7, 0};

__global__ void scale(int* values, int factor) {
  values[threadIdx.x] *= factor;
}

__global__ void add(int* values, int amount) {
  values[threadIdx.x] += amount;
}

__global__ void sum_coefficients() {
  atomicAdd(&total, coefficients[threadIdx.x]);
}

__global__ void double_managed() {
  shared_with_host[1] = 2 * shared_with_host[0];
}

__global__ void __launch_bounds__(128) through_shared(int* values, int last) {
  __shared__ int fixed[256];
  extern __shared__ int dynamic[];
  fixed[values[1]] = 5;
  dynamic[last] = fixed[values[2]];
  values[0] = dynamic[last - values[3]];
}

void symbols() {
  const int two[2] = {30, 40};
  int result = 0;
  std::size_t bytes = 0;
  EXPECT_OK(cudaMemcpyToSymbol(coefficients, two, sizeof two, 2 * sizeof(int)));
  sum_coefficients<<<1, 4>>>();
  EXPECT_OK(cudaMemcpyFromSymbolAsync(&result, total, sizeof result));
  EXPECT_OK(cudaDeviceSynchronize());
  EXPECT(result == 173);
  EXPECT_OK(cudaGetSymbolSize(&bytes, coefficients));
  EXPECT(bytes == 16);
  EXPECT(cudaMemcpyToSymbol(coefficients, two, sizeof two, 12) == cudaErrorInvalidValue);
  EXPECT(cudaMemcpyToSymbol(result, two, sizeof result) == cudaErrorInvalidSymbol);
  EXPECT(cudaMemcpyToSymbol(total, two, 4, 0, cudaMemcpyDeviceToHost) ==
         cudaErrorInvalidMemcpyDirection);
}

void managed_variables() {
  shared_with_host[0] += 1;
  double_managed<<<1, 1>>>();
  EXPECT_OK(cudaDeviceSynchronize());
  EXPECT(shared_with_host[1] == 16);
  int copy[2] = {};
  EXPECT_OK(cudaMemcpyFromSymbol(copy, shared_with_host, sizeof copy));
  EXPECT(copy[0] == 8);
  cudaPointerAttributes attributes{};
  EXPECT_OK(cudaPointerGetAttributes(&attributes, shared_with_host));
  EXPECT(attributes.type == cudaMemoryTypeManaged);
}

void host_memory() {
  int* pinned = nullptr;
  int* mapped = nullptr;
  static int registered[2] = {3, 4};
  EXPECT_OK(cudaMallocHost(&pinned, sizeof registered));
  EXPECT_OK(cudaHostRegister(registered, sizeof registered, cudaHostRegisterMapped));
  EXPECT_OK(cudaHostGetDevicePointer(&mapped, registered, 0));
  pinned[0] = pinned[1] = 5;
  scale<<<1, 2>>>(pinned, 2);
  scale<<<1, 2>>>(mapped, 3);
  EXPECT_OK(cudaDeviceSynchronize());
  EXPECT(pinned[1] == 10 && registered[1] == 12);
}

void attributes_and_occupancy() {
  cudaFuncAttributes attributes{};
  EXPECT_OK(cudaFuncGetAttributes(&attributes, through_shared));
  EXPECT(attributes.sharedSizeBytes == 1024 && attributes.maxThreadsPerBlock == 128);
  EXPECT(attributes.ptxVersion == 80 && attributes.binaryVersion == 90);
  EXPECT(attributes.maxDynamicSharedSizeBytes == 47 * 1024);

  constexpr int bytes = 100 * 1024;
  int* values = managed<int>(4);
  through_shared<<<1, 1, bytes>>>(values, bytes / 4 - 1);
  EXPECT(cudaGetLastError() == cudaErrorInvalidValue);
  constexpr auto most = cudaFuncAttributeMaxDynamicSharedMemorySize;
  EXPECT(cudaFuncSetAttribute(through_shared, most, 227 * 1024) == cudaErrorInvalidValue);
  EXPECT_OK(cudaFuncSetAttribute(through_shared, most, bytes));
  through_shared<<<1, 1, bytes>>>(values, bytes / 4 - 1);
  EXPECT_OK(cudaDeviceSynchronize());
  EXPECT(values[0] == 5);

  // An H100's multiprocessor has 2,048 threads and 228 KiB, of which each block wastes one.
  int blocks = 0;
  int threads = 0;
  EXPECT_OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, scale, 256, 0));
  EXPECT(blocks == 8);
  EXPECT_OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, through_shared, 32, bytes));
  EXPECT(blocks == 2);
  std::size_t available = 0;
  EXPECT_OK(cudaOccupancyAvailableDynamicSMemPerBlock(&available, through_shared, 4, 32));
  EXPECT(available == 55 * 1024);
  EXPECT_OK(cudaOccupancyMaxPotentialBlockSize(&blocks, &threads, scale));
  EXPECT(threads == 1024 && blocks == 2 * 132);
}

void launch_forms() {
  int* value = managed<int>(1);
  int amount = 3;
  void* arguments[] = {static_cast<void*>(&value), &amount};
  EXPECT_OK(cudaLaunchKernel(add, 1, 1, arguments));
#if CUDART_VERSION >= 12010
  cudaKernel_t handle = nullptr;
  EXPECT_OK(cudaGetKernel(&handle, add));
  amount = 0;
  EXPECT_OK(cudaLaunchKernel(static_cast<const void*>(handle), 1, 1, arguments, 0, nullptr));
#endif
  cudaLaunchConfig_t configuration{1, 1, 0, cudaStreamPerThread, nullptr, 0};
  EXPECT_OK(cudaLaunchKernelEx(&configuration, scale, value, 5));
  EXPECT_OK(cudaDeviceSynchronize());
  EXPECT(*value == 15);
  EXPECT(cudaLaunchCooperativeKernel(add, 100000, 1, arguments) ==
         cudaErrorCooperativeLaunchTooLarge);
  EXPECT(cudaLaunchKernel(static_cast<void*>(value), 1, 1, arguments) ==
         cudaErrorInvalidDeviceFunction);
}

void fork_and_join(cudaStream_t stream, int* values, int amount) {
  cudaStream_t side = nullptr;
  cudaEvent_t event = nullptr;
  EXPECT_OK(cudaStreamCreate(&side));
  EXPECT_OK(cudaEventCreate(&event));
  add<<<1, 1, 0, stream>>>(values, amount);
  EXPECT_OK(cudaEventRecord(event, stream));
  EXPECT_OK(cudaStreamWaitEvent(side, event));
  scale<<<1, 1, 0, side>>>(values, 2);
  EXPECT_OK(cudaEventRecord(event, side));
  EXPECT_OK(cudaStreamWaitEvent(stream, event));
}

cudaGraph_t captured(cudaStream_t stream, int* values, int amount) {
  cudaGraph_t graph = nullptr;
  EXPECT_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  fork_and_join(stream, values, amount);
  EXPECT_OK(cudaStreamEndCapture(stream, &graph));
  return graph;
}

void graphs() {
  int* value = managed<int>(1);
  cudaStream_t stream = nullptr;
#ifndef CUDA_API_PER_THREAD_DEFAULT_STREAM
  EXPECT_OK(cudaStreamCreate(&stream));
#endif
  cudaGraphExec_t executable = nullptr;
  EXPECT_OK(cudaGraphInstantiate(&executable, captured(stream, value, 1)));
  EXPECT(*value == 0);
  EXPECT_OK(cudaGraphLaunch(executable, stream));
  EXPECT_OK(cudaGraphLaunch(executable, stream));
  cudaGraphExecUpdateResultInfo outcome{};
  EXPECT_OK(cudaGraphExecUpdate(executable, captured(stream, value, 10), &outcome));
  EXPECT_OK(cudaGraphLaunch(executable, stream));
  EXPECT_OK(cudaStreamSynchronize(stream));
  EXPECT(*value == 32);
}

void sticky_errors() {
  int* value = managed<int>(1);
  int count = 0;
  scale<<<1, 1>>>(nullptr, 2);
  EXPECT_OK(cudaGetLastError());
  EXPECT(cudaDeviceSynchronize() == cudaErrorIllegalAddress);
  EXPECT(cudaGetLastError() == cudaErrorIllegalAddress);
  EXPECT(cudaFree(value) == cudaErrorIllegalAddress);
  EXPECT_OK(cudaGetDeviceCount(&count));
  EXPECT_OK(cudaDeviceReset());
  EXPECT(cudaFree(value) == cudaErrorInvalidValue);
  symbols();
  std::puts("recovered");
}

void checked_launch() {
  add<<<1, 2048>>>(managed<int>(2048), 1);
  EXPECT_OK(cudaDeviceSynchronize());
  EXPECT(cudaPeekAtLastError() == cudaErrorInvalidValue);
}

void unchecked_launch() {
  add<<<1, 2048>>>(managed<int>(2048), 1);
  EXPECT_OK(cudaDeviceSynchronize());
}

void stale_stream() {
  cudaStream_t stream = nullptr;
  EXPECT_OK(cudaStreamCreate(&stream));
  EXPECT_OK(cudaStreamDestroy(stream));
  add<<<1, 1, 0, stream>>>(managed<int>(1), 1);
}

void empty_launch() {
  add<<<0, 32>>>(nullptr, 1);
}

void careless_copies() {
  int* values = nullptr;
  int host[4] = {};
  EXPECT_OK(cudaMalloc(&values, 3 * sizeof(int)));
  EXPECT_OK(cudaMemset(values, 0, sizeof(int)));
  add<<<1, 1>>>(values, 1);
  cudaMemcpy(host, values, sizeof host, cudaMemcpyDeviceToHost);
  EXPECT_OK(cudaMemcpy(host, values, 3 * sizeof(int), cudaMemcpyDeviceToHost));
}

/// The last block waits for the host, and the others for that block.
__global__ void relay(const volatile int* from_host) {
  volatile int* relayed = &total;
  if (blockIdx.x + 1 == gridDim.x) {
    while (*from_host == 0) {
    }
    *relayed = 0;
  }
  while (*relayed != 0) {
  }
}

void wait_for_host() {
  int* flag = managed<int>(1);
  *flag = 0;
  relay<<<3, 32>>>(flag);
  *flag = 1;
  cudaDeviceSynchronize();
}

void texture() {
  cudaArray_t array = nullptr;
  const cudaChannelFormatDesc format{32, 0, 0, 0, cudaChannelFormatKindFloat};
  cudaMallocArray(&array, &format, 16);
}

}  // namespace

int main(int count, char** arguments) {
  return run_scenario(count, arguments,
                      {SCENARIO(symbols), SCENARIO(managed_variables), SCENARIO(host_memory),
                       SCENARIO(attributes_and_occupancy), SCENARIO(launch_forms), SCENARIO(graphs),
                       SCENARIO(sticky_errors), SCENARIO(checked_launch),
                       SCENARIO(unchecked_launch), SCENARIO(stale_stream), SCENARIO(empty_launch),
                       SCENARIO(careless_copies), SCENARIO(wait_for_host), SCENARIO(texture)});
}
