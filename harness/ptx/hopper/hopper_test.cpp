#include <fmt/format.h>

#include "harness/ptx/tests/test_matchers.h"

namespace ulpgate::ptx {
namespace {

using Kind = Fault::Kind;

Options hopper() {
  return {.arch = *find_arch("sm_90")};
}

/// `shared` is at 0, and dynamic shared memory takes it up to 4 KiB.
Launch blocks_of(unsigned threads, unsigned cluster = 1) {
  return {.grid = {cluster, 1, 1},
          .block = {threads, 1, 1},
          .dynamic_shared_bytes = 4096 - 256,
          .cluster = Extent{cluster, 1, 1}};
}

auto on_hopper(const std::string& body, const Launch& launch = blocks_of(1)) {
  return running(body, launch, hopper(), 256);
}

/// The mbarrier is at 4000.
std::string bulk_load(unsigned bytes, unsigned target = 0, unsigned source = 0) {
  return fmt::format(R"(mbarrier.init.shared.b64 [4000], 1;
    mbarrier.arrive.expect_tx.shared.b64 _, [4000], {0};
    cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [{1}], [%data+{2}], {0}, [4000];)",
                     bytes, target, source);
}

const char* const await_copy =
    "{ w: mbarrier.try_wait.parity.shared.b64 %p7, [4000], 0; @!%p7 bra w; }";

std::string bulk_store(const std::string& form = "cp.async.bulk",
                       const std::string& operation = "") {
  return form + ".global.shared::cta.bulk_group" + operation +
         " [%data+16], [0], 16; cp.async.bulk.commit_group;";
}

TEST(BulkCopies, MoveAndReduceBytes) {
  const std::string start = bulk_load(16) + await_copy;
  const std::string end = "cp.async.bulk.wait_group 0;";
  EXPECT_EQ(run_snippet(start + bulk_store() + end, counting(8), blocks_of(1), hopper()),
            Words({0, 1, 2, 3, 0, 1, 2, 3}));
  EXPECT_EQ(run_snippet(start + bulk_store("cp.reduce.async.bulk", ".add.u32") + end, counting(8),
                        blocks_of(1), hopper()),
            Words({0, 1, 2, 3, 4, 6, 8, 10}));
}

TEST(BulkCopies, AreCheckedForBoundsAndAlignment) {
  EXPECT_THAT(on_hopper(bulk_load(32, 4080)), faults_with(Kind::illegal_address, "shared memory"));
  EXPECT_THAT(on_hopper(bulk_load(32, 0, 1008)),
              faults_with(Kind::illegal_address, "an allocation"));
  EXPECT_THAT(on_hopper(bulk_load(32, 8)), faults_with(Kind::misaligned_address, "shared memory"));
  EXPECT_THAT(on_hopper(bulk_load(32, 0, 4)),
              faults_with(Kind::misaligned_address, "global address"));
  EXPECT_THAT(on_hopper(bulk_load(24)), faults_with(Kind::illegal_instruction, "multiple of 16"));
}

TEST(BulkCopies, HaveTheirMemoryUntilTheWait) {
  EXPECT_THAT(on_hopper(bulk_load(16) + "ld.shared.u32 %r0, [12];"),
              faults_with(Kind::race, "a tile is read before its wait"));
  EXPECT_THAT(on_hopper(bulk_load(16)), faults_with(Kind::race, "a block exits while a copy"));
  const std::string storing = bulk_load(16) + await_copy + bulk_store();
  const std::string has_read = "cp.async.bulk.wait_group.read 0;";
  EXPECT_THAT(on_hopper(storing + "st.shared.u32 [4], 1;"),
              faults_with(Kind::race, "cp.async.bulk.wait_group"));
  EXPECT_NO_THROW(
      on_hopper(storing + has_read + "st.shared.u32 [4], 1; ld.global.u32 %r0, [%data+32];")());
  EXPECT_THAT(on_hopper(storing + has_read + "ld.global.u32 %r0, [%data+28];"),
              faults_with(Kind::race, "without .read"));
  EXPECT_NO_THROW(
      on_hopper(storing + "cp.async.bulk.wait_group 0; ld.global.u32 %r0, [%data+28];")());
}

TEST(BulkCopies, CarryUninitialisedMemoryToTheOutput) {
  EXPECT_THAT(on_hopper(bulk_store() + "cp.async.bulk.wait_group 0;"),
              faults_with(Kind::uninitialised, "shared memory"));
}

TEST(BulkCopies, TheLastStoreOfAThreadThatWaitsMayOutliveIt) {
  const std::string start = bulk_load(16) + await_copy;
  EXPECT_THAT(on_hopper(start + bulk_store()),
              faults_with(Kind::race, "a block exits while a copy"));
  EXPECT_EQ(run_snippet(start + "cp.async.bulk.wait_group.read 0;" + bulk_store(), counting(8),
                        blocks_of(1), hopper()),
            Words({0, 1, 2, 3, 0, 1, 2, 3}));
}

TEST(Mbarrier, TracksCpAsyncUntilAWait) {
  const std::string start =
      R"(mbarrier.init.shared.b64 [4000], 1; cp.async.ca.shared.global [0], [%data], 4;
    cp.async.mbarrier.arrive.noinc.shared.b64 [4000]; bar.sync 0;)";
  const std::string read = "ld.shared.u32 %r0, [0];";
  EXPECT_THAT(on_hopper(start + read), faults_with(Kind::race, "no mbarrier wait"));
  EXPECT_NO_THROW(on_hopper(start + await_copy + read)());
  EXPECT_NO_THROW(on_hopper(start + "cp.async.wait_all;" + read)());
}

