// A warp-specialised GEMM with every wait and fence that one needs, and with each of them taken
// out.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "harness/ptx/fault.h"
#include "harness/ptx/launch.h"
#include "harness/ptx/memory/tensor_map.h"
#include "harness/ptx/module.h"

namespace ulpgate::ptx {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr unsigned rows = 256;  // 128 for each of a cluster's two blocks, which share b
constexpr unsigned cols = 16;
constexpr unsigned depth = 5 * 64;

// A stage is 16 KiB of a and 2 KiB of b, and there are two. The output tile follows, and then the
// `full` and the `empty` mbarriers. Each block multicasts half of b. A line that can be taken out
// ends with its name.
constexpr std::string_view gemm = R"(.version 8.0
.target sm_90a
.address_size 64
.extern .shared .align 1024 .b8 tiles[];
.entry gemm(.param .align 64 .b8 a[128], .param .align 64 .b8 b[128], .param .align 64 .b8 c[128])
.reqnctapercluster 2 {
  .reg .pred %p, %first; .reg .f32 %s<8>; .reg .b64 %map, %a, %b, %d;
  .reg .b32 %t, %rank, %row, %i, %stage, %full, %parity, %group, %r<4>;
  mov.u32 %t, %tid.x; mov.u32 %rank, %cluster_ctarank; shl.b32 %row, %rank, 7; mov.u32 %i, 0;
  setp.eq.u32 %first, %t, 0;
  @%first mbarrier.init.shared.b64 [45056], 1; @%first mbarrier.init.shared.b64 [45064], 1;
  @%first mbarrier.init.shared.b64 [45072], 4; @%first mbarrier.init.shared.b64 [45080], 4;
  fence.mbarrier_init.release.cluster; // init fence
  barrier.cluster.arrive.relaxed; barrier.cluster.wait; // first cluster barrier
  setp.ge.u32 %p, %t, 128; @%p bra consumer;
  @!%first bra end;
produce:
  and.b32 %r0, %i, 1; mul.lo.u32 %stage, %r0, 18432; mad.lo.u32 %full, %r0, 8, 45056;
  bfe.u32 %parity, %i, 1, 1; xor.b32 %parity, %parity, 1; shl.b32 %r1, %i, 6;
  e: mbarrier.try_wait.parity.shared.b64 %p, [%full+16], %parity; @!%p bra e; // empty wait
  mbarrier.arrive.expect_tx.shared.b64 _, [%full], 18432;
  cvta.param.u64 %map, a;
  cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%stage], [%map, {%r1, %row}], [%full];
  cvta.param.u64 %map, b; shl.b32 %r2, %rank, 3; mad.lo.u32 %r3, %rank, 1024, %stage;
  cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%r3+16384], [%map, {%r1, %r2}], [%full], 3;
  add.u32 %i, %i, 1; setp.lt.u32 %p, %i, 5; @%p bra produce;
  bra end;
consumer:
  sub.u32 %t, %t, 128; shr.u32 %group, %t, 7; and.b32 %t, %t, 127;
consume:
  and.b32 %r0, %i, 1; mul.lo.u32 %stage, %r0, 18432; mad.lo.u32 %full, %r0, 8, 45056;
  bfe.u32 %parity, %i, 1, 1;
  f: mbarrier.try_wait.parity.shared.b64 %p, [%full], %parity; @!%p bra f; // full wait
  mad.lo.u32 %r1, %group, 8192, %stage; shr.u32 %r1, %r1, 4; cvt.u64.u32 %a, %r1;
  add.u32 %r1, %stage, 16384; shr.u32 %r1, %r1, 4; cvt.u64.u32 %b, %r1;
  or.b64 %a, %a, 0x4000004000010000; or.b64 %b, %b, 0x4000004000010000;
  wgmma.fence.sync.aligned; // wgmma fence
  mov.u32 %r2, 0;
