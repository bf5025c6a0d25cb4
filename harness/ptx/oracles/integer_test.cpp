// Integer instructions, against arithmetic on 128 bits.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "harness/ptx/oracles/integers.h"

namespace ulpgate::ptx::oracles {
namespace {

/// The low 128 bits, since a product of two u64 does not fit with a sign.
Wide times(Wide a, Wide b) {
  __extension__ using Natural = unsigned __int128;
  return static_cast<Wide>(static_cast<Natural>(a) * static_cast<Natural>(b));
}

TEST(IntegerOracle, Arithmetic) {
  for (const Integer& type : integers(16)) {
    const Cases cases = integer_cases(type.bits);
    const auto expect = [&](const std::string& opcode, unsigned inputs, const Function& function) {
      expect_arithmetic(opcode, type, inputs, function, cases);
    };
    const auto part = [&](Wide a, Wide b, unsigned half) {
      return type.value(static_cast<Bits>(times(a, b) >> (half * type.bits)));
    };
    expect("add", 2, [](Wide a, Wide b, Wide) { return a + b; });
    expect("sub", 2, [](Wide a, Wide b, Wide) { return a - b; });
    expect("mul.lo", 2, [&](Wide a, Wide b, Wide) { return part(a, b, 0); });
    expect("mul.hi", 2, [&](Wide a, Wide b, Wide) { return part(a, b, 1); });
    expect("mad.lo", 3, [&](Wide a, Wide b, Wide c) { return part(a, b, 0) + c; });
    expect("mad.hi", 3, [&](Wide a, Wide b, Wide c) { return part(a, b, 1) + c; });
    expect("sad", 3, [](Wide a, Wide b, Wide c) { return magnitude(a - b) + c; });
    expect("min", 2, [](Wide a, Wide b, Wide) { return std::min(a, b); });
    expect("max", 2, [](Wide a, Wide b, Wide) { return std::max(a, b); });
    expect("div", 2, [](Wide a, Wide b, Wide) { return b == 0 ? -1 : a / b; });
    expect("rem", 2, [](Wide a, Wide b, Wide) { return b == 0 ? -1 : a % b; });
    if (type.is_signed) {
      expect("abs", 1, [](Wide a, Wide, Wide) { return magnitude(a); });
      expect("neg", 1, [](Wide a, Wide, Wide) { return -a; });
    }
    if (const unsigned both = 2 * type.bits; both <= 64) {
      const auto product = [&](auto in) {
        return static_cast<Bits>(type.value(in[0]) * type.value(in[1]));
      };
      expect_form("mul.wide." + type.name, {both, type.bits, type.bits}, cases, product);
      expect_form("mad.wide." + type.name, {both, type.bits, type.bits, both}, cases,
                  [&](auto in) { return product(in) + in[2]; });
    }
  }
}

TEST(IntegerOracle, SaturationAnd24BitProducts) {
  const Cases cases = integer_cases(32);
  const Integer s32 = integer(32, true);
  const auto expect = [&](const std::string& opcode, unsigned inputs, const Function& function) {
    expect_arithmetic(opcode, s32, inputs, function, cases);
  };
  expect("add.sat", 2, [&](Wide a, Wide b, Wide) { return s32.clamped(a + b); });
  expect("sub.sat", 2, [&](Wide a, Wide b, Wide) { return s32.clamped(a - b); });
  expect("mad.hi.sat", 3, [&](Wide a, Wide b, Wide c) { return s32.clamped((a * b >> 32U) + c); });
  expect("min.relu", 2, [](Wide a, Wide b, Wide) { return std::max<Wide>(std::min(a, b), 0); });
  expect("max.relu", 2, [](Wide a, Wide b, Wide) { return std::max<Wide>({a, b, 0}); });
  for (const bool is_signed : {false, true}) {
    const Integer type = integer(32, is_signed);
    const auto product = [narrow = integer(24, is_signed)](Wide a, Wide b) {
      return narrow.value(static_cast<Bits>(a)) * narrow.value(static_cast<Bits>(b));
    };
    for (const unsigned shift : {0U, 16U}) {
      const std::string part = shift == 0 ? ".lo" : ".hi";
      expect_arithmetic(
          "mul24" + part, type, 2, [&](Wide a, Wide b, Wide) { return product(a, b) >> shift; },
          cases);
      expect_arithmetic(
          "mad24" + part, type, 3,
          [&](Wide a, Wide b, Wide c) { return (product(a, b) >> shift) + c; }, cases);
    }
    if (is_signed) {
      expect("mad24.hi.sat", 3,
             [&](Wide a, Wide b, Wide c) { return s32.clamped((product(a, b) >> 16U) + c); });
    }
  }
}

TEST(IntegerOracle, PairsOfHalves) {
  for (const Integer& half : {integer(16, false), integer(16, true)}) {
    const auto expect = [&](const std::string& opcode, Wide (*function)(Wide, Wide)) {
      expect_form(opcode + "." + half.name + "x2", {32, 32, 32}, integer_cases(32),
                  [&](const Operands& in) {
                    const auto one = [&](unsigned i) {
                      return half.wrapped(function(half.value(in[0], i), half.value(in[1], i)));
                    };
                    return one(1) << 16U | one(0);
                  });
    };
    expect("add", [](Wide a, Wide b) { return a + b; });
    expect("min", [](Wide a, Wide b) { return std::min(a, b); });
    expect("max", [](Wide a, Wide b) { return std::max(a, b); });
    if (half.is_signed) {
      expect("min.relu", [](Wide a, Wide b) { return std::max<Wide>(std::min(a, b), 0); });
      expect("max.relu", [](Wide a, Wide b) { return std::max<Wide>({a, b, 0}); });
    }
  }
}

TEST(IntegerOracle, DotProducts) {
  for (const unsigned signs : {0U, 1U, 2U, 3U}) {
    const auto expect = [&](const std::string& opcode, unsigned terms, unsigned first_byte) {
      const Integer of_a = integer(32 / terms, signs / 2 != 0);
      const Integer of_b = integer(8, signs % 2 != 0);
      expect_form(fmt::format("{}.{}32.{}32", opcode, of_a.name[0], of_b.name[0]), {32, 32, 32, 32},
                  integer_cases(32), [&](const Operands& in) {
                    Wide sum = in[2];
                    for (unsigned i = 0; i < terms; ++i) {
                      sum += of_a.value(in[0], i) * of_b.value(in[1], first_byte + i);
                    }
                    return static_cast<Bits>(sum);
                  });
    };
    expect("dp4a", 4, 0);
    expect("dp2a.lo", 2, 0);
    expect("dp2a.hi", 2, 2);
  }
}

/// Three words of a chain: operands 1 and 3 are the low and middle of one number, 2 and 4 of
/// another.
void expect_chains(const Integer& type) {
  const Integer word = integer(type.bits, false);
  const auto expect = [&](std::string_view pattern,
                          const std::function<Wide(const std::array<Wide, 4>&)>& function) {
    expect_agreement(fmt::format(fmt::runtime(pattern), type.name, type.bits == 64 ? "%d" : "%r"),
                     type.bits, integer_cases(type.bits), [&](const Operands& in) {
                       return word.wrapped(function({word.value(in[0]), word.value(in[1]),
                                                     word.value(in[2]), word.value(in[3])}));
                     });
  };
  const auto carry = [&](Wide sum) { return sum >> type.bits; };
  const auto part = [&](Wide a, Wide b, unsigned half) {
    const Wide product = times(type.value(word.wrapped(a)), type.value(word.wrapped(b)));
    return Wide{word.wrapped(product >> (half * type.bits))};
  };
  expect("add.cc.{0} {1}0, {1}1, {1}2", [](auto x) { return x[0] + x[1]; });
  expect("sub.cc.{0} {1}0, {1}1, {1}2", [](auto x) { return x[0] - x[1]; });
  expect("add.cc.{0} {1}1, {1}1, {1}2; addc.{0} {1}0, {1}3, {1}4",
         [&](auto x) { return x[2] + x[3] + carry(x[0] + x[1]); });
  expect("add.cc.{0} {1}1, {1}1, {1}2; addc.cc.{0} {1}3, {1}3, {1}4; addc.{0} {1}0, 0, 0",
         [&](auto x) { return carry(x[2] + x[3] + carry(x[0] + x[1])); });
  expect("sub.cc.{0} {1}1, {1}1, {1}2; subc.{0} {1}0, {1}3, {1}4",
         [&](auto x) { return x[2] - x[3] + carry(x[0] - x[1]); });
  expect("sub.cc.{0} {1}1, {1}1, {1}2; subc.cc.{0} {1}3, {1}3, {1}4; subc.{0} {1}0, 0, 0",
         [&](auto x) { return carry(x[2] - x[3] + carry(x[0] - x[1])); });
  expect("mad.lo.cc.{0} {1}3, {1}1, {1}2, {1}3; madc.hi.{0} {1}0, {1}1, {1}2, {1}4",
         [&](auto x) { return part(x[0], x[1], 1) + x[3] + carry(part(x[0], x[1], 0) + x[2]); });
  expect(
      "mad.hi.cc.{0} {1}3, {1}1, {1}2, {1}3; madc.lo.cc.{0} {1}4, {1}1, {1}2, {1}4; addc.{0} {1}0, "
      "0, 0",
      [&](auto x) {
        return carry(part(x[0], x[1], 0) + x[3] + carry(part(x[0], x[1], 1) + x[2]));
      });
}

TEST(IntegerOracle, CarryChains) {
  std::ranges::for_each(integers(32), expect_chains);
}

TEST(IntegerOracle, Conversions) {
  for (const Integer& from : integers(8)) {
    const Cases cases = integer_cases(std::max(from.bits, 32U));
    for (const Integer& to : integers(8)) {
      const std::string types = "." + to.name + "." + from.name;
      // Into each register that is wide enough.
      for (unsigned bits = std::max(to.bits, 16U); bits <= 64; bits *= 2) {
        expect_form("cvt" + types, {bits, from.bits}, cases, [&](const Operands& in) {
          return static_cast<Bits>(to.value(to.wrapped(from.value(in[0]))));
        });
      }
      if (from.least() < to.least() || from.most() > to.most()) {
        expect_form("cvt.sat" + types, {64, 64}, cases,
                    [&](auto in) { return static_cast<Bits>(to.clamped(from.value(in[0]))); });
      }
    }
  }
}

TEST(IntegerOracle, SaturatingPacks) {
  const Integer s32 = integer(32, true);
  for (const unsigned bits : {2U, 4U, 8U, 16U}) {
    for (const Integer& to : {integer(bits, false), integer(bits, true)}) {
      expect_form(fmt::format("cvt.pack.sat.{}.s32{}", to.name, bits == 16 ? "" : ".b32"),
                  std::vector(bits == 16 ? 3 : 4, 32U), integer_cases(32), [&](const Operands& in) {
                    const auto one = [&](Bits word) {
                      return to.wrapped(to.clamped(s32.value(word)));
                    };
                    return (in[2] << bits | one(in[0])) << bits | one(in[1]);
                  });
    }
  }
}

TEST(IntegerOracle, ComparisonsAndSelection) {
  for (const Integer& type : integers(16)) {
    const Cases cases = integer_cases(type.bits);
    std::vector<Relation> all = relations();
    if (!type.is_signed) {
      all.insert(all.end(), {{"lo", std::less()},
                             {"ls", std::less_equal()},
                             {"hi", std::greater()},
                             {"hs", std::greater_equal()}});
    }
    for (const Relation& relation : all) {
      expect_form(fmt::format("set.{}.u32.{}", relation.first, type.name),
                  {32, type.bits, type.bits}, cases, [&](auto in) {
                    return relation.second(type.value(in[0]), type.value(in[1])) ? ~Bits{0} : 0;
                  });
    }
    expect_form("slct." + type.name + ".s32", {type.bits, type.bits, type.bits, 32}, cases,
                [](auto in) { return in[bit(in[2], 31)]; });
  }
  using Logic = std::pair<std::string, std::function<Bits(Bits, Bits)>>;
  for (const Logic& logic : std::vector<Logic>{
           {"and", std::bit_and()}, {"or", std::bit_or()}, {"xor", std::bit_xor()}}) {
    // The first result is also the guard and the third operand.
    expect_agreement(fmt::format("setp.lt.s32 %p0, %r3, 0; setp.lt.s32 %p1, %r4, 0;"
                                 "@%p0 setp.lo.{}.u32 %p0|%p1, %r1, %r2, %p0;"
                                 "selp.u32 %r0, 1, 0, %p0; @%p1 add.u32 %r0, %r0, 2",
                                 logic.first),
                     32, integer_cases(32), [&](const Operands& in) {
                       const Bits less = word32(in[0]) < word32(in[1]) ? 1 : 0;
                       return bit(in[2], 31) == 0
                                  ? 2 * bit(in[3], 31)
                                  : logic.second(less, 1) + 2 * logic.second(1 - less, 1);
                     });
  }
}

}  // namespace
}  // namespace ulpgate::ptx::oracles
