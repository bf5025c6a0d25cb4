// The .approx instructions, against what an H100 gave. The corpus's FORMAT.md describes its files.
#include <gmock/gmock.h>

#include <cstring>
#include <numeric>
#include <span>

#include "harness/base/file.h"
#include "harness/base/process.h"
#include "harness/ptx/exec/warp.h"
#include "harness/ptx/module.h"
#include "harness/ptx/tests/test_bench.h"

namespace ulpgate::ptx {
namespace {

/// PTX that takes its argument in %r1, and a numerator or a double's low word in %r2, to %r0.
struct CapturedForm {
  std::string name;
  std::string code;
};

void PrintTo(const CapturedForm& form, std::ostream* out) {  // NOLINT: GoogleTest's name
  *out << form.name;
}

std::vector<CapturedForm> forms_of_words() {
  std::vector<CapturedForm> forms = {{"tanh_f32", "tanh.approx.f32 %r0, %r1;"},
                                     {"div_f32", "div.approx.f32 %r0, %r2, %r1;"},
                                     {"div_ftz_f32", "div.approx.ftz.f32 %r0, %r2, %r1;"},
                                     {"divfull_f32", "div.full.f32 %r0, %r2, %r1;"},
                                     {"divfull_ftz_f32", "div.full.ftz.f32 %r0, %r2, %r1;"}};
  for (const std::string opcode : {"ex2", "lg2", "rcp", "rsqrt", "sqrt", "sin", "cos"}) {
    forms.push_back({opcode + "_f32", opcode + ".approx.f32 %r0, %r1;"});
    forms.push_back({opcode + "_ftz_f32", opcode + ".approx.ftz.f32 %r0, %r1;"});
  }
  for (const auto& [name, opcode] : {CapturedForm{"rcp_ftz_f64", "rcp.approx.ftz.f64"},
                                     CapturedForm{"rsqrt_ftz_f64", "rsqrt.approx.ftz.f64"},
                                     CapturedForm{"rsqrt_f64", "rsqrt.approx.f64"}}) {
    const std::string code = "mov.b64 %d0, {%r2, %r1};" + opcode + " %d0, %d0;";
    forms.push_back({name + "_hi", code + "mov.b64 {_, %r0}, %d0;"});
    forms.push_back({name + "_lo", code + "mov.b64 {%r0, _}, %d0;"});
  }
  return forms;
}

/// The hash from which the captures' inputs and checksums are made.
inline std::uint64_t mix(std::uint64_t x) {
  x = (x + 0x9e3779b97f4a7c15) * 0xd6e8feb86659fd93;
  x = (x ^ (x >> 32U)) * 0xd6e8feb86659fd93;
  return x ^ (x >> 32U);
}

inline std::uint32_t partner_of(std::uint32_t x) {
  return static_cast<std::uint32_t>(mix(x) >> 32U);
}

const Options unchecked = {.finds_races = false, .finds_uninitialised = false};

/// Runs `code` on each of `arguments`, whose number is a multiple of 32.
Words results_of(const std::string& code, const Words& arguments, const Words& others) {
  Words data = arguments;
  data.insert(data.end(), others.begin(), others.end());
  const std::string bytes = std::to_string(4 * arguments.size());
  data = run_snippet("add.u64 %d7, %data, " + bytes + "; next: ld.global.b32 %r1, [%mine];" +
                         "ld.global.b32 %r2, [%mine + " + bytes + "];" + code +
                         "st.global.b32 [%mine], %r0; add.u64 %mine, %mine, 128;"
                         "setp.lt.u64 %p0, %mine, %d7; @%p0 bra next;",
                     std::move(data), block_of(32), unchecked);
  data.resize(arguments.size());
  return data;
}

Words results_of(const std::string& code, const Words& arguments) {
  Words partners(arguments.size());
  std::ranges::transform(arguments, partners.begin(), partner_of);
  return results_of(code, arguments, partners);
}

void expect_results(const Words& actual, const Words& expected, const Words& arguments) {
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    ASSERT_EQ(actual[i], expected[i]) << std::hex << "argument " << arguments[i] << " gives "
                                      << actual[i] << ", and on an H100 " << expected[i];
  }
}

TEST(SpecialFunctions, GiveSomeResultsThatWereReadOffAnH100) {
  struct Known {
    std::string instruction;
    std::uint32_t argument;
    std::uint32_t result;
  };
  // None is the correctly rounded result.
  for (const Known& known : std::vector<Known>{{"ex2.approx.f32", 0xbfc00000, 0x3eb504f2},
                                               {"lg2.approx.f32", 0x3f800001, 0x3495f600},
                                               {"lg2.approx.f32", 0x00800000, 0xc2fbffff},
                                               {"rcp.approx.f32", 0x00800001, 0x7e7ffffe},
                                               {"rsqrt.approx.f32", 0x32000000, 0x463504f2},
                                               {"sqrt.approx.f32", 0x3fc00000, 0x3f9cc470},
                                               {"sin.approx.f32", 0x3f800000, 0x3f576aa3},
                                               {"sin.approx.f32", 0x32000000, 0},
                                               {"cos.approx.f32", 0x3fc00000, 0x3d90de97},
                                               {"tanh.approx.f32", 0x3f800000, 0x3f42f848},
                                               {"ex2.approx.f16x2", 0x83ffce01, 0x3bff0000},
                                               {"tanh.approx.bf16x2", 0x3c003f80, 0x3bff3f42}}) {
    EXPECT_EQ(results_of(known.instruction + " %r0, %r1;", Words(32, known.argument))[0],
              known.result)
        << known.instruction;
  }
}

class CapturedFunctions : public ::testing::TestWithParam<CapturedForm> {
 protected:
  void SetUp() override {
    const std::optional<std::string> corpus = environment("ULPGATE_CORPUS");
    if (!corpus) {
      GTEST_SKIP() << "set ULPGATE_CORPUS to the folder that holds simulator/hopper";
    }
    archive_ = Path(corpus.value_or("")) / "simulator/hopper/captures.tar.xz";
  }