step:
  or.b32 %r3, %r2, %i; setp.ne.u32 %p, %r3, 0;
  wgmma.mma_async.sync.aligned.m64n16k16.f32.bf16.bf16 {%s0, %s1, %s2, %s3, %s4, %s5, %s6, %s7}, %a, %b, %p, 1, 1, 0, 0;
  add.u64 %a, %a, 2; add.u64 %b, %b, 2; add.u32 %r2, %r2, 1; setp.lt.u32 %p, %r2, 4; @%p bra step;
  wgmma.commit_group.sync.aligned; // commit
  wgmma.wait_group.sync.aligned 1; // wait in the loop
  setp.lt.u32 %p, %t, 2; setp.ne.and.u32 %p, %i, 0, %p; xor.b32 %r0, %full, 8;
  @%p mapa.shared::cluster.u32 %r0, %r0, %t;
  @%p mbarrier.arrive.shared::cluster.b64 _, [%r0+16];
  add.u32 %i, %i, 1; setp.lt.u32 %p, %i, 5; @%p bra consume;
  wgmma.wait_group.sync.aligned 0; // last wait
  shr.u32 %r0, %t, 5; bfe.u32 %r1, %t, 2, 3; mad.lo.u32 %r0, %r0, 16, %r1; and.b32 %r1, %t, 3;
  mad.lo.u32 %stage, %group, 4096, 36864; mad.lo.u32 %r0, %r0, 64, %stage; mad.lo.u32 %r0, %r1, 8, %r0;
  st.shared.v2.f32 [%r0], {%s0, %s1}; st.shared.v2.f32 [%r0+512], {%s2, %s3};
  st.shared.v2.f32 [%r0+32], {%s4, %s5}; st.shared.v2.f32 [%r0+544], {%s6, %s7};
  fence.proxy.async; // proxy fence
  add.u32 %r0, %group, 1;
  bar.sync %r0, 128; // barrier before the store
  setp.eq.u32 %p, %t, 0; mad.lo.u32 %row, %group, 64, %row; cvta.param.u64 %map, c;
  @%p cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%map, {0, %row}], [%stage];
  cp.async.bulk.commit_group; // bulk commit
  cp.async.bulk.wait_group.read 0; // bulk wait
end:
  barrier.cluster.arrive; barrier.cluster.wait; // last cluster barrier
})";

int small_integer(std::size_t place, unsigned matrix) {
  return static_cast<int>((place * 2654435761U + matrix) % 1000003 % 9) - 4;
}

TensorMap::Bytes map_of(Address address, TensorMap::Element element, std::uint64_t width,
                        std::uint64_t height, std::uint32_t box_height) {
  TensorMap map{.address = address, .rank = 2, .element = element};
  const bool is_input = element == TensorMap::Element::bf16;
  map.sizes = {width, height, 1, 1, 1};
  map.box = {is_input ? 64U : cols, box_height, 1, 1, 1};
  map.strides[0] = width * map.element_bytes();
  map.swizzle_bytes = is_input ? 128 : 0;
  return map.pack();
}

Address input(GlobalMemory& memory, std::size_t lines, unsigned matrix) {
  std::vector<std::uint16_t> values(lines * depth);
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = std::bit_cast<std::uint32_t>(static_cast<float>(small_integer(i, matrix))) >> 16U;
  }
  const Address address = memory.allocate(2 * values.size());
  memory.write(address, values.data(), 2 * values.size());
  return address;
}

std::vector<float> multiply(const std::string& text, const Options& options) {
  using enum TensorMap::Element;
  GlobalMemory memory;
  Module module(text, memory, options);
  std::vector<float> c(std::size_t{rows} * cols);
  const Address out = memory.allocate(4 * c.size());
  const std::array maps = {map_of(input(memory, rows, 0), bf16, depth, rows, 128),
                           map_of(input(memory, cols, 1), bf16, depth, cols, 8),
                           map_of(out, f32, cols, rows, 64)};
  const std::array<const void*, 3> arguments = {maps.data(), &maps[1], &maps[2]};
  run(module.kernel("gemm"),
      {.grid = {2, 1, 1},
       .block = {384, 1, 1},
       .dynamic_shared_bytes = 45088,
       .arguments = arguments.data()},
      memory, options);
  memory.read(c.data(), out, 4 * c.size());
  return c;
}