TEST(NamedBarriers, TakeNoMoreThreadsThanTheyCount) {
  EXPECT_THAT(on_hopper("bar.sync 1, 128;", blocks_of(256)),
              faults_with(Kind::race, "more threads wait at barrier 1"));
}

TEST(ProxyFence, MayComeOnEitherSideOfTheBarrierButAfterTheStore) {
  const auto storing = [](const std::string& before, const std::string& after) {
    return on_hopper("setp.eq.u32 %p0, %thread, 0; setp.eq.u32 %p1, %thread, 32;" + before +
                         "bar.sync 0; @!%p0 ret;" + after + bulk_store() +
                         "cp.async.bulk.wait_group 0;",
                     blocks_of(64));
  };
  const std::string store = "@%p1 st.shared.v4.u32 [0], {1, 2, 3, 4};";
  const std::string fence = "fence.proxy.async.shared::cta;";
  const auto lacks_fence = faults_with(Kind::race, "a missing fence.proxy.async");
  EXPECT_NO_THROW(storing(store + fence, "")());
  EXPECT_NO_THROW(storing(store, fence)());
  EXPECT_THAT(storing(fence + store, ""), lacks_fence);
  EXPECT_THAT(storing(store + "@%p0 " + fence, ""), lacks_fence);
  EXPECT_THAT(storing(store + "fence.proxy.async.global; fence.acq_rel.gpu;", ""), lacks_fence);
  EXPECT_THAT(on_hopper("fence.odd.gpu;"), faults_with(Kind::unsupported, ".odd"));
}

/// Builds a map of `data` as 4 rows of 8 words, with a box of 2 rows of 4, at word 128 of `data`.
std::string built_map() {
  std::string text =
      "st.shared.v4.u64 [1024], {0, 0, 0, 0}; st.shared.v4.u64 [1056], {0, 0, 0, 0};"
      "st.shared.v4.u64 [1088], {0, 0, 0, 0}; st.shared.v4.u64 [1120], {0, 0, 0, 0};"
      "tensormap.replace.tile.global_address.shared::cta.b1024.b64 [1024], %data;"
      "tensormap.replace.tile.global_stride.shared::cta.b1024.b64 [1024], 0, 32;";
  for (const auto& [field, value] : {std::pair("rank", "1"),
                                     {"elemtype", "2"},
                                     {"box_dim", "0, 4"},
                                     {"box_dim", "1, 2"},
                                     {"global_dim", "0, 8"},
                                     {"global_dim", "1, 4"},
                                     {"element_stride", "0, 1"},
                                     {"element_stride", "1, 1"}}) {
    text +=
        fmt::format("tensormap.replace.tile.{}.shared::cta.b1024.b32 [1024], {};", field, value);
  }
  return text +
         "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned "
         "[%data+512], [1024], 128;";
}

std::string tensor_load(const std::string& corner) {
  return "mbarrier.init.shared.b64 [4000], 1; mbarrier.arrive.expect_tx.shared.b64 _, [4000], 32;"
         "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [0], "
         "[%data+512, {" +
         corner + "}], [4000];" + await_copy;
}

