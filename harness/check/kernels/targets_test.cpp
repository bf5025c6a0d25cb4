#include "harness/check/kernels/targets.h"

#include <gmock/gmock.h>

#include "harness/base/error.h"
#include "harness/base/text.h"

namespace ulpgate {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

std::string chosen(const DeviceChoice& choice, const std::vector<Gpu>& gpus) {
  std::vector<std::string> notes;
  const auto describe = [](const Target& target) {
    return target.arch + (target.simulated ? " sim" : " on " + std::to_string(target.ordinal));
  };
  return join(choose_targets(choice, notes, [&] { return GpuSurvey{gpus, "no driver"}; }),
              describe);
}

std::vector<Gpu> two_gpus() {
  return {{0, "first", "sm_86"}, {1, "second", "sm_120"}};
}

TEST(Targets, AutoPrefersAGpuAndSimulatesTheRest) {
  EXPECT_EQ(chosen({}, {}), "sm_90 sim");
  EXPECT_EQ(chosen({}, two_gpus()), "sm_86 on 0");
  EXPECT_EQ(chosen({"auto", {"sm_120", "sm_80"}, {}}, two_gpus()), "sm_120 on 1, sm_80 sim");
  EXPECT_EQ(chosen({"sim", {"sm_86"}, {}}, two_gpus()), "sm_86 sim");
  EXPECT_EQ(chosen({"cuda", {"all"}, {}}, two_gpus()), "sm_86 on 0, sm_120 on 1");
}

TEST(Targets, CudaNeverFallsBack) {
  EXPECT_THAT([] { chosen({"cuda", {}, {}}, {}); }, ThrowsMessage<Error>(HasSubstr("no driver")));
  EXPECT_THAT([] { chosen({"cuda", {"sm_90"}, {}}, two_gpus()); },
              ThrowsMessage<Error>(HasSubstr("this machine has sm_86 (first)")));
}

TEST(Targets, TheSimulatorFollowsEachGpuOfAnArchThatItHas) {
  EXPECT_EQ(chosen({"cuda", {"all"}, {}, true}, two_gpus()), "sm_86 on 0, sm_86 sim, sm_120 on 1");
}

TEST(Targets, SimulatorSettingsAreNotIgnoredOnAGpu) {
  EXPECT_THROW(chosen({"auto", {}, {.approx_seed = 1}}, two_gpus()), Error);
}

}  // namespace
}  // namespace ulpgate
