// The stand-in runtime, as a program that links to it sees it. ctest gives each test a process.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <gmock/gmock.h>

#include <cstring>

#include "harness/ptx/fault.h"
#include "harness/sim/fatbin.h"
#include "harness/sim/hooks.h"

namespace ulpgate::sim {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class CompiledCode : public ::testing::TestWithParam<std::tuple<std::string, std::string>> {};

TEST_P(CompiledCode, AgreesWithTheHost) {
  const auto& [arch, program] = GetParam();
  ::setenv(arch_variable, arch.c_str(), 1);
  void* library = ::dlopen(ULPGATE_TEST_PROGRAMS, RTLD_NOW);
  ASSERT_NE(library, nullptr) << ::dlerror();
  const int differences = reinterpret_cast<int (*)()>(::dlsym(library, program.c_str()))();
  EXPECT_EQ(differences, 0) << ulpgate_sim_finding();
}

INSTANTIATE_TEST_SUITE_P(
    Archs, CompiledCode,
    ::testing::Combine(::testing::Values("sm_80", "sm_90", "sm_100"),
                       ::testing::Values("integers", "narrowing", "libm", "cooperation")),
    [](const auto& each) { return std::get<0>(each.param) + "_" + std::get<1>(each.param); });

TEST(Runtime, RefusesBadCopiesAndRemembersTheError) {
  void* memory = nullptr;
  std::array<char, 9> host{};
  ASSERT_EQ(cudaMalloc(&memory, 8), cudaSuccess);
  EXPECT_EQ(cudaMemcpy(memory, host.data(), 9, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemcpy(memory, host.data(), 8, cudaMemcpyDeviceToHost), cudaErrorInvalidValue);
  EXPECT_EQ(cudaFree(memory), cudaSuccess);
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidValue);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  EXPECT_EQ(cudaFree(memory), cudaErrorInvalidValue);
}

TEST(Fatbins, DamageIsRefused) {
  std::array<std::uint32_t, 24> container = {0xba55ed50, 16U << 16U, 72, 0, 1, 64, 8};
  container[4 + 7] = 80;
  std::memcpy(&container[20], "some ptx", 8);
  struct Wrapper {
    std::uint32_t magic;
    std::uint32_t version;
    const void* container;
  };
  Wrapper wrapper{0x466243b1, 1, container.data()};
  const auto extract = [&] { return extract_ptx(&wrapper, 86).text; };
  EXPECT_EQ(extract(), "some ptx");
  container[4 + 10] = 0x8000;
  container[4 + 14] = 100;
  EXPECT_THAT(extract, ThrowsMessage<ptx::Fault>(HasSubstr("damaged compression")));
  container[6] = 9;
  EXPECT_THAT(extract, ThrowsMessage<ptx::Fault>(HasSubstr("overruns")));
  container[0] = 0;
  EXPECT_THAT(extract, ThrowsMessage<ptx::Fault>(HasSubstr("unknown container")));
}

}  // namespace
}  // namespace ulpgate::sim