  template <class T>
  [[nodiscard]] std::vector<T> captured(const std::string& name) const {
    const Finished tar =
        ulpgate::run({"tar", "-xOf", archive_, "--occurrence", "captures/approx/" + name});
    EXPECT_EQ(tar.ending.code, 0) << tar.err;
    const std::string& bytes = tar.out;
    std::vector<T> values(bytes.size() / sizeof(T));
    std::memcpy(values.data(), bytes.data(), values.size() * sizeof(T));
    return values;
  }

 private:
  Path archive_;
};

/// The checksum of the results for the 2^23 arguments whose upper 9 bits are `upper_bits`. It calls
/// the steps of `code` itself, since a launch that hashed its results would take much longer.
std::uint64_t checksum_of(const std::string& code, std::uint32_t upper_bits) {
  GlobalMemory memory;
  Module module(
      ".version 8.0\n.target sm_80\n.address_size 64\n.entry form(.param .u32 a, .param .u32 b) {"
      ".reg .b32 %r<3>; .reg .b64 %d<2>; ld.param.b32 %r1, [a]; ld.param.b32 %r2, [b];" +
          code + "st.global.b32 [%d1], %r0; }",
      memory, {});
  const Program& program = module.kernel("form");
  const std::span steps(program.steps.begin() + 2, program.steps.end() - 2);
  const std::uint32_t result = program.steps[steps.size() + 2].operands[1];
  std::vector<std::byte> registers = program.registers;
  Warp warp;
  warp.registers = registers.data();
  warp.active = all_lanes;
  const bool needs_partner = code.find("%r2") != std::string::npos;

  std::uint64_t sum = 0;
  Lanes<std::uint32_t> arguments{};
  Lanes<std::uint32_t> partners{};
  for (std::uint32_t first = 0; first < 1U << 23U; first += warp_size) {
    std::iota(arguments.begin(), arguments.end(), upper_bits << 23U | first);
    warp.write(program.steps[0].operands[0], arguments);
    if (needs_partner) {
      std::ranges::transform(arguments, partners.begin(),
                             [](std::uint32_t x) { return partner_of(x); });
      warp.write(program.steps[1].operands[0], partners);
    }
    for (const Step& step : steps) {
      step.handler(warp, step);
    }
    const auto results = warp.read<std::uint32_t>(result);
    for (unsigned lane = 0; lane < warp_size; ++lane) {
      sum += mix(std::uint64_t{arguments[lane]} << 32U | results[lane]);
    }
  }
  return sum;
}

TEST_P(CapturedFunctions, GiveTheSamplesOfEveryBinade) {
  Words expected = captured<std::uint32_t>("classes." + GetParam().name + ".samples");
  ASSERT_GE(expected.size(), 16 * 512);
  std::partial_sum(expected.begin(), expected.end(), expected.begin());
  const Words edges = {0, 1, 2, 0x3fffff, 0x400000, 0x400001, 0x7ffffe, 0x7fffff};
  Words arguments;
  for (std::uint32_t i = 0; i < expected.size(); ++i) {
    const std::uint32_t row = i / 512;
    const auto drawn = static_cast<std::uint32_t>(mix(row) & 0x7fffffU);
    arguments.push_back(i << 23U | (row < 8 ? edges[row] : drawn >> (std::max(row, 47U) - 47)));
  }
  expect_results(results_of(GetParam().code, arguments), expected, arguments);
}

TEST_P(CapturedFunctions, GiveTheChecksums) {
  const auto expected = captured<std::uint64_t>("classes." + GetParam().name + ".sums");
  ASSERT_EQ(expected.size(), 512);
  // All 2^32 arguments take up to a minute for each form, so only `scripts/test --full` has them.
  const Words binades = environment("ULPGATE_ALL_ARGUMENTS") ? counting(512) : Words{127, 382};
  for (const std::uint32_t upper_bits : binades) {
    EXPECT_EQ(checksum_of(GetParam().code, upper_bits), expected[upper_bits])
        << "from " << std::hex << (upper_bits << 23U);
  }
}

INSTANTIATE_TEST_SUITE_P(H100, CapturedFunctions, ::testing::ValuesIn(forms_of_words()),
                         ::testing::PrintToStringParamName());

TEST_F(CapturedFunctions, DivideEdgeValues) {
  const Words sizes = {0,          1,          0x1234,     0x3fffff,   0x400000,   0x7fffff,
                       0x800000,   0x800001,   0x1000000,  0xc000000,  0x33800000, 0x3f000000,
                       0x3f7fffff, 0x3f800000, 0x3f800001, 0x40400000, 0x7e7fffff, 0x7e800000,
                       0x7e800001, 0x7f000000, 0x7f7fffff, 0x7f800000, 0x7f800001, 0x7fc00000};
  const auto edge = [&](std::uint32_t i) { return sizes[i % 24] | i / 24 << 31U; };
  Words numerators;
  Words divisors;
  for (std::uint32_t i = 0; i < 48 * 48; ++i) {
    numerators.push_back(edge(i / 48));
    divisors.push_back(edge(i % 48));
  }
  for (const auto& [name, code] : forms_of_words()) {
    if (name.starts_with("div")) {
      SCOPED_TRACE(name);
      expect_results(results_of(code, divisors, numerators),
                     captured<std::uint32_t>("extra.edges." + name + ".bin"), divisors);
    }
  }
}

TEST_F(CapturedFunctions, GiveEverySixteenBitResult) {
  const Words halves = counting(65536);
  Words pairs = halves;
  for (std::uint32_t& pair : pairs) {
    pair |= (pair ^ 0x8000U) << 16U;
  }
  for (const auto& [name, opcode] : {CapturedForm{"ex2_f16", "ex2.approx.f16"},
                                     CapturedForm{"ex2_ftz_bf16", "ex2.approx.ftz.bf16"},
                                     CapturedForm{"tanh_f16", "tanh.approx.f16"},
                                     CapturedForm{"tanh_bf16", "tanh.approx.bf16"}}) {
    SCOPED_TRACE(name);
    const auto decoded = [&](const std::string& form, std::ptrdiff_t array) {
      auto steps = captured<std::uint16_t>("extra.all." + form + ".bin");
      steps.resize(2 * halves.size());
      const auto first = steps.begin() + array * 65536;
      std::partial_sum(first, first + 65536, first);
      return Words(first, first + 65536);
    };
    expect_results(
        results_of("cvt.u16.u32 %h0, %r1;" + opcode + " %h0, %h0; cvt.u32.u16 %r0, %h0;", halves),
        decoded(name, 0), halves);
    const std::string of_pair = opcode + "x2 %r0, %r1;";
    expect_results(results_of(of_pair + "and.b32 %r0, %r0, 0xffff;", pairs),
                   decoded(name + "x2", 0), pairs);
    expect_results(results_of(of_pair + "shr.u32 %r0, %r0, 16;", pairs), decoded(name + "x2", 1),
                   pairs);
  }
}

}  // namespace
}  // namespace ulpgate::ptx
