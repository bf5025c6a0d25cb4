#include "harness/ptx/tests/test_matchers.h"

namespace ulpgate::ptx {
namespace {

using ::testing::ElementsAre;

std::string call(const std::string& target, const std::string& in, const std::string& out,
                 const std::string& prototype = "") {
  return "{ .param .b32 in; .param .b32 out; st.param.b32 [in], " + in + "; call (out), " + target +
         ", (in)" + prototype + "; ld.param.b32 " + out + ", [out]; }";
}

std::string function(const std::string& name, const std::string& body) {
  return ".func (.param .b32 result) " + name +
         "(.param .b32 x) { .reg .b32 %r<4>; .reg .pred %p; ld.param.u32 %r0, [x];" + body +
         "st.param.b32 [result], %r0; ret; }";
}

std::string functions() {
  return function("twice", "add.u32 %r0, %r0, %r0;") +
         function("fibonacci", "setp.lt.u32 %p, %r0, 2; @%p bra done; sub.u32 %r1, %r0, 1;" +
                                   call("fibonacci", "%r1", "%r2") + "sub.u32 %r1, %r0, 2;" +
                                   call("fibonacci", "%r1", "%r3") +
                                   "add.u32 %r0, %r2, %r3; done:") +
         function("forever", call("forever", "%r0", "%r0")) +
         ".global .u64 table[2] = {twice, fibonacci};";
}

Words results_of(const std::string& code, unsigned threads) {
  return run_snippet(code + "st.global.u32 [%mine], %r0;", Words(threads), block_of(threads), {},
                     functions());
}

TEST(Calls, MayRecurToADifferentDepthInEachLane) {
  EXPECT_THAT(results_of(call("twice", "%thread", "%r1") + call("fibonacci", "%r1", "%r0"), 7),
              ElementsAre(0, 1, 3, 8, 21, 55, 144));
  EXPECT_THAT([] { results_of(call("forever", "1", "%r0"), 1); },
              faults_with(Fault::Kind::illegal_address, "the stack overflows"));
}

TEST(Calls, GoThroughPointers) {
  const std::string through = "shape: .callprototype (.param .b32 _) _ (.param .b32 _);" +
                              call("%d1", "10", "%r0", ", shape");
  EXPECT_THAT(
      results_of(
          "mov.u64 %d0, table; mad.wide.u32 %d0, %thread, 8, %d0; ld.u64 %d1, [%d0];" + through, 2),
      ElementsAre(20, 55));
  EXPECT_THAT([&] { results_of("mov.u64 %d1, 0;" + through, 1); },
              faults_with(Fault::Kind::illegal_address, "invalid target"));
}

TEST(Calls, ASwitchTakesEachLaneItsOwnWay) {
  EXPECT_THAT(results_of(R"(cases: .branchtargets one, two, one; brx.idx %thread, cases;
    one: mov.u32 %r0, 1; bra out; two: mov.u32 %r0, 2; out:)",
                         3),
              ElementsAre(1, 2, 1));
}

TEST(Calls, PrintfFormatsInTheOrderOfTheSchedule) {
  std::string format = ".global .b8 format[] = {";
  for (const char c : std::string_view("%d %5.2f %llx %.2s%% %*c|")) {
    format += std::to_string(c) + ", ";
  }
  std::string printed;
  const Launch launch{.grid = {3, 1, 1}, .print = [&](std::string_view text) { printed += text; }};
  run_snippet(R"(.local .align 8 .b8 values[40]; .param .b64 a; .param .b64 b; .param .b32 count;
    st.local.u32 [values], %ctaid.x; st.local.f64 [values+8], 1.5; st.local.u64 [values+16], -2;
    st.local.u64 [values+24], format; st.local.v2.u32 [values+32], {-2, 65};
    cvta.local.u64 %d0, values; st.param.b64 [a], format; st.param.b64 [b], %d0;
    call.uni (count), vprintf, (a, b);)",
              {0}, launch, {}, format + "0};");
  const std::string rest = "  1.50 fffffffffffffffe %d% A |";
  EXPECT_EQ(printed, "0" + rest + "1" + rest + "2" + rest);
}

}  // namespace
}  // namespace ulpgate::ptx
