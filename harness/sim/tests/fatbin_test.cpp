#include "harness/sim/fatbin.h"

#include <gmock/gmock.h>

#include <cstring>

#include "harness/ptx/fault.h"

namespace ulpgate::sim {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

struct Wrapper {
  std::uint32_t magic;
  std::uint32_t version;
  const void* container;
};

TEST(Fatbins, DamageIsRefused) {
  std::array<std::uint32_t, 24> container = {0xba55ed50, 16U << 16U, 72, 0, 1, 64, 8};
  container[4 + 7] = 80;
  std::memcpy(&container[20], "some ptx", 8);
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

TEST(Fatbins, AnArchRunsTheCodeThatItsGpuWould) {
  std::vector<std::uint32_t> container = {0xba55ed50, 16U << 16U, 0, 0};
  const auto add = [&](std::uint32_t arch, std::uint32_t flags, const char* text) {
    std::array<std::uint32_t, 17> entry = {1, 64, 4};
    entry[7] = arch;
    entry[10] = flags;
    std::memcpy(&entry[16], text, 4);
    container.insert(container.end(), entry.begin(), entry.end());
    container[2] += sizeof entry;
  };
  add(86, 0, "86  ");
  add(90, 0, "90  ");
  add(90, 0x100000, "90a ");
  const Wrapper wrapper{0x466243b1, 1, container.data()};
  EXPECT_EQ(extract_ptx(&wrapper, 89).text, "86  ");
  EXPECT_EQ(extract_ptx(&wrapper, 89).arch, 86);
  EXPECT_EQ(extract_ptx(&wrapper, 90).text, "90a ");
  EXPECT_EQ(extract_ptx(&wrapper, 100).text, "90  ");
  EXPECT_THAT([&] { extract_ptx(&wrapper, 80); },
              ThrowsMessage<ptx::Fault>(HasSubstr("code=compute_80")));
}

}  // namespace
}  // namespace ulpgate::sim