std::vector<Options> schedules() {
  std::vector<Options> all;
  for (const std::uint64_t seed : {0, 1, 2, 3, 4, 5}) {
    for (const WarpOrder order : {WarpOrder::forward, WarpOrder::reverse}) {
      all.push_back({.arch = *find_arch("sm_90"), .warp_order = order, .schedule_seed = seed});
    }
  }
  return all;
}

std::string without(const std::string& name) {
  std::string text(gemm);
  const std::size_t end = text.find("// " + name + "\n");
  const std::size_t start = text.rfind('\n', end) + 1;
  return text.erase(start, end - start);
}

std::string with(std::string_view from, std::string_view to) {
  std::string text(gemm);
  return text.replace(text.find(from), from.size(), to);
}

void expect_finding(const std::string& text, const std::string& words) {
  for (const Options& options : schedules()) {
    EXPECT_THAT([&] { multiply(text, options); },
                ::testing::ThrowsMessage<Fault>(
                    AllOf(HasSubstr(words), HasSubstr("at PTX line"), HasSubstr("thread ("))))
        << "seed " << options.schedule_seed;
  }
}

TEST(PipelinedGemm, IsExactOnEverySchedule) {
  std::vector<float> exact(std::size_t{rows} * cols);
  for (std::size_t i = 0; i < exact.size(); ++i) {
    for (std::size_t k = 0; k < depth; ++k) {
      exact[i] += static_cast<float>(small_integer(i / cols * depth + k, 0) *
                                     small_integer(i % cols * depth + k, 1));
    }
  }
  for (Options options : schedules()) {
    options.finds_races = options.schedule_seed != 5;
    EXPECT_EQ(multiply(std::string(gemm), options), exact);
  }
}

TEST(PipelinedGemm, MayReleaseAStageAsSoonAsOneWarpHasWaited) {
  std::string text = with("wait_group.sync.aligned 1", "wait_group.sync.aligned 0");
  const std::string_view late = "setp.ne.and.u32 %p, %i, 0, %p; xor.b32 %r0, %full, 8;";
  text.replace(text.find(late), late.size(), "mov.b32 %r0, %full;");
  for (const Options& options : schedules()) {
    EXPECT_EQ(multiply(text, options), multiply(std::string(gemm), options));
  }
}

TEST(PipelinedGemm, EachWaitOrFenceThatIsTakenOutIsNamed) {
  for (const auto& [name, words] : std::vector<std::pair<std::string, std::string>>{
           {"init fence", "fence.mbarrier_init"},
           {"first cluster barrier", "barrier"},
           {"empty wait", "mbarrier wait"},
           {"full wait", "a tile is read before its wait"},
           {"wgmma fence", "a missing wgmma.fence"},
           {"commit", "wgmma.commit_group"},
           {"wait in the loop", "wgmma.wait_group"},
           {"last wait", "an accumulator is read before its wait: no wgmma.wait_group"},
           {"proxy fence", "a missing fence.proxy.async"},
           {"barrier before the store", "no barrier"},
           {"bulk commit", "no cp.async.bulk.commit_group"},
           {"bulk wait", "no cp.async.bulk.wait_group"},
           {"last cluster barrier", "a block exits while another uses its memory"},
       }) {
    SCOPED_TRACE(name);
    expect_finding(without(name), words);
  }
}

TEST(PipelinedGemm, AWrongCountOfBytesIsFound) {
  for (const int bytes : {0, 16384, 17408, 18448}) {
    SCOPED_TRACE(bytes);
    expect_finding(with("[%full], 18432", fmt::format("[%full], {}", bytes)),
                   "a wrong count of bytes");
  }
}

TEST(PipelinedGemm, AStageThatIsReleasedTooEarlyIsFound) {
  expect_finding(with("wait_group.sync.aligned 1", "wait_group.sync.aligned 2"),
                 "a stage is overwritten while it is in use");
  expect_finding(with("[45072], 4;", "[45072], 2;"), "mbarrier");
}

TEST(PipelinedGemm, AnArrivalThatNeverComesIsADeadlock) {
  EXPECT_THAT([] { multiply(with("[45072], 4;", "[45072], 5;"), schedules().front()); },
              ::testing::ThrowsMessage<Fault>(HasSubstr("deadlock: the mbarrier at offset 45072")));
}

}  // namespace
}  // namespace ulpgate::ptx
