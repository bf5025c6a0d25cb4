// Uninitialised values that reach an output, and those that do not.
#include "harness/ptx/module.h"
#include "harness/ptx/tests/test_matchers.h"

namespace ulpgate::ptx {
namespace {

/// %r1 is uninitialised, %p0 is false, and %r0 goes to the output.
auto storing(const std::string& code) {
  return running("ld.shared.u32 %r1, [shared]; setp.eq.u32 %p0, %thread, 99; mov.u32 %r0, 1;" +
                     code + "; st.global.u32 [%mine], %r0;",
                 block_of(32), {}, 32);
}

TEST(Uninitialised, ValuesAreFollowedToAnOutput) {
  for (const std::string code : {
           "add.f32 %r0, %r1, 0f3f800000",
           "mul.f32 %r0, %r1, 0f00000000",
           "selp.b32 %r0, 5, %r1, %p0",
           "setp.eq.u32 %p1, %r1, 0; @%p1 mov.u32 %r0, 2",
           "setp.eq.u32 %p1, %r1, 0; @%p1 bra past; st.global.u32 [%mine], 3; past: ret",
           ".local .b32 own[2]; st.local.u32 [own], %r1; ld.local.u32 %r0, [own]",
           ".local .b32 own[2]; st.local.u32 [own], 1; ld.local.u32 %r0, [own+4]",
           "and.b32 %r1, %r1, 4; cvt.u64.u32 %d0, %r1; add.u64 %d0, %d0, %data; ld.u32 %r0, [%d0]",
           "setp.ne.u32 %p1, %r1, 0; @%p1 bra past; red.global.add.u32 [%data], 3; past: ret",
           "setp.eq.u32 %p1, %r1, 0; @%p1 st.global.u32 [%mine], 3; ret",
           "setp.ne.u32 %p1, %r1, 0; @%p1 bra past; mov.u32 %r0, 7; past: add.u32 %r0, %r0, 1",
           "setp.eq.u32 %p1, %r1, 0; @%p1 bra past; mov.u32 %r0, 7; past: add.u32 %r0, %r0, 1",
           "max.f32 %r0, %r1, 0f3f800000",
           "setp.gt.f32 %p1, %r1, 0f3f800000; selp.b32 %r0, 1, 2, %p1",
           "red.global.add.u32 [%data], %r1; ret",
           "bar.sync 0; atom.shared.add.u32 %r0, [shared+8], 1",
           "setp.eq.u32 %p1, %thread, 9; selp.b32 %r2, %r1, 0, %p1; redux.sync.or.b32 %r0, %r2, -1",
           "mov.u32 %r2, shared; ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%r2]",
       }) {
    EXPECT_THAT(storing(code), faults_with(Fault::Kind::uninitialised, "block (0, 0, 0), thread ("))
        << code;
  }
}

TEST(Uninitialised, ValuesThatAreDroppedAreNoFinding) {
  for (const std::string code : {
           "add.f32 %r2, %r1, %r1",
           "selp.b32 %r0, %r1, 5, %p0",
           "and.b32 %r0, %r1, 0",
           "mov.b32 {%h0, %h1}, %r1; mov.b32 %r2, {%h2, %h1}; and.b32 %r0, %r2, 0xffff",
           "st.global.u32 [%mine], %r1",
           "setp.eq.u32 %p1, %r1, 0; @%p1 ld.global.u32 %r2, [%data+999]",
           "setp.eq.u32 %p1, %r1, 0; @%p1 bra past; add.u32 %r2, %r1, 1; past: add.u32 %r0, %r0, 1",
           "and.b32 %r2, %r1, 3; again: sub.s32 %r2, %r2, 1; setp.gt.s32 %p1, %r2, 0; @%p1 bra "
           "again",
           "setp.eq.u32 %p1, %thread, 9; selp.b32 %r2, %r1, 0, %p1; shfl.sync.idx.b32 %r0, %r2, 8, "
           "31, -1",
       }) {
    EXPECT_NO_THROW(storing(code)()) << code;
  }
}

TEST(Uninitialised, RowsOfAMatrixProductStayInTheirRows) {
  const std::string product = R"(mov.b32 %r9, 0; mov.b32 %r8, 0x3c003c00;
    mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%r2, %r3, %r4, %r5}, {%r8, %r1}, {%r8}, {%r9, %r9, %r9, %r9};)";
  EXPECT_NO_THROW(storing(product + "mov.b32 %r0, %r2")());
  EXPECT_THAT(storing(product + "mov.b32 %r0, %r4"), faults_with(Fault::Kind::uninitialised, ""));
}

class Copier : public ::testing::Test {
 protected:
  void copy_word(Address to, Address from) {
    const std::array<const void*, 2> arguments = {&to, &from};
    run(module_.kernel("copier"), {.arguments = arguments.data()}, memory_, {});
  }
  auto reading(Address address) {
    return [=, this] { memory_.read(&word_, address, 4); };
  }

  GlobalMemory memory_;
  Module module_{R"(.entry copier(.param .u64 to, .param .u64 from) { .reg .b64 %d<2>; .reg .b32 %r;
    ld.param.u64 %d0, [to]; ld.param.u64 %d1, [from]; ld.u32 %r, [%d1]; st.u32 [%d0], %r; })",
                 memory_,
                 {}};
  std::uint32_t word_ = 0;
};

TEST_F(Copier, TaintPassesThroughKernelsAndCopiesUntilTheHostLooks) {
  const Address start = memory_.allocate(256);
  EXPECT_NO_THROW(reading(start)());
  copy_word(start + 4, start);
  memory_.copy(start + 124, start, 16);
  EXPECT_NO_THROW(reading(start + 124)());
  EXPECT_THAT(reading(start + 128), faults_with(Fault::Kind::uninitialised, "copier: an output"));
  memory_.fill(start + 128, std::byte{1}, 4);
  copy_word(start + 4, start + 128);
  reading(start + 4)();
  EXPECT_EQ(word_, 0x01010101);
  EXPECT_EQ(memory_.uninitialised_bytes(start, 256), 248);
}

TEST_F(Copier, HostMemoryIsAnOutputAtOnce) {
  std::array<std::uint32_t, 3> host = {7, 0, 0};
  const auto start = reinterpret_cast<Address>(host.data());
  ASSERT_TRUE(memory_.adopt(host.data(), 8));
  EXPECT_FALSE(memory_.adopt(&host[1], 8));
  copy_word(start + 4, start);
  EXPECT_EQ(host[1], 7);
  EXPECT_THAT([&] { copy_word(start + 8, start); },
              faults_with(Fault::Kind::illegal_address, "offset 8 of an allocation of 8 bytes"));
  EXPECT_THAT([&] { copy_word(start, memory_.allocate(4)); },
              faults_with(Fault::Kind::uninitialised, "global memory"));
}

}  // namespace
}  // namespace ulpgate::ptx
