// What nvcc and NVIDIA's headers make of ordinary CUDA. ctest gives each test a process.
#include <dlfcn.h>
#include <gtest/gtest.h>

#include "harness/sim/hooks.h"

namespace ulpgate::sim {
namespace {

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

}  // namespace
}  // namespace ulpgate::sim
