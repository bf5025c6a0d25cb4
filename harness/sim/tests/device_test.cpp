// Errors and the device's description, as a program that links to the stand-in sees them.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <gmock/gmock.h>

#include <thread>

#include "harness/base/process.h"
#include "harness/base/text.h"
#include "harness/sim/hooks.h"

namespace ulpgate::sim {
namespace {

using ::testing::HasSubstr;

TEST(RuntimeErrors, HaveTheNamesAndStringsOfNvidiasRuntime) {
  void* real = ::dlopen(ULPGATE_REAL_RUNTIME, RTLD_NOW);
  ASSERT_NE(real, nullptr) << ::dlerror();
  using Text = const char* (*)(cudaError_t);
  const auto real_name = reinterpret_cast<Text>(::dlsym(real, "cudaGetErrorName"));
  const auto real_string = reinterpret_cast<Text>(::dlsym(real, "cudaGetErrorString"));
  ASSERT_NE(real_name, &cudaGetErrorName);
  int strings = 0;
  for (int code = 0; code <= cudaErrorApiFailureBase; ++code) {
    const auto status = static_cast<cudaError_t>(code);
    EXPECT_STREQ(cudaGetErrorName(status), real_name(status));
    if (std::string_view(cudaGetErrorString(status)) != cudaGetErrorName(status)) {
      EXPECT_STREQ(cudaGetErrorString(status), real_string(status));
      ++strings;
    }
  }
  EXPECT_GE(strings, 40);
}

TEST(RuntimeErrors, EachThreadKeepsItsLastUntilItAsks) {
  EXPECT_EQ(cudaSetDevice(1), cudaErrorInvalidDevice);
  EXPECT_EQ(cudaSetDevice(0), cudaSuccess);
  std::thread([] { EXPECT_EQ(cudaGetLastError(), cudaSuccess); }).join();
  EXPECT_EQ(cudaPeekAtLastError(), cudaErrorInvalidDevice);
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidDevice);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

TEST(RuntimeFunctions, AllOfNvidiasExistAndThoseThatAreLackingRefuseByName) {
  const Finished listing = run({"nm", "--dynamic", "--defined-only", ULPGATE_REAL_RUNTIME});
  int functions = 0;
  for (const std::string& line : split(listing.out, '\n')) {
    if (const std::size_t start = line.find(" T "); start != std::string::npos) {
      const std::string name = split(line.substr(start + 3), '@').front();
      EXPECT_NE(::dlsym(RTLD_DEFAULT, name.c_str()), nullptr) << name;
      ++functions;
    }
  }
  EXPECT_GT(functions, 300);
  EXPECT_EQ(cudaIpcCloseMemHandle(nullptr), cudaErrorNotSupported);
  EXPECT_THAT(ulpgate_sim_finding(), HasSubstr("lacks cudaIpcCloseMemHandle"));
  EXPECT_EQ(cudaDeviceReset(), cudaErrorNotSupported);
}

TEST(RuntimeDevice, IsOneGpuOfItsArch) {
  ::setenv(arch_variable, "sm_89", 1);
  cudaDeviceProp properties{};
  ASSERT_EQ(cudaGetDeviceProperties(&properties, 0), cudaSuccess);
  // From the table of compute capabilities in the CUDA programming guide.
  EXPECT_EQ(properties.major * 10 + properties.minor, 89);
  EXPECT_EQ(properties.maxThreadsPerMultiProcessor, 1536);
  EXPECT_EQ(properties.maxBlocksPerMultiProcessor, 24);
  EXPECT_EQ(properties.sharedMemPerMultiprocessor, 100U * 1024);
  int value = 0;
  for (int attribute = 1; attribute < cudaDevAttrMax; ++attribute) {
    EXPECT_EQ(cudaDeviceGetAttribute(&value, static_cast<cudaDeviceAttr>(attribute), 0),
              cudaSuccess);
  }
  cudaDeviceGetAttribute(&value, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0);
  EXPECT_EQ(value, 99 * 1024);
  EXPECT_EQ(cudaDeviceGetAttribute(&value, cudaDevAttrMax, 0), cudaErrorInvalidValue);
  EXPECT_EQ(cudaDeviceGetAttribute(nullptr, cudaDevAttrWarpSize, 0), cudaErrorInvalidValue);
  EXPECT_EQ(cudaGetDeviceProperties(&properties, 1), cudaErrorInvalidDevice);
}

TEST(RuntimeDevice, KeepsItsSettingsUntilAReset) {
  std::size_t stack = 0;
  unsigned flags = 0;
  EXPECT_EQ(cudaDeviceSetLimit(cudaLimitStackSize, 4096), cudaSuccess);
  EXPECT_EQ(cudaSetDeviceFlags(cudaDeviceScheduleYield), cudaSuccess);
  cudaDeviceGetLimit(&stack, cudaLimitStackSize);
  cudaGetDeviceFlags(&flags);
  EXPECT_EQ(stack, 4096U);
  EXPECT_EQ(flags & cudaDeviceScheduleMask, unsigned{cudaDeviceScheduleYield});
  EXPECT_EQ(cudaDeviceReset(), cudaSuccess);
  cudaDeviceGetLimit(&stack, cudaLimitStackSize);
  EXPECT_EQ(stack, 1024U);
}

TEST(RuntimeDevice, RefusesASettingThatIsNoNumber) {
  ::setenv(schedule_seed_variable, "7x", 1);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorNotSupported);
  EXPECT_THAT(ulpgate_sim_finding(), HasSubstr(schedule_seed_variable));
}

}  // namespace
}  // namespace ulpgate::sim