TEST(TensorMaps, CanBeBuiltOnTheDeviceAndFillBeyondTheirBounds) {
  const std::string acquired =
      built_map() + "fence.proxy.tensormap::generic.acquire.gpu [%data+512], 128;";
  const Words out = run_snippet(acquired + tensor_load("4, 3") +
                                    "cp.async.bulk.global.shared::cta.bulk_group [%data], [0], 32; "
                                    "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;",
                                counting(256), blocks_of(1), hopper());
  EXPECT_EQ(Words(out.begin(), out.begin() + 8), Words({28, 29, 30, 31, 0, 0, 0, 0}));
  EXPECT_THAT(on_hopper(built_map() + tensor_load("0, 0")),
              faults_with(Kind::race, "a missing fence.proxy.tensormap"));
  EXPECT_THAT(on_hopper(acquired + tensor_load("1, 0")),
              faults_with(Kind::illegal_instruction, "16 bytes"));
  EXPECT_THAT(on_hopper(acquired + "st.shared.u32 [0], 1;" + tensor_load("0, 0")),
              faults_with(Kind::race, "a missing fence.proxy.async"));
}

TEST(TensorMaps, AStoreWritesTheEndOfARowWholeButNotPastTheAllocation) {
  // The map's rows have 5 words. It starts at word 160 of 173, so its second row ends the memory.
  const std::string change =
      "tensormap.replace.tile.global_dim.global.b1024.b32 [%data+512], 0, 5; add.u64 %d0, %data, "
      "640;"
      "tensormap.replace.tile.global_address.global.b1024.b64 [%data+512], %d0;"
      "fence.proxy.tensormap::generic.acquire.gpu [%data+512], 128;";
  const Words out =
      run_snippet(built_map() + change +
                      R"(st.shared.v4.u32 [0], {1, 2, 3, 4}; st.shared.v4.u32 [16], {5, 6, 7, 8};
    fence.proxy.async; cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%data+512, {4, 0}], [0];
    cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;)",
                  Words(173), blocks_of(1), hopper());
  EXPECT_EQ(Words(out.begin() + 164, out.end()), Words({1, 2, 3, 4, 0, 0, 0, 0, 5}));
}

/// Fills shared memory with a word, and has %d0 describe its start.
std::string filled(const std::string& word) {
  return fmt::format(R"(shl.b32 %r8, %thread, 5; mov.b32 %r9, {}; mov.b64 %d0, 0x0000001000080000;
    st.shared.v4.b32 [%r8], {{%r9, %r9, %r9, %r9}}; st.shared.v4.b32 [%r8+16], {{%r9, %r9, %r9, %r9}};
    fence.proxy.async; bar.sync 0; wgmma.fence.sync.aligned;)",
                     word);
}

const char* const product =
    "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r0, %r1, %r2, %r3}, %d0, %d0, 0, 1, 1, 0, "
    "0;";
const char* const commit_and_wait =
    "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;";

std::uint32_t first_sum(const std::string& word, const std::string& instruction) {
  const Words out = run_snippet(filled(word) + "wgmma.mma_async.sync.aligned." + instruction +
                                    commit_and_wait + "st.global.u32 [%mine], %r0;",
                                Words(128), blocks_of(128), hopper());
  EXPECT_EQ(out, Words(128, out.front()));
  return out.front();
}

TEST(Wgmma, MultipliesEachType) {
  const std::string sums = " {%r0, %r1, %r2, %r3}, %d0, %d0, 0";
  const auto bits = [](float x) { return std::bit_cast<std::uint32_t>(x); };
  EXPECT_EQ(first_sum("0x42004000", "m64n8k16.f32.f16.f16" + sums + ", 1, -1, 0, 0;"),
            bits(-8 * (4 + 9)));
  EXPECT_EQ(first_sum("0x40404000", "m64n8k16.f32.bf16.bf16" + sums + ", 1, 1, 0, 0;"),
            bits(8 * (4 + 9)));
  EXPECT_EQ(first_sum("0x40401fff", "m64n8k8.f32.tf32.tf32" + sums + ", 1, 1;"), bits(8 * 9));
  // 0x44 is 3 in e4m3, and 4 in e5m2.
  EXPECT_EQ(first_sum("0x44444444", "m64n8k32.f32.e4m3.e5m2" + sums + ", 1, 1;"), bits(32 * 12));
  EXPECT_EQ(first_sum("0xffffffff", "m64n8k32.s32.s8.u8" + sums + ";"), 0U - 32 * 255);
  EXPECT_EQ(first_sum("0x01030007", "m64n8k256.s32.b1.b1.and.popc" + sums + ";"), 8 * 6);
  EXPECT_EQ(first_sum("0x3c003c00", "m64n8k16.f16.f16.f16 {%r0, %r1}, %d0, %d0, 0, 1, 1, 0, 0;"),
            0x4c004c00);
}

