#include <gtest/gtest.h>

#include <algorithm>

#include "harness/modes/golden/golden_file.h"

namespace ulpgate {
namespace {

// Golden.TheCommittedOnesHold holds the simulator to its own goldens, and this holds those to the
// GPU's.
TEST(HardwareGoldens, TheSimulatorHasTheBitsOfAnH100InEveryCase) {
  const Path folder = Path(ULPGATE_SOURCE_DIR) / "goldens";
  std::size_t cases = 0;
  for (const auto& entry : std::filesystem::directory_iterator(folder / "sm_90")) {
    const Path& file = entry.path();
    const Hdf5Contents hardware = read_hdf5(file);
    const Goldens simulated = read_goldens(
        folder,
        {hardware.attributes.at("kernel"), hardware.attributes.at("dtype"), "sim", "sm_90"});
    for (const auto& [name, golden] : hardware.datasets) {
      const auto found = simulated.find(name);
      EXPECT_TRUE(found != simulated.end() &&
                  std::ranges::equal(found->second.tensor.bytes(), golden.tensor.bytes()))
          << file << ", case " << name
          << ". If the kernel was meant to change, record it on an H100, or delete that file";
      ++cases;
    }
  }
  EXPECT_GE(cases, 100);
}

}  // namespace
}  // namespace ulpgate
