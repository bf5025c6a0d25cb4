// `driver_use SCENARIO [FILE]` is linked with -lcuda, uses the driver API and checks what it gets.
#include <cuda.h>

#include <cstdint>
#include <string>

#include "testing.cuh"

#define EXPECT_DONE(...) EXPECT((__VA_ARGS__) == CUDA_SUCCESS)

namespace {

const char* path = nullptr;

/// Each thread stores `bias` plus `amount`.
constexpr const char* ptx = R"(
.version 8.0
.target sm_80
.address_size 64
.visible .global .u32 bias = 100;
.visible .entry store(.param .u32 amount, .param .u64 out) {
  .reg .b32 %r<4>;
  .reg .b64 %d<3>;
  ld.param.u32 %r0, [amount];
  ld.param.u64 %d0, [out];
  ld.global.u32 %r1, [bias];
  add.u32 %r2, %r0, %r1;
  mov.u32 %r3, %tid.x;
  mad.wide.u32 %d1, %r3, 4, %d0;
  st.global.u32 [%d1], %r2;
  ret;
})";

/// Copies one box of 8 x 4 to `out`, through shared memory.
__global__ void load_box(const __grid_constant__ CUtensorMap map, int* out) {
  __shared__ alignas(128) int box[32];
  __shared__ std::uint64_t barrier;
  const auto target = static_cast<unsigned>(__cvta_generic_to_shared(box));
  const auto full = static_cast<unsigned>(__cvta_generic_to_shared(&barrier));
  if (threadIdx.x == 0) {
    asm volatile(
        "mbarrier.init.shared.b64 [%1], 1;"
        "fence.proxy.async;"
        "mbarrier.arrive.expect_tx.shared.b64 _, [%1], 128;"
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%2, {8, 2}], [%1];" ::"r"(target),
        "r"(full), "l"(&map)
        : "memory");
  }
  __syncthreads();
  // NOLINTNEXTLINE(bugprone-infinite-loop): the assembly sets it
  for (unsigned is_done = 0; is_done == 0;) {
    asm volatile(
        "{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p;}"
        : "=r"(is_done)
        : "r"(full)
        : "memory");
  }
  out[threadIdx.x] = box[threadIdx.x];
}

__global__ void store_cluster_size(unsigned* out) {
  unsigned size = 0;
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(size));
  out[blockIdx.x] = size;
}

void start() {
  CUcontext context = nullptr;
  EXPECT_DONE(cuInit(0));
  EXPECT_DONE(cuDevicePrimaryCtxRetain(&context, 0));
  EXPECT_DONE(cuCtxSetCurrent(context));
}

int first_of(CUdeviceptr values) {
  int first = 0;
  EXPECT_DONE(cuMemcpyDtoH(&first, values, sizeof first));
  return first;
}

void modules() {
  start();
  CUmodule module = nullptr;
  CUfunction store = nullptr;
  CUdeviceptr out = 0;
  CUdeviceptr bias = 0;
  std::string text = ptx;
  EXPECT_DONE(cuModuleLoadData(&module, text.c_str()));
  text.assign(text.size(), '?');
  EXPECT(cuModuleLoadData(&module, text.c_str()) == CUDA_ERROR_INVALID_IMAGE);
  EXPECT(cuModuleGetFunction(&store, module, "absent") == CUDA_ERROR_NOT_FOUND);
  EXPECT_DONE(cuModuleGetFunction(&store, module, "store"));
  EXPECT_DONE(cuMemAlloc(&out, 128));

  int amount = 1;
  void* arguments[] = {&amount, &out};
  EXPECT_DONE(cuLaunchKernel(store, 1, 1, 1, 32, 1, 1, 0, nullptr, arguments, nullptr));
  EXPECT(first_of(out) == 101);

  EXPECT_DONE(cuModuleGetGlobal(&bias, nullptr, module, "bias"));
  EXPECT_DONE(cuMemsetD32(bias, 0x1234, 1));
  struct {
    int amount;
    CUdeviceptr out;
  } packed{2, out};
  std::size_t bytes = sizeof packed;
  void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes,
                   CU_LAUNCH_PARAM_END};
  EXPECT_DONE(cuLaunchKernel(store, 1, 1, 1, 32, 1, 1, 0, nullptr, nullptr, extra));
  EXPECT(first_of(out) == 0x1236);

  constexpr int shared = 64 * 1024;
  constexpr auto most = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  const CUlaunchConfig large{1, 1, 1, 32, 1, 1, shared, nullptr, nullptr, 0};
  EXPECT(cuLaunchKernelEx(&large, store, arguments, nullptr) == CUDA_ERROR_INVALID_VALUE);
  EXPECT_DONE(cuFuncSetAttribute(store, most, shared));
  EXPECT_DONE(cuLaunchKernelEx(&large, store, arguments, nullptr));
  EXPECT_DONE(cuFuncGetAttribute(&amount, most, store));
  EXPECT(amount == shared && first_of(out) == 0x1235);

  EXPECT_DONE(cuModuleUnload(module));
  EXPECT(cuLaunchKernelEx(&large, store, arguments, nullptr) == CUDA_ERROR_INVALID_HANDLE);
  EXPECT_OK(cudaGetLastError());
}

