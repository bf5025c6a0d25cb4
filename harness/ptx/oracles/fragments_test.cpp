// Where the elements of a matrix lie in the registers of wmma, of exact mma.sync and of movmatrix.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <cmath>
#include <cstring>
#include <numeric>

#include "harness/ptx/fault.h"
#include "harness/ptx/tests/test_bench.h"
#include "reference/numbers/random.h"

namespace ulpgate::ptx {
namespace {

using ::testing::HasSubstr;

std::string list(std::string_view prefix, unsigned first, unsigned count) {
  std::vector<std::string> names;
  for (unsigned i = first; i < first + count; ++i) {
    names.push_back(fmt::format("{}{}", prefix, i));
  }
  return fmt::format("{{{}}}", fmt::join(names, ", "));
}

/// Loads a matrix whose elements are their own indices, and expects lane 14 (the third of group 3)
/// to hold these: of a 16-bit type, the first of each register.
void expect_fragment(const std::string& form, bool is_half, const Words& expected) {
  std::string code = fmt::format("wmma.load.{} {}, [%data], 64; bar.sync 0;", form,
                                 list("%r", 0, expected.size()));
  for (std::size_t i = 0; i < expected.size(); ++i) {
    code +=
        fmt::format("and.b32 %r{0}, %r{0}, 0xffff; st.global.b32 [%mine+{1}], %r{0};", i, 128 * i);
  }
  Words data(std::size_t{32} * 64);
  for (std::uint32_t i = 0; i < data.size(); ++i) {
    data[i] = is_half ? (2 * i + 1) << 16U | 2 * i : i;
  }
  data = run_snippet(code, data, block_of(32));
  for (std::size_t i = 0; i < expected.size(); ++i) {
    EXPECT_EQ(data[32 * i + 14], expected[i]) << form << ", register " << i;
  }
}

std::uint32_t at(unsigned row, unsigned col) {
  return 64 * row + col;
}

// These are the addresses in ptxas's machine code for sm_80.
TEST(Wmma, FragmentsAreLaidOutAsOnTheHardware) {
  expect_fragment(
      "c.sync.aligned.row.m16n16k16.f32", false,
      {at(3, 4), at(3, 5), at(11, 4), at(11, 5), at(3, 12), at(3, 13), at(11, 12), at(11, 13)});
  expect_fragment("c.sync.aligned.row.m32n8k16.f16", true,
                  {at(3, 4), at(11, 4), at(19, 4), at(27, 4)});
  expect_fragment(
      "c.sync.aligned.row.m8n32k16.s32", false,
      {at(4, 3), at(5, 3), at(4, 11), at(5, 11), at(4, 19), at(5, 19), at(4, 27), at(5, 27)});
  expect_fragment(
      "a.sync.aligned.row.m16n16k16.f16", true,
      {at(3, 4), at(11, 4), at(3, 12), at(11, 12), at(3, 4), at(11, 4), at(3, 12), at(11, 12)});
  expect_fragment("b.sync.aligned.row.m16n16k16.bf16", true,
                  {at(4, 3), at(12, 3), at(4, 11), at(12, 11)});
  expect_fragment(
      "b.sync.aligned.row.m8n32k16.f16", true,
      {at(4, 3), at(4, 11), at(12, 3), at(12, 11), at(4, 19), at(4, 27), at(12, 19), at(12, 27)});
  expect_fragment("a.sync.aligned.row.m16n16k8.tf32", false,
                  {at(3, 2), at(11, 2), at(3, 6), at(11, 6)});
  expect_fragment("b.sync.aligned.row.m16n16k8.tf32", false,
                  {at(2, 3), at(6, 3), at(2, 11), at(6, 11)});
}

std::string fault_of(const std::string& code, unsigned threads = 32) {
  try {
    run_snippet(code, Words(128), block_of(threads));
  } catch (const Fault& fault) {
    return fault.what();
  }
  return "";
}

TEST(Wmma, AccessesPassTheChecksOfMemory) {
  const std::string load =
      "wmma.load.a.sync.aligned.row.m16n16k16.global.bf16 {%r0, %r1, %r2, %r3}, ";
  EXPECT_EQ(fault_of(load + "[%data];"), "");
  EXPECT_THAT(fault_of(load + "[%data+32];"), HasSubstr("out-of-bounds read"));
  EXPECT_THAT(fault_of(load + "[%data+8], 8;"), HasSubstr("misaligned wmma matrix"));
  EXPECT_THAT(fault_of(load + "[%data], 12;"), HasSubstr("its stride is 24 bytes"));
  EXPECT_THAT(fault_of(load + "[%data];", 16), HasSubstr("all 32 lanes"));

  const std::string store =
      "wmma.store.d.sync.aligned.row.m8n8k32.shared.s32 [shared], {%thread, %thread};";
  EXPECT_EQ(fault_of(store + "ld.shared.b32 %r0, [shared];"), "");
  EXPECT_THAT(fault_of(store, 64), HasSubstr("race"));
  EXPECT_THAT(fault_of("wmma.load.c.sync.aligned.row.m8n8k32.shared.s32 {%r0, %r1}, [shared];"
                       "st.global.b32 [%mine], %r0;"),
              HasSubstr("uninitialised"));
}

struct ExactForm {
  unsigned m;
  unsigned k;
  std::string left;
  std::string right;
  std::string modifiers{};

