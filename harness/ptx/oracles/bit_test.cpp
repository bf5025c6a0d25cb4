// Bit instructions, against loops over single bits.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "harness/ptx/oracles/integers.h"

namespace ulpgate::ptx::oracles {
namespace {

Bits from_bits(unsigned count, const std::function<Bits(Bits)>& bit_at) {
  Bits word = 0;
  for (Bits place = 0; place < count; ++place) {
    word |= bit_at(place) << place;
  }
  return word;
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

}  // namespace
}  // namespace ulpgate::ptx::oracles