TEST(Wgmma, KeepsThirteenBitsOfFp8AndNoSignOfZero) {
  // Eight times 256², and 24 times 2², which fall below the 13 bits.
  EXPECT_EQ(
      first_sum("0x40404078", "m64n8k32.f32.e4m3.e4m3 {%r0, %r1, %r2, %r3}, %d0, %d0, 0, 1, 1;"),
      std::bit_cast<std::uint32_t>(8 * 65536.0F));
  EXPECT_EQ(first_sum("0x04000400", "m64n8k16.f16.f16.f16 {%r0, %r1}, %d0, %d0, 0, -1, 1, 0, 0;") &
                0x8000,
            0x8000);
  EXPECT_EQ(first_sum("0x00100010", "m64n8k16.f16.f16.f16 {%r0, %r1}, %d0, %d0, 0, -1, 1, 0, 0;"),
            0);
}

TEST(Wgmma, ItsRegistersMayMoveButNotBeUsedUntilTheWait) {
  const auto after = [](const std::string& rest) {
    return on_hopper(filled("0") + product + rest, blocks_of(128));
  };
  const std::string move =
      "cvt.u16.u32 %h0, %r1; cvt.u32.u16 %r4, %h0; shl.b32 %r4, %r4, 16; or.b32 %r4, %r4, %r0;"
      " mov.b64 %d1, {%r4, %r4}; mov.b64 {%r5, %r6}, %d1;";
  const std::string use = "add.f32 %r6, %r6, %r6;";
  EXPECT_NO_THROW(after(move + commit_and_wait + use)());
  EXPECT_THAT(after(move + use + commit_and_wait),
              faults_with(Kind::race, "an accumulator is read before its wait"));
  EXPECT_NO_THROW(after(std::string(commit_and_wait) + product)());
  EXPECT_NO_THROW(after(std::string(commit_and_wait) + "mov.b32 %r0, 0;" + product)());
  EXPECT_THAT(after(std::string(commit_and_wait) + "add.f32 %r0, %r0, %r0;" + product),
              faults_with(Kind::race, "a missing wgmma.fence"));
  EXPECT_THAT(after("bar.sync 0; st.shared.u32 [%r8], 1;"),
              faults_with(Kind::race, "a stage is overwritten"));
}

TEST(Wgmma, TaintsWhatDependsOnUninitialisedMemory) {
  EXPECT_THAT(on_hopper(std::string("mov.b64 %d0, 0x0000001000080000; wgmma.fence.sync.aligned;") +
                            product + commit_and_wait + "st.global.u32 [%mine], %r0;",
                        blocks_of(128)),
              faults_with(Kind::uninitialised, "shared memory"));
}

TEST(Wgmma, MayReadPastAShortTileIfItDropsThoseRows) {
  // The first 32 rows have landed, and the rest are on their way to another mbarrier.
  const std::string start = "setp.eq.u32 %p0, %thread, 0; @!%p0 bra past;" + bulk_load(1024) + R"(
    mbarrier.init.shared.b64 [4008], 1; mbarrier.arrive.expect_tx.shared.b64 _, [4008], 1024;
    cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [1024], [%data], 1024, [4008];
    past: bar.sync 0; mov.b64 %d0, 0x0000001000080000; wgmma.fence.sync.aligned;)" +
                            await_copy + product + commit_and_wait +
                            "w: mbarrier.try_wait.parity.shared.b64 %p7, [4008], 0; @!%p7 bra w;";
  const auto storing = [&](int threads) {
    return on_hopper(
        start + fmt::format(
                    "bar.sync 0; setp.lt.u32 %p0, %thread, {}; @%p0 st.global.u32 [%mine], %r0;",
                    threads),
        blocks_of(128));
  };
  EXPECT_NO_THROW(storing(64)());
  EXPECT_THAT(storing(65), faults_with(Kind::uninitialised, "a tile that is read before its wait"));
}