/// Of smallest.cu.
void module_file() {
  start();
  CUmodule module = nullptr;
  CUfunction store_arch = nullptr;
  CUdeviceptr out = 0;
  void* arguments[] = {&out};
  EXPECT(cuModuleLoad(&module, "absent.fatbin") == CUDA_ERROR_FILE_NOT_FOUND);
  EXPECT_DONE(cuModuleLoad(&module, path));
  EXPECT_DONE(cuModuleGetFunction(&store_arch, module, "store_arch"));
  EXPECT_DONE(cuMemAlloc(&out, sizeof(int)));
  EXPECT_DONE(cuLaunchKernel(store_arch, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr));
  std::printf("%d\n", first_of(out));
}

void tensor_map() {
  int* tensor = managed<int>(16 * 16);
  int* out = managed<int>(32);
  for (int i = 0; i < 16 * 16; ++i) {
    tensor[i] = i;
  }
  CUtensorMap map{};
  const cuuint64_t sizes[] = {16, 16};
  const cuuint64_t stride = 16 * sizeof(int);
  const cuuint32_t box[] = {8, 4};
  const cuuint32_t steps[] = {1, 1};
  EXPECT_DONE(cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, out, sizes, &stride,
                                     box, steps, {}, {}, {}, {}));
  EXPECT_DONE(cuTensorMapReplaceAddress(&map, tensor));
  load_box<<<1, 32>>>(map, out);
  EXPECT_DONE(cuCtxSynchronize());
  EXPECT(out[0] == 2 * 16 + 8 && out[31] == 5 * 16 + 15);
}

void clusters() {
  unsigned* out = managed<unsigned>(16);
  void* arguments[] = {static_cast<void*>(&out)};
  CUfunction function = nullptr;
  CUstream stream = nullptr;
  EXPECT_OK(cudaGetFuncBySymbol(&function, reinterpret_cast<void*>(store_cluster_size)));
  EXPECT_DONE(cuStreamCreate(&stream, 0));
  CUlaunchAttribute cluster{};
  cluster.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
  cluster.value.clusterDim = {16, 1, 1};
  const CUlaunchConfig launch{16, 1, 1, 1, 1, 1, 0, stream, &cluster, 1};
  EXPECT(cuLaunchKernelEx(&launch, function, arguments, nullptr) ==
         CUDA_ERROR_INVALID_CLUSTER_SIZE);
  EXPECT_DONE(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));

  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  EXPECT_DONE(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  EXPECT_DONE(cuLaunchKernelEx(&launch, function, arguments, nullptr));
  EXPECT_DONE(cuStreamEndCapture(stream, &graph));
  EXPECT_DONE(cuGraphInstantiate(&executable, graph, 0));
  EXPECT_DONE(cuGraphLaunch(executable, stream));
  EXPECT_DONE(cuStreamSynchronize(stream));
  EXPECT(out[15] == 16);

  EXPECT_DONE(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH, 4));
  EXPECT_DONE(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT, 1));
  EXPECT_DONE(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH, 1));
  store_cluster_size<<<16, 1>>>(out);
  EXPECT_OK(cudaDeviceSynchronize());
  EXPECT(out[15] == 4);
}

void lacking() {
  start();
  CUdeviceptr reserved = 0;
  cuMemAddressReserve(&reserved, 1 << 21, 0, 0, 0);
}

}  // namespace

int main(int count, char** arguments) {
  path = arguments[count - 1];
  return run_scenario(count, arguments,
                      {SCENARIO(modules), SCENARIO(module_file), SCENARIO(tensor_map),
                       SCENARIO(clusters), SCENARIO(lacking)});
}