  [[nodiscard]] unsigned bits() const { return std::stoi(left.substr(1)); }
  [[nodiscard]] unsigned per_register() const { return std::max(32 / bits(), 1U); }
  [[nodiscard]] unsigned b_registers() const { return k / 4 / per_register(); }
  [[nodiscard]] unsigned a_registers() const { return b_registers() * m / 8; }
  [[nodiscard]] unsigned c_registers() const { return m / 4; }
};

/// [register][lane]: those of a, of b and of c, which becomes d.
using Held = std::vector<std::array<std::uint64_t, warp_size>>;

Held run_exact(const ExactForm& form, Held held) {
  const bool is_double = form.bits() == 64;
  const unsigned width = is_double ? 64 : 32;
  const unsigned first_c = form.a_registers() + form.b_registers();
  std::string code = fmt::format(".reg .b{} %x<16>; mad.wide.u32 %mine, %thread, 8, %data;", width);
  for (std::size_t i = 0; i < held.size(); ++i) {
    code += fmt::format("ld.global.b{} %x{}, [%mine+{}];", width, i, 256 * i);
  }
  code +=
      fmt::format("mma.sync.aligned.m{0}n8k{1}.row.col.{2}.{3}.{4}.{2}{5} {6}, {7}, {8}, {6};",
                  form.m, form.k, is_double ? "f64" : "s32", form.left, form.right, form.modifiers,
                  list("%x", first_c, form.c_registers()), list("%x", 0, form.a_registers()),
                  list("%x", form.a_registers(), form.b_registers()));
  for (std::size_t i = first_c; i < held.size(); ++i) {
    code += fmt::format("st.global.b{} [%mine+{}], %x{};", width, 256 * i, i);
  }
  Words data(held.size() * 2 * warp_size);
  std::memcpy(data.data(), held.data(), data.size() * 4);
  data = run_snippet(code, data, block_of(32));
  std::memcpy(static_cast<void*>(held.data()), data.data(), data.size() * 4);
  return held;
}

/// One element of d, with the ISA's formulas for the rows and columns of each register.
std::uint64_t exact_element(const ExactForm& form, const Held& held, unsigned i, unsigned lane) {
  const unsigned row = lane / 4 + i / 2 * 8;
  const unsigned col = lane % 4 * 2 + i % 2;
  const std::uint64_t c = held[form.a_registers() + form.b_registers() + i][lane];
  auto real = std::bit_cast<double>(c);
  std::int64_t whole = static_cast<std::int32_t>(c);
  const unsigned each = form.per_register();
  for (unsigned term = 0; term < form.k; ++term) {
    const unsigned turn = term / each % 4;
    const std::uint64_t a = held[term / (4 * each) * (form.m / 8) + row / 8][row % 8 * 4 + turn];
    const std::uint64_t b = held[form.a_registers() + term / (4 * each)][col * 4 + turn];
    const auto element = [&](std::uint64_t word, const std::string& type) {
      const std::uint64_t top = word << (64 - (term % each + 1) * form.bits());
      return type.starts_with('s') ? static_cast<std::int64_t>(top) >> (64 - form.bits())
                                   : static_cast<std::int64_t>(top >> (64 - form.bits()));
    };
    if (form.bits() == 64) {
      real = std::fma(std::bit_cast<double>(a), std::bit_cast<double>(b), real);
    } else if (form.modifiers.starts_with(".xor")) {
      whole += element(a, form.left) ^ element(b, form.right);
    } else {
      whole += element(a, form.left) * element(b, form.right);
    }
  }
  if (form.modifiers == ".satfinite") {
    whole = std::clamp<std::int64_t>(whole, INT32_MIN, INT32_MAX);
  }
  return form.bits() == 64 ? std::bit_cast<std::uint64_t>(real) : static_cast<std::uint32_t>(whole);
}

void expect_exact(const ExactForm& form) {
  const unsigned first_c = form.a_registers() + form.b_registers();
  Held held(first_c + form.c_registers());
  for (unsigned i = 0; i < held.size(); ++i) {
    for (unsigned lane = 0; lane < warp_size; ++lane) {
      const std::uint64_t word = random_bits(i, lane);
      // Integer sums start close to overflowing.
      const std::uint64_t whole = i < first_c ? word >> 32U : 0x7fffff00 + word % 512;
      const double real = static_cast<double>(word) * 0x1p-64 - 0.5;
      held[i][lane] = form.bits() == 64 ? std::bit_cast<std::uint64_t>(real) : whole;
    }
  }
  const Held after = run_exact(form, held);
  for (unsigned i = 0; i < form.c_registers(); ++i) {
    for (unsigned lane = 0; lane < warp_size; ++lane) {
      ASSERT_EQ(after[first_c + i][lane], exact_element(form, held, i, lane))
          << fmt::format("m{}n8k{} {} {}{}", form.m, form.k, form.left, form.right, form.modifiers);
    }
  }
}

TEST(ExactMma, IntegersBitsAndDoublesGiveTheHostsProduct) {
  for (const auto& [m, tiles] : {std::pair(8U, 1U), {16, 1}, {16, 2}}) {
    for (const std::string signs : {"ss", "su", "us", "uu"}) {
      for (const unsigned bits : {8U, 4U}) {
        for (const char* modifiers : {"", ".satfinite"}) {
          expect_exact({m, tiles * 128 / bits, signs[0] + std::to_string(bits),
                        signs[1] + std::to_string(bits), modifiers});
        }
      }
    }
    expect_exact({m, tiles * 128, "b1", "b1", ".xor.popc"});
    expect_exact({m, tiles * 128, "b1", "b1", ".and.popc"});
    expect_exact({m, tiles * 4, "f64", "f64"});
  }
  expect_exact({16, 16, "f64", "f64"});
}

TEST(ExactMma, DoublesRoundInTheNamedDirection) {
  Held held(4);
  held[0].fill(std::bit_cast<std::uint64_t>(0x1p-40));
  held[1] = held[0];
  const auto one = std::bit_cast<std::uint64_t>(1.0);
  held[2].fill(one);
  EXPECT_EQ(run_exact({8, 4, "f64", "f64", ".rp"}, held)[2][0], one + 4);
  EXPECT_EQ(run_exact({8, 4, "f64", "f64"}, held)[2][0], one);
}

TEST(Movmatrix, Transposes) {
  Words rows(32);
  Words cols(32);
  for (unsigned lane = 0; lane < 32; ++lane) {
    const unsigned first = lane % 4 * 2;
    rows[lane] = at(lane / 4, first + 1) << 16U | at(lane / 4, first);
    cols[lane] = at(first + 1, lane / 4) << 16U | at(first, lane / 4);
  }
  EXPECT_EQ(
      run_snippet("ld.global.b32 %r0, [%mine]; movmatrix.sync.aligned.m8n8.trans.b16 %r0, %r0;"
                  "st.global.b32 [%mine], %r0;",
                  rows, block_of(32)),
      cols);
}

}  // namespace
}  // namespace ulpgate::ptx