TEST(Wgmma, NeedsItsWholeWarpgroupAndItsBounds) {
  EXPECT_THAT(on_hopper(std::string("wgmma.fence.sync.aligned;") + product, blocks_of(128)),
              faults_with(Kind::illegal_instruction, "descriptor is uninitialised"));
  EXPECT_THAT(on_hopper(filled("0") + product, blocks_of(96)),
              faults_with(Kind::illegal_instruction, "128 threads"));
  EXPECT_THAT(
      on_hopper(filled("0") + "setp.lt.u32 %p0, %thread, 32; @%p0 ret;" + product, blocks_of(128)),
      faults_with(Kind::deadlock, "wgmma"));
  EXPECT_THAT(on_hopper(filled("0") + "add.u64 %d0, %d0, 200;" + product, blocks_of(128)),
              faults_with(Kind::illegal_address, "shared memory"));
}

TEST(Setmaxnreg, WaitsForRegistersThatTheBlockDoesNotHave) {
  const auto asking = [](int count) {
    return on_hopper(
        fmt::format(R"(setp.lt.u32 %p0, %thread, 128; @%p0 setmaxnreg.dec.sync.aligned.u32 40;
      @!%p0 setmaxnreg.inc.sync.aligned.u32 {}; bar.sync 0;)",
                    count),
        blocks_of(384));
  };
  EXPECT_NO_THROW(asking(232)());
  EXPECT_THAT(asking(248), faults_with(Kind::deadlock, "setmaxnreg"));
}

TEST(Clusters, ShareTheirMemoryBetweenBarriers) {
  const std::string meet = "barrier.cluster.arrive; barrier.cluster.wait;";
  const std::string start =
      R"(mov.u32 %r0, %cluster_ctarank; add.u32 %r1, %r0, 1; rem.u32 %r1, %r1, 3;
    mapa.shared::cluster.u32 %r2, 8, %r1; add.u32 %r3, %r0, 10; st.shared.u32 [8], %r3;
    mad.wide.u32 %d0, %r0, 4, %data;)";
  const std::string fetch = "ld.shared::cluster.u32 %r4, [%r2]; st.global.u32 [%d0], %r4;";
  const Launch three = blocks_of(1, 3);
  EXPECT_EQ(run_snippet(start + meet + fetch + meet, Words(3), three, hopper()),
            Words({11, 12, 10}));
  EXPECT_THAT(on_hopper(start + fetch + meet, three),
              faults_with(Kind::race, "may not have started"));
  EXPECT_THAT(on_hopper(meet + start + fetch + meet, three),
              faults_with(Kind::race, "no cluster barrier lies between"));
  EXPECT_THAT(on_hopper(start + meet + fetch, three),
              faults_with(Kind::race, "a block exits while another uses its memory"));
  EXPECT_THAT(on_hopper(start + meet + "ld.shared.u32 %r4, [%r2];" + meet, three),
              faults_with(Kind::illegal_address, "out-of-bounds"));
}

TEST(Clusters, MustDivideTheGrid) {
  EXPECT_THAT(on_hopper("", {.grid = {3, 1, 1}, .cluster = Extent{2, 1, 1}}),
              faults_with(Kind::cluster_size, "do not divide"));
  EXPECT_THAT(on_hopper("", blocks_of(1, 32)), faults_with(Kind::cluster_size, "limit of 16"));
}

TEST(Clusters, RaceOnGlobalMemoryAsOtherBlocksDo) {
  const std::string meet = "barrier.cluster.arrive; barrier.cluster.wait;";
  const std::string store =
      "mov.u32 %r0, %cluster_ctarank; setp.eq.u32 %p0, %r0, 0; @%p0 st.global.u32 [%data], 7;";
  const std::string load = "@!%p0 ld.global.u32 %r1, [%data];";
  EXPECT_NO_THROW(on_hopper(store + meet + load, blocks_of(1, 2))());
  EXPECT_THAT(on_hopper(meet + store + load + meet, blocks_of(1, 2)),
              faults_with(Kind::race, "a race between blocks"));
  EXPECT_THAT(on_hopper("mov.u32 %r0, %ctaid.x; st.global.u32 [%data], %r0;", blocks_of(1, 2)),
              faults_with(Kind::race, "a race between blocks"));
}

}  // namespace
}  // namespace ulpgate::ptx
