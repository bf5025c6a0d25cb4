// Integer and bit instructions, against arithmetic on 128 bits and loops over single bits.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "harness/ptx/oracles/bench.h"

namespace ulpgate::ptx::oracles {
namespace {

using Function = std::function<Wide(Wide, Wide, Wide)>;

/// All operands and the result have the type.
void expect_arithmetic(const std::string& opcode, const Integer& type, unsigned inputs,
                       const Function& function, const Cases& cases) {
  expect_form(
      opcode + "." + type.name, std::vector(inputs + 1, type.bits), cases, [&](const Operands& in) {
        return type.wrapped(function(type.value(in[0]), type.value(in[1]), type.value(in[2])));
      });
}

Wide magnitude(Wide x) {
  return x < 0 ? -x : x;
}

/// The low 128 bits, since a product of two u64 does not fit with a sign.
Wide times(Wide a, Wide b) {
  __extension__ using Natural = unsigned __int128;
  return static_cast<Wide>(static_cast<Natural>(a) * static_cast<Natural>(b));
}

Bits bit(Bits word, Bits place) {
  return place < 64 ? word >> place & 1U : 0;
}

Bits from_bits(unsigned count, const std::function<Bits(Bits)>& bit_at) {
  Bits word = 0;
  for (Bits place = 0; place < count; ++place) {
    word |= bit_at(place) << place;
  }
  return word;
}

Bits word32(Bits word) {
  return word & 0xffffffffU;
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

using Relation = std::pair<std::string, std::function<bool(Wide, Wide)>>;

std::vector<Relation> relations() {
  return {{"eq", std::equal_to()},   {"ne", std::not_equal_to()}, {"lt", std::less()},
          {"le", std::less_equal()}, {"gt", std::greater()},      {"ge", std::greater_equal()}};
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

TEST(BitOracle, LogicAndShifts) {
  for (const unsigned bits : {16U, 32U, 64U}) {
    const Cases cases = integer_cases(bits);
    const Integer type = {"b" + std::to_string(bits), bits, false};
    expect_arithmetic("and", type, 2, [](Wide a, Wide b, Wide) { return a & b; }, cases);
    expect_arithmetic("or", type, 2, [](Wide a, Wide b, Wide) { return a | b; }, cases);
    expect_arithmetic("xor", type, 2, [](Wide a, Wide b, Wide) { return a ^ b; }, cases);
    expect_arithmetic("not", type, 1, [](Wide a, Wide, Wide) { return -1 - a; }, cases);
    expect_arithmetic("cnot", type, 1, [](Wide a, Wide, Wide) { return a == 0 ? 1 : 0; }, cases);
    expect_form("shl." + type.name, {bits, bits, 32}, cases, [&](auto in) {
      return from_bits(bits, [&](Bits i) { return bit(in[0], i - word32(in[1])); });
    });
    for (const Integer& each : {type, integer(bits, false), integer(bits, true)}) {
      expect_form("shr." + each.name, {bits, bits, 32}, cases, [&](auto in) {
        return each.wrapped(each.value(in[0]) >> std::min<Bits>(word32(in[1]), 100));
      });
    }
  }
}

TEST(BitOracle, InstructionsThatClampOrWrapACount) {
  const Cases cases = integer_cases(32);
  for (const std::string mode : {"clamp", "wrap"}) {
    const auto count = [&](Bits word) {
      return mode == "wrap" ? word % 32 : std::min<Bits>(word32(word), 32);
    };
    const auto both = [](const Operands& in) { return Wide{word32(in[1])} << 32U | word32(in[0]); };
    expect_form("shf.l." + mode + ".b32", {32, 32, 32, 32}, cases,
                [&](auto in) { return static_cast<Bits>(both(in) << count(in[2]) >> 32U); });
    expect_form("shf.r." + mode + ".b32", {32, 32, 32, 32}, cases,
                [&](auto in) { return static_cast<Bits>(both(in) >> count(in[2])); });
    expect_form("bmsk." + mode + ".b32", {32, 32, 32}, cases, [&](auto in) {
      return from_bits(32, [&](Bits i) { return i - count(in[0]) < count(in[1]); });
    });
    for (const bool is_signed : {false, true}) {
      expect_form(fmt::format("szext.{}.{}", mode, integer(32, is_signed).name), {32, 32, 32},
                  cases, [&](auto in) {
                    const Bits length = count(in[1]);
                    return from_bits(32, [&](Bits i) {
                      const Bits fill = is_signed ? bit(in[0], length - 1) : 0;
                      return i < length ? bit(in[0], i) : fill;
                    });
                  });
    }
  }
}

TEST(BitOracle, TruthTables) {
  for (const Bits table : {0x00U, 0x1aU, 0x6cU, 0x80U, 0xb8U, 0xe8U, 0xffU}) {
    const auto look_up = [&](const Operands& in) {
      return from_bits(32, [&](Bits i) {
        return bit(table, 4 * bit(in[0], i) + 2 * bit(in[1], i) + bit(in[2], i));
      });
    };
    expect_agreement(fmt::format("lop3.b32 %r0, %r1, %r2, %r3, {}", table), 32, integer_cases(32),
                     look_up);
    for (const std::string logic : {"and", "or"}) {
      expect_agreement(
          fmt::format("setp.lt.s32 %p1, %r4, 0; lop3.{}.b32 %r0|%p0, %r1, %r2, %r3, {}, %p1;"
                      "@%p0 not.b32 %r0, %r0",
                      logic, table),
          32, integer_cases(32), [&](const Operands& in) {
            const Bits truths = (look_up(in) != 0 ? 1 : 0) + bit(in[3], 31);
            return truths >= (logic == "and" ? 2U : 1U) ? ~look_up(in) : look_up(in);
          });
    }
  }
}

/// The highest place below `bits` that holds `wanted`, or -1.
Bits highest(Bits word, unsigned bits, Bits wanted) {
  Bits place = bits - 1;
  while (place < bits && bit(word, place) != wanted) {
    --place;
  }
  return place;
}

void expect_fields(const Integer& type) {
  const unsigned bits = type.bits;
  const Cases cases = integer_cases(bits);
  const auto found = [&](const Operands& in) {
    return highest(in[0], bits, type.value(in[0]) < 0 ? 0 : 1);
  };
  expect_form("bfind." + type.name, {32, bits}, cases, found);
  expect_form("bfind.shiftamt." + type.name, {32, bits}, cases,
              [&](auto in) { return found(in) < bits ? bits - 1 - found(in) : found(in); });
  expect_form("bfe." + type.name, {bits, bits, 32, 32}, cases, [&](const Operands& in) {
    const Bits start = in[1] % 256;
    const Bits length = in[2] % 256;
    const Bits fill =
        type.is_signed && length != 0 ? bit(in[0], std::min<Bits>(start + length, bits) - 1) : 0;
    return from_bits(bits, [&](Bits i) {
      return i < length && start + i < bits ? bit(in[0], start + i) : fill;
    });
  });
}

TEST(BitOracle, FieldsAndCounts) {
  std::ranges::for_each(integers(32), expect_fields);
  for (const unsigned bits : {32U, 64U}) {
    const Cases cases = integer_cases(bits);
    const std::string type = ".b" + std::to_string(bits);
    expect_form("clz" + type, {32, bits}, cases,
                [&](auto in) { return bits - 1 - highest(in[0], bits, 1); });
    expect_form("popc" + type, {32, bits}, cases, [&](const Operands& in) {
      Bits ones = 0;
      for (Bits i = 0; i < bits; ++i) {
        ones += bit(in[0], i);
      }
      return ones;
    });
    expect_form("brev" + type, {bits, bits}, cases, [&](auto in) {
      return from_bits(bits, [&](Bits i) { return bit(in[0], bits - 1 - i); });
    });
    expect_form("bfi" + type, {bits, bits, bits, 32, 32}, cases, [&](auto in) {
      return from_bits(bits, [&](Bits i) {
        const Bits within = i - in[2] % 256;
        return within < in[3] % 256 ? bit(in[0], within) : bit(in[1], i);
      });
    });
  }
}

TEST(BitOracle, NthSetBit) {
  expect_agreement("and.b32 %r2, %r2, 31; rem.s32 %r3, %r3, 20; fns.b32 %r0, %r1, %r2, %r3", 32,
                   integer_cases(32), [](const Operands& in) {
                     const Wide offset = integer(32, true).value(in[2]) % 20;
                     const Bits base = in[1] % 32;
                     std::vector<Bits> places;
                     for (Bits i = 0; i < 32; ++i) {
                       if (bit(in[0], i) != 0 &&
                           (i == base || (offset > 0 && i > base) || (offset < 0 && i < base))) {
                         places.insert(offset < 0 ? places.begin() : places.end(), i);
                       }
                     }
                     const auto rank =
                         static_cast<std::size_t>(std::max<Wide>(magnitude(offset), 1));
                     return rank <= places.size() ? places[rank - 1] : ~Bits{0};
                   });
}

TEST(BitOracle, BytePermutations) {
  const Cases cases = integer_cases(32);
  const auto source = [](const Operands& in) { return in[1] << 32U | word32(in[0]); };
  expect_form("prmt.b32", {32, 32, 32, 32}, cases, [&](auto in) {
    return from_bits(32, [&](Bits i) {
      const Bits selector = in[2] >> (i / 8 * 4);
      return bit(source(in), selector % 8 * 8 + (bit(selector, 3) != 0 ? 7 : i % 8));
    });
  });
  const auto expect = [&](const std::string& mode, Bits (*byte_for)(Bits place, Bits c)) {
    expect_form("prmt.b32." + mode, {32, 32, 32, 32}, cases, [&](auto in) {
      return from_bits(
          32, [&](Bits i) { return bit(source(in), byte_for(i / 8, in[2] % 4) * 8 + i % 8); });
    });
  };
  expect("f4e", [](Bits place, Bits c) { return c + place; });
  expect("b4e", [](Bits place, Bits c) { return (c - place) % 8; });
  expect("rc8", [](Bits, Bits c) { return c; });
  expect("ecl", [](Bits place, Bits c) { return std::max(place, c); });
  expect("ecr", [](Bits place, Bits c) { return std::min(place, c); });
  expect("rc16", [](Bits place, Bits c) { return c % 2 * 2 + place % 2; });
}

TEST(BitOracle, PacksAndUnpacks) {
  const Cases cases = integer_cases(64);
  const Integer u16 = integer(16, false);
  expect_agreement("mov.b64 %d0, {%r1, %r2}", 64, cases,
                   [](auto in) { return in[1] << 32U | word32(in[0]); });
  expect_agreement("mov.b64 %d0, {%h1, %h2, %h3, %h4}", 64, cases, [&](auto in) {
    return from_bits(64, [&](Bits i) { return bit(in[i / 16], i % 16); });
  });
  expect_agreement("mov.b64 {%r5, %r6}, %d1; mov.b64 %d0, {%r6, %r5}", 64, cases,
                   [](auto in) { return in[0] << 32U | in[0] >> 32U; });
  expect_agreement("mov.b64 {%h5, _, %h6, _}, %d1; mov.b32 %r0, {%h6, %h5}", 32, cases,
                   [&](auto in) { return u16.wrapped(u16.value(in[0], 2)) | in[0] << 16U; });
  expect_agreement(
      "{ .reg .b8 %b<4>; mov.b32 {%b0, %b1, %b2, %b3}, %r1; mov.b32 %r0, {%b3, %b2, %b1, %b0}; }",
      32, cases,
      [](auto in) { return from_bits(32, [&](Bits i) { return bit(in[0], i ^ 24U); }); });
}

using VideoOperation = std::pair<std::string, std::function<Wide(Wide, Wide)>>;

std::vector<VideoOperation> video_operations() {
  return {{"vadd", std::plus()},
          {"vsub", std::minus()},
          {"vabsdiff", [](Wide a, Wide b) { return magnitude(a - b); }},
          {"vmin", [](Wide a, Wide b) { return std::min(a, b); }},
          {"vmax", [](Wide a, Wide b) { return std::max(a, b); }}};
}

/// `types` are those of d, a and b.
void expect_simd(const std::string& opcode, const std::function<Wide(Wide, Wide)>& function,
                 const std::array<Integer, 3>& types) {
  const unsigned bits = types[0].bits;
  expect_form(opcode, {32, 32, 32, 32}, integer_cases(32), [&](const Operands& in) {
    Bits merged = 0;
    Wide sum = in[2];
    for (unsigned i = 0; i < 32 / bits; ++i) {
      const Wide y = function(types[1].value(in[0], i), types[2].value(in[1], i));
      merged |= types[0].wrapped(opcode.ends_with("sat") ? types[0].clamped(y) : y) << (i * bits);
      sum += y;
    }
    return opcode.ends_with("add") ? static_cast<Bits>(sum) : merged;
  });
}

TEST(VideoOracle, PairsAndQuads) {
  std::vector<VideoOperation> operations = video_operations();
  operations.emplace_back("vavrg", [](Wide a, Wide b) { return (a + b) / 2 + (a + b) % 2; });
  for (const unsigned count : {2U, 4U}) {
    for (const std::string signs : {"uuu", "sss", "sus", "usu"}) {
      const auto type = [&](std::size_t i) { return integer(32 / count, signs[i] == 's'); };
      for (const VideoOperation& operation : operations) {
        for (const char* last : {"", ".sat", ".add"}) {
          expect_simd(fmt::format("{}{}.{}32.{}32.{}32{}", operation.first, count, signs[0],
                                  signs[1], signs[2], last),
                      operation.second, {type(0), type(1), type(2)});
        }
      }
      for (const Relation& relation : relations()) {
        expect_simd(fmt::format("vset{}.{}32.{}32.{}", count, signs[1], signs[2], relation.first),
                    relation.second, {type(0), type(1), type(2)});
      }
    }
  }
  const Integer u8 = integer(8, false);
  expect_agreement(
      "vsub4.u32.u32.u32 %r0.b20, %r1.b0703, %r2.b4145, %r3", 32, integer_cases(32), [&](auto in) {
        return u8.wrapped(u8.value(in[1], 3) - u8.value(in[0], 1)) << 16U | (in[2] & 0xff00ff00U) |
               u8.wrapped(u8.value(in[0], 3) - u8.value(in[1], 1));
      });
}

TEST(VideoOracle, Scalars) {
  const Cases cases = integer_cases(32);
  for (const bool is_signed : {false, true}) {
    const Integer type = integer(32, is_signed);
    const Integer half = integer(16, is_signed);
    const Integer byte = integer(8, is_signed);
    const std::string types = fmt::format(".{0}.{0}.{0}", type.name);
    for (const VideoOperation& operation : video_operations()) {
      const std::string opcode = operation.first + types;
      const auto plain = [&](const Operands& in) {
        return operation.second(type.value(in[0]), type.value(in[1]));
      };
      expect_form(opcode, {32, 32, 32}, cases, [&](auto in) { return type.wrapped(plain(in)); });
      expect_form(opcode + ".sat.max", {32, 32, 32, 32}, cases, [&](auto in) {
        return type.wrapped(std::max(type.clamped(plain(in)), type.value(in[2])));
      });
      expect_agreement(opcode + ".sat %r0.b2, %r1.h1, %r2.b3, %r3", 32, cases, [&](auto in) {
        const Wide y = operation.second(half.value(in[0], 1), byte.value(in[1], 3));
        return byte.wrapped(byte.clamped(y)) << 16U | (in[2] & 0xff00ffffU);
      });
    }
    expect_form(fmt::format("vshr.{0}.{0}.u32.clamp.add", type.name), {32, 32, 32, 32}, cases,
                [&](auto in) {
                  return type.wrapped(type.value(in[0]) >> std::min<Bits>(word32(in[1]), 32)) +
                         in[2];
                });
    expect_form(fmt::format("vshl.{0}.{0}.u32.wrap", type.name), {32, 32, 32}, cases,
                [](auto in) { return in[0] << (in[1] % 32); });
    expect_form(fmt::format("vset.{0}.{0}.lt.add", type.name), {32, 32, 32, 32}, cases,
                [&](auto in) { return in[2] + (type.value(in[0]) < type.value(in[1]) ? 1 : 0); });
  }
}

}  // namespace
}  // namespace ulpgate::ptx::oracles
