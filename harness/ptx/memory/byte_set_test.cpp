#include "harness/ptx/memory/byte_set.h"

#include <gtest/gtest.h>

#include <random>
#include <set>

#include "harness/ptx/memory/footprint.h"

namespace ulpgate::ptx {
namespace {

constexpr Address lowest_byte = 32000;  // so that the bytes cross one of the recorder's pages
constexpr Address highest_byte = lowest_byte + 4000;

struct BothForms {
  ByteSet compact;
  std::set<Address> plain;
};

BothForms random_ranges(std::mt19937& random) {
  BothForms set;
  const std::uint64_t scale = std::uint64_t{1} << random() % 9;
  for (Address at = lowest_byte + random() % scale; at < highest_byte - 512;) {
    const std::uint64_t bytes = 1 + random() % scale;
    set.compact.add_range(at, bytes);
    for (const Address end = at + bytes; at < end; ++at) {
      set.plain.insert(at);
    }
    at += random() % (8 * scale);
  }
  return set;
}

TEST(ByteSet, AgreesWithASetOfEachByte) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int trial = 0; trial < 200; ++trial) {
    const BothForms a = random_ranges(random);
    const BothForms b = random_ranges(random);
    const ByteSet either = a.compact.with(b.compact);
    const ByteSet only_a = a.compact.without(b.compact);
    std::optional<Address> first;
    for (Address at = highest_byte; at >= lowest_byte; --at) {
      const bool in_a = a.plain.contains(at);
      const bool in_b = b.plain.contains(at);
      ASSERT_EQ(either.holds(at), in_a || in_b);
      ASSERT_EQ(only_a.holds(at), in_a && !in_b);
      first = in_a && in_b ? at : first;
    }
    ASSERT_EQ(a.compact.first_in_common(b.compact), first);
    ASSERT_EQ(only_a.first_in_common(b.compact), std::nullopt);
  }
}

TEST(FootprintRecorder, KeepsEachKindOfAccessApartAndARegularStrideSmall) {
  FootprintRecorder recorder;
  const std::array<std::uint64_t, 2> lanes = {8, 0};
  for (Address at = 1U << 20U; at > 0; at -= 16) {
    recorder.note_reads(at - 16, lanes, 4, /*is_strong=*/false);
  }
  const std::array<std::uint64_t, 2> apart = {lowest_byte, highest_byte - 4};
  recorder.note_writes(0, apart, 4, /*is_strong=*/false, /*is_new=*/true);
  recorder.note_writes(highest_byte, lanes, 1, /*is_strong=*/false, /*is_new=*/false);
  recorder.note_writes(0, lanes, 4, /*is_strong=*/true, /*is_new=*/true);
  const std::array<std::uint64_t, 3> side_by_side = {32, 64, 96};
  recorder.note_reads(0, side_by_side, 32, /*is_strong=*/true);
  const Footprint found = recorder.result();
  EXPECT_EQ(found.read.runs().size(), 1U);
  EXPECT_TRUE(found.read.holds(3) && !found.read.holds(4));
  EXPECT_TRUE(found.changed.holds(highest_byte - 1) && !found.changed.holds(highest_byte));
  EXPECT_TRUE(found.written.holds(highest_byte) && !found.written.holds(8));
  EXPECT_TRUE(found.updated.holds(11) && !found.updated.holds(4));
  EXPECT_TRUE(found.polled.holds(32) && found.polled.holds(127));
  EXPECT_FALSE(found.polled.holds(31) || found.polled.holds(128));
}

}  // namespace
}  // namespace ulpgate::ptx
