// Video instructions, against arithmetic on 128 bits.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "harness/ptx/oracles/integers.h"

namespace ulpgate::ptx::oracles {
namespace {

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
