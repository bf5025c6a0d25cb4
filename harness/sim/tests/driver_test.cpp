// The driver's functions that need no kernel, as a program that links to the stand-in sees them.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <gmock/gmock.h>

#include <array>

#include "harness/sim/hooks.h"

namespace ulpgate::sim {
namespace {

TEST(DriverEntryPoints, AreTheFormsOfTheVersionThatIsAskedFor) {
  const auto entry_point = [](const char* name, int version, cuuint64_t flags = 0) {
    void* address = nullptr;
    EXPECT_EQ(cuGetProcAddress(name, &address, version, flags, nullptr), CUDA_SUCCESS);
    return address;
  };
  const auto symbol = [](const char* name) { return ::dlsym(RTLD_DEFAULT, name); };
  ASSERT_NE(symbol("cuMemcpyHtoD_v2_ptds"), nullptr);
  EXPECT_EQ(entry_point("cuMemAlloc", 12000), symbol("cuMemAlloc_v2"));
  EXPECT_EQ(entry_point("cuMemAlloc", 3000), symbol("cuMemAlloc"));
  EXPECT_EQ(entry_point("cuCtxCreate", 11000), symbol("cuCtxCreate_v2"));
  EXPECT_EQ(entry_point("cuMemcpyHtoD", 12000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM),
            symbol("cuMemcpyHtoD_v2_ptds"));

  void* address = symbol("cuInit");
  CUdriverProcAddressQueryResult result{};
  EXPECT_EQ(cuGetProcAddress("cuTensorMapEncodeTiled", &address, 11080, 0, &result), CUDA_SUCCESS);
  EXPECT_EQ(result, CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
  EXPECT_EQ(address, nullptr);
  EXPECT_EQ(cuGetProcAddress("cuAbsent", &address, 12000, 0, &result), CUDA_SUCCESS);
  EXPECT_EQ(result, CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
}

TEST(DriverErrors, HaveNamesAndLeaveTheRuntimesLastErrorAlone) {
  const char* text = nullptr;
  CUdevice handle = 0;
  EXPECT_EQ(cuDeviceGet(&handle, 1), CUDA_ERROR_INVALID_DEVICE);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  EXPECT_EQ(cuGetErrorName(CUDA_ERROR_INVALID_CLUSTER_SIZE, &text), CUDA_SUCCESS);
  EXPECT_STREQ(text, "CUDA_ERROR_INVALID_CLUSTER_SIZE");
  EXPECT_EQ(cuGetErrorString(CUDA_ERROR_OUT_OF_MEMORY, &text), CUDA_SUCCESS);
  EXPECT_STREQ(text, "out of memory");
  EXPECT_EQ(cuIpcCloseMemHandle(0), CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_THAT(ulpgate_sim_finding(), ::testing::HasSubstr("lacks cuIpcCloseMemHandle"));
}

TEST(DriverContexts, FormAStackOnWhichTheRuntimePutsThePrimaryOne) {
  const auto current = [] {
    CUcontext context = nullptr;
    cuCtxGetCurrent(&context);
    return context;
  };
  CUcontext primary = nullptr;
  CUcontext popped = nullptr;
  ASSERT_EQ(cuDevicePrimaryCtxRetain(&primary, 0), CUDA_SUCCESS);
  EXPECT_EQ(current(), nullptr);
  ASSERT_EQ(cudaFree(nullptr), cudaSuccess);
  EXPECT_EQ(current(), primary);
  EXPECT_EQ(cuCtxPopCurrent(&popped), CUDA_SUCCESS);
  EXPECT_EQ(popped, primary);
  EXPECT_EQ(cuCtxPopCurrent(&popped), CUDA_ERROR_INVALID_CONTEXT);
  EXPECT_EQ(cuCtxPushCurrent(nullptr), CUDA_ERROR_INVALID_CONTEXT);
}

TEST(DriverMemory, IsFilledCopiedAndDescribed) {
  CUdeviceptr memory = 0;
  EXPECT_EQ(cuMemAlloc(&memory, 0), CUDA_ERROR_INVALID_VALUE);
  ASSERT_EQ(cuMemAlloc(&memory, 32), CUDA_SUCCESS);
  EXPECT_EQ(cuMemsetD8(memory, 0, 32), CUDA_SUCCESS);
  EXPECT_EQ(cuMemsetD2D16(memory + 2, 16, 0x0102, 1, 2), CUDA_SUCCESS);
  std::array<std::uint16_t, 4> host{};
  CUDA_MEMCPY2D copy{};  // NOLINT(bugprone-invalid-enum-default-initialization)
  copy.srcMemoryType = CU_MEMORYTYPE_DEVICE;
  copy.srcDevice = memory;
  copy.srcXInBytes = 2;
  copy.srcPitch = 16;
  copy.dstMemoryType = CU_MEMORYTYPE_HOST;
  copy.dstHost = host.data();
  copy.dstPitch = copy.WidthInBytes = 4;
  copy.Height = 2;
  EXPECT_EQ(cuMemcpy2D(&copy), CUDA_SUCCESS);
  EXPECT_THAT(host, ::testing::ElementsAre(0x0102, 0, 0x0102, 0));

  CUdeviceptr start = 0;
  constexpr auto range_start = CU_POINTER_ATTRIBUTE_RANGE_START_ADDR;
  EXPECT_EQ(cuPointerGetAttribute(&start, range_start, memory + 31), CUDA_SUCCESS);
  EXPECT_EQ(start, memory);
  EXPECT_EQ(cuMemFree(memory), CUDA_SUCCESS);
  EXPECT_EQ(cuPointerGetAttribute(&start, range_start, memory), CUDA_ERROR_INVALID_VALUE);
}

TEST(DriverTensorMaps, NeedHopper) {
  ::setenv(arch_variable, "sm_89", 1);
  CUtensorMap map{};
  EXPECT_EQ(cuTensorMapReplaceAddress(&map, nullptr), CUDA_ERROR_NOT_SUPPORTED);
}

}  // namespace
}  // namespace ulpgate::sim
