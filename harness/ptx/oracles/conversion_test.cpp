// cvt, against MPFR and against the host forms of CUDA's conversions.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <fmt/format.h>
#include <gtest/gtest.h>
#if __has_include(<cuda_fp4.h>)
#include <cuda_fp4.h>
#include <cuda_fp6.h>
#endif

#include <algorithm>
#include <bit>
#include <cmath>

#include "harness/ptx/oracles/real.h"
#include "reference/numbers/random.h"

namespace ulpgate::ptx::oracles {
namespace {

constexpr std::array all_reals = {f16, bf16, f32, f64};

/// Values of `from` at and beside the ties of every narrower format, and the ends of every integer.
Cases cases_for(const Real& from) {
  std::vector<double> marks = {0.5, 1.5, 448, 464, 57344, 61440, 0x1p-10, 0x1p-17, 0x1p-127};
  for (const Real& real : all_reals) {
    marks.insert(marks.end(), {real.largest(), real.value(1) / 2, real.value(1) * 1.5});
    marks.push_back(
        std::ldexp(2 - std::ldexp(1, -1 - static_cast<int>(real.fraction_bits)), real.bias()));
  }
  for (const Integer& type : integers(8)) {
    const auto most = static_cast<double>(type.most());
    marks.insert(marks.end(), {most, most + 0.5, most + 1, most + 1.5});
  }
  for (Bits i = 0; i < 400; ++i) {
    const Bits word = random_bits(7, i);
    const Bits precision = std::array{2, 3, 4, 8, 11, 24}[i % 6];
    const auto odd =
        static_cast<double>((word % (Bits{1} << precision) | Bits{1} << (precision - 1)) * 2 + 1);
    marks.push_back(std::ldexp(
        odd, static_cast<int>((word >> 32U) % (i % 4 == 0 ? 200 : 40)) - (i % 4 == 0 ? 150 : 28)));
  }
  std::vector<Bits> values;
  for (const double mark : marks) {
    const Bits middle = from.bits_of(from.rounded(mark, MPFR_RNDN));
    for (const Bits near : {std::max<Bits>(middle, 1) - 1, middle, middle + 1}) {
      values.insert(values.end(), {near, near | Bits{1} << (from.bits() - 1)});
    }
  }
  const Cases plain = from.cases();
  for (std::size_t i = 0; i < plain.size(); i += i < 64 ? 1 : 8) {
    values.push_back(plain[i][1]);
  }
  Cases cases;
  for (std::size_t i = 0; i < values.size(); ++i) {
    cases.push_back({values[i], values[values.size() - 1 - i]});
  }
  return cases;
}

/// Integers that lie at or beside a tie of some format, among others.
Cases integers_near_ties(unsigned bits) {
  Cases cases = integer_cases(bits);
  for (std::size_t i = 0; i < cases.size() / 2; i += 2) {
    const Bits word = random_bits(9, i);
    const Bits precision = std::array{8, 11, 24, 53}[word % 4];
    const Bits tie = (word >> (63 - precision) | Bits{1} << precision | 1U)
                     << (word / 4 % (64 - precision));
    const Bits near = tie + word / 1024 % 3 - 1;
    cases[i][0] = word / 4096 % 2 == 0 ? near : 0 - near;
  }
  return cases;
}

/// Every 16-bit pattern, in both halves of the first operand.
Cases all_halves() {
  Cases cases;
  for (Bits half = 0; half <= 0xffff; ++half) {
    cases.push_back({half | (half * 40503 & 0xffffU) << 16U});
  }
  return cases;
}

struct Modifiers {
  std::string text;
  bool flushes;
  bool saturates;
};

std::vector<Modifiers> modifiers_for(std::string_view to, std::string_view from) {
  std::vector<Modifiers> all = {{"", false, false}};
  if (to == "f32" || from == "f32") {
    all.push_back({".ftz", true, false});
  }
  if (to.starts_with('f') && from != "bf16") {
    all.push_back({".sat", false, true});
  }
  return all;
}

double source_of(const Real& from, Bits word, const Modifiers& modifiers) {
  return modifiers.flushes && from.name == "f32" ? from.flushed(from.value(word))
                                                 : from.value(word);
}

void expect_to_real(const std::string& rounding, const Modifiers& modifiers, const Real& to,
                    std::string_view from, unsigned from_bits, const Cases& cases,
                    const std::function<double(Bits)>& convert) {
  std::string code =
      instruction(fmt::format("cvt{}{}.{}.{}", rounding, modifiers.text, to.name, from),
                  {to.bits(), from_bits});
  code += to.bits() == 64 ? settle_nan : "";
  if (to.name == "f32" && from == "bf16") {
    code += "; setp.nan.f32 %p7, %r0, %r0; selp.b32 %r0, 0x7fffffff, %r0, %p7";
  }
  expect_agreement(code, to.bits(), cases, [&](const Operands& in) {
    const double y = convert(in[0]);
    const double settled = modifiers.flushes && to.name == "f32" ? to.flushed(y) : y;
    return to.bits_of(modifiers.saturates ? saturated(settled) : settled);
  });
}

double integral(double x, mpfr_rnd_t mode) {
  Number number(x);
  mpfr_rint(number.get(), number.get(), mode);
  return mpfr_get_d(number.get(), MPFR_RNDN);
}

void expect_between_reals(const Real& to, const Real& from, const Cases& cases) {
  const bool is_exact =
      to.exponent_bits >= from.exponent_bits && to.fraction_bits >= from.fraction_bits;
  for (const Modifiers& modifiers : modifiers_for(to.name, from.name)) {
    const auto expect = [&](const std::string& rounding, const auto& function) {
      expect_to_real(rounding, modifiers, to, from.name, from.bits(), cases,
                     [&](Bits word) { return function(source_of(from, word, modifiers)); });
    };
    if (is_exact) {
      expect("", [](double x) { return x; });
    }
    for (const Rounding& rounding : roundings()) {
      if (to.name == from.name) {
        expect("." + rounding.name + "i", [&](double x) { return integral(x, rounding.mode); });
      } else if (!is_exact) {
        expect("." + rounding.name, [&](double x) { return to.rounded(x, rounding.mode); });
      }
    }
  }
}

TEST(ConversionOracle, BetweenFloatingPointTypes) {
  for (const Real& from : all_reals) {
    const Cases cases = cases_for(from);
    for (const Real& to : all_reals) {
      expect_between_reals(to, from, cases);
    }
  }
}

TEST(ConversionOracle, ToHalvesAndTf32WithReluAndSatfinite) {
  constexpr Real tf32 = {"tf32", 8, 10};
  const Cases cases = cases_for(f32);
  for (const Real& to : {f16, bf16, tf32}) {
    for (const Rounding& rounding : {roundings()[0], roundings()[1]}) {
      for (const std::string limits : {"", ".relu", ".satfinite", ".relu.satfinite"}) {
        const auto convert = [&](Bits word) {
          double y = to.rounded(f32.value(word), rounding.mode);
          y = limits.ends_with("finite") && std::isinf(y) ? std::copysign(to.largest(), y) : y;
          return to.bits_of(limits.starts_with(".relu") ? rectified(y) : y);
        };
        const std::string opcode = fmt::format("cvt.{}{}.{}", rounding.name, limits, to.name);
        if (to.name == "tf32") {
          expect_form(opcode + ".f32", {32, 32}, cases,
                      [&](auto in) { return convert(in[0]) << 13U; });
          continue;
        }
        expect_form(opcode + ".f32", {16, 32}, cases, [&](auto in) { return convert(in[0]); });
        expect_form(opcode + "x2.f32", {32, 32, 32}, cases,
                    [&](auto in) { return convert(in[0]) << 16U | convert(in[1]); });
      }
    }
  }
  // A tie is the one case in which the slightest step away from zero changes the nearest value.
  expect_form("cvt.rna.tf32.f32", {32, 32}, cases, [&](const Operands& in) {
    return tf32.bits_of(tf32.rounded(f32.value(in[0]) * (1 + 0x1p-40), MPFR_RNDN)) << 13U;
  });
}

void expect_to_integer(const Integer& to, const Real& from, const Cases& cases) {
  for (const Rounding& rounding : roundings()) {
    for (const Modifiers& modifiers : modifiers_for(to.name, from.name)) {
      const std::string opcode =
          fmt::format("cvt.{}i{}.{}.{}", rounding.name, modifiers.text, to.name, from.name);
      expect_form(opcode, {std::max(to.bits, 32U), from.bits()}, cases, [&](const Operands& in) {
        const double x = integral(source_of(from, in[0], modifiers), rounding.mode);
        if (std::isnan(x)) {
          const bool is_zero = to.bits < 64 && from.bits() < 64;
          return static_cast<Bits>(is_zero ? 0 : to.value(Bits{1} << (to.bits - 1)));
        }
        return static_cast<Bits>(to.clamped(static_cast<Wide>(std::clamp(x, -0x1p70, 0x1p70))));
      });
    }
  }
}

TEST(ConversionOracle, FloatingPointToIntegers) {
  for (const Real& from : all_reals) {
    const Cases cases = cases_for(from);
    for (const Integer& to : integers(8)) {
      expect_to_integer(to, from, cases);
    }
  }
}

TEST(ConversionOracle, IntegersToFloatingPointRoundOnce) {
  for (const Integer& from : integers(8)) {
    const Cases cases = integers_near_ties(from.bits);
    for (const Real& to : all_reals) {
      for (const Rounding& rounding : roundings()) {
        for (const Modifiers& modifiers : modifiers_for(to.name, from.name)) {
          expect_to_real(
              "." + rounding.name, modifiers, to, from.name, from.bits, cases, [&](Bits word) {
                Number x(from.value(word));
                return to.result_of([&](mpfr_ptr y) { return mpfr_set(y, x.get(), rounding.mode); },
                                    rounding.mode);
              });
        }
      }
    }
  }
}

float single(Bits word) {
  return std::bit_cast<float>(static_cast<std::uint32_t>(word));
}

template <class Half>
Half half_of(Bits word) {
  using Raw = std::conditional_t<std::is_same_v<Half, __half>, __half_raw, __nv_bfloat16_raw>;
  Raw raw{};
  raw.x = static_cast<std::uint16_t>(word);
  return Half(raw);
}

Bits word_of(__half x) {
  return __half_raw(x).x;
}
Bits word_of(__nv_bfloat16 x) {
  return __nv_bfloat16_raw(x).x;
}
Bits word_of(float x) {
  return std::bit_cast<std::uint32_t>(x);
}
template <std::integral T>
Bits word_of(T x) {
  return static_cast<Bits>(x);
}

template <class T>
T argument_of(Bits word) {
  if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<double>(word);
  } else if constexpr (std::is_same_v<T, float>) {
    return single(word);
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(word);
  } else {
    return half_of<T>(word);
  }
}

template <class Result, class Argument>
void expect_host(const std::string& opcode, const Cases& cases, Result (*host)(Argument)) {
  expect_form("cvt." + opcode, {8 * sizeof(Result), 8 * sizeof(Argument)}, cases,
              [&](const Operands& in) { return word_of(host(argument_of<Argument>(in[0]))); });
}

/// In the order of roundings().
template <class Result, class Argument>
void expect_hosts(const std::string& types, const Cases& cases,
                  std::initializer_list<Result (*)(Argument)> hosts) {
  auto rounding = roundings().begin();
  for (const auto host : hosts) {
    expect_host((rounding++)->name + "." + types, cases, host);
  }
}

TEST(ConversionOracle, HalvesAgreeWithCudasHostForms) {
  const Cases singles = cases_for(f32);
  expect_hosts("f16.f32", singles,
               {__float2half_rn, __float2half_rz, __float2half_rd, __float2half_ru});
  expect_hosts(
      "bf16.f32", singles,
      {__float2bfloat16_rn, __float2bfloat16_rz, __float2bfloat16_rd, __float2bfloat16_ru});
  Cases doubles = cases_for(f64);
  std::erase_if(doubles, [](const Operands& in) { return std::isnan(f64.value(in[0])); });
  expect_host("rn.f16.f64", doubles, __double2half);
  expect_host("rn.bf16.f64", doubles, __double2bfloat16);

  const Cases halves = all_halves();
  expect_host("f32.f16", halves, __half2float);
  expect_host("f32.bf16", halves, __bfloat162float);
  expect_host("rzi.s16.f16", halves, __half2short_rz);
  expect_host("rzi.u16.f16", halves, __half2ushort_rz);
  expect_host("rzi.s32.f16", halves, __half2int_rz);
  expect_host("rzi.u32.f16", halves, __half2uint_rz);
  expect_host("rzi.s64.f16", halves, __half2ll_rz);
  expect_host("rzi.u64.f16", halves, __half2ull_rz);
  expect_host("rzi.s16.bf16", halves, __bfloat162short_rz);
  expect_host("rzi.u16.bf16", halves, __bfloat162ushort_rz);
  expect_host("rzi.s32.bf16", halves, __bfloat162int_rz);
  expect_host("rzi.u32.bf16", halves, __bfloat162uint_rz);
  expect_host("rzi.s64.bf16", halves, __bfloat162ll_rz);
  expect_host("rzi.u64.bf16", halves, __bfloat162ull_rz);

  const Cases words = integers_near_ties(64);
  expect_hosts("f16.s32", words, {__int2half_rn, __int2half_rz, __int2half_rd, __int2half_ru});
  expect_hosts("f16.u32", words, {__uint2half_rn, __uint2half_rz, __uint2half_rd, __uint2half_ru});
  expect_hosts("f16.s64", words, {__ll2half_rn, __ll2half_rz, __ll2half_rd, __ll2half_ru});
  expect_hosts("f16.u64", words, {__ull2half_rn, __ull2half_rz, __ull2half_rd, __ull2half_ru});
  expect_host("rn.bf16.s32", words, __int2bfloat16_rn);
  expect_host("rn.bf16.u32", words, __uint2bfloat16_rn);
  expect_host("rn.bf16.s64", words, __ll2bfloat16_rn);
  expect_host("rn.bf16.u64", words, __ull2bfloat16_rn);
}

/// A format of which PTX converts pairs, each element in `room` bits.
void expect_narrow_pairs(const std::string& name, unsigned room,
                         const std::function<Bits(float)>& narrow,
                         const std::function<Bits(std::uint8_t)>& widen) {
  const Cases singles = cases_for(f32);
  for (const std::string relu : {"", ".relu"}) {
    const auto limited = [&](double x) { return relu.empty() ? x : rectified(x); };
    const auto pair = [&](double high, double low) {
      return narrow(static_cast<float>(limited(high))) << room |
             narrow(static_cast<float>(limited(low)));
    };
    // A pair of 4-bit elements needs a register of 8 bits.
    const std::string opcode = fmt::format("cvt.rn.satfinite{}.{}x2", relu, name);
    expect_agreement(room == 4
                         ? "{ .reg .b8 %b; " + opcode + ".f32 %b, %r1, %r2; cvt.u16.u8 %h0, %b; }"
                         : opcode + ".f32 %h0, %r1, %r2",
                     16, singles, [&](auto in) { return pair(single(in[0]), single(in[1])); });
    if (name == "e4m3" || name == "e5m2") {
      expect_form(opcode + ".f16x2", {16, 32}, all_halves(),
                  [&](auto in) { return pair(f16.value(in[0], 1), f16.value(in[0], 0)); });
    }
    Cases pairs;
    const Bits codes = Bits{1} << (1 + (name[1] - '0') + (name[3] - '0'));
    for (Bits code = 0; code < codes; ++code) {
      pairs.push_back({code | (code * 37 + 5) % codes << room});
    }
    const std::string back = fmt::format("cvt.rn{}.f16x2.{}x2 %r0, ", relu, name);
    expect_agreement(
        room == 4 ? "{ .reg .b8 %b; cvt.u8.u16 %b, %h1; " + back + "%b; }" : back + "%h1", 32,
        pairs, [&](const Operands& in) {
          const auto one = [&](Bits code) {
            return f16.bits_of(limited(f16.value(widen(static_cast<std::uint8_t>(code % codes)))));
          };
          return one(in[0] >> room) << 16U | one(in[0]);
        });
  }
}

TEST(ConversionOracle, Fp8AgreesWithCudasHostForms) {
  for (const auto kind : {__NV_E4M3, __NV_E5M2}) {
    expect_narrow_pairs(
        kind == __NV_E4M3 ? "e4m3" : "e5m2", 8,
        [&](float x) { return __nv_cvt_float_to_fp8(x, __NV_SATFINITE, kind); },
        [&](std::uint8_t code) { return __nv_cvt_fp8_to_halfraw(code, kind).x; });
  }
}

TEST(ConversionOracle, MicroscalingFormatsAgreeWithCudasHostForms) {
#if __has_include(<cuda_fp4.h>)
  for (const auto kind : {__NV_E2M3, __NV_E3M2}) {
    expect_narrow_pairs(
        kind == __NV_E2M3 ? "e2m3" : "e3m2", 8,
        [&](float x) { return __nv_cvt_float_to_fp6(x, kind, cudaRoundNearest); },
        [&](std::uint8_t code) { return __nv_cvt_fp6_to_halfraw(code, kind).x; });
  }
  expect_narrow_pairs(
      "e2m1", 4, [](float x) { return __nv_cvt_float_to_fp4(x, __NV_E2M1, cudaRoundNearest); },
      [](std::uint8_t code) { return __nv_cvt_fp4_to_halfraw(code, __NV_E2M1).x; });
  for (const auto mode : {cudaRoundZero, cudaRoundPosInf}) {
    for (const auto limit : {__NV_NOSAT, __NV_SATFINITE}) {
      const std::string opcode =
          fmt::format("cvt.{}{}.ue8m0x2", mode == cudaRoundZero ? "rz" : "rp",
                      limit == __NV_NOSAT ? "" : ".satfinite");
      const auto scale = [&](Bits word) -> Bits {
        return __nv_cvt_float_to_e8m0(single(word), limit, mode);
      };
      expect_form(opcode + ".f32", {16, 32, 32}, cases_for(f32),
                  [&](auto in) { return scale(in[0]) << 8U | scale(in[1]); });
      expect_form(opcode + ".bf16x2", {16, 32}, all_halves(),
                  [&](auto in) { return scale(in[0] & 0xffff0000U) << 8U | scale(in[0] << 16U); });
    }
  }
  expect_form("cvt.rn.bf16x2.ue8m0x2", {32, 16}, all_halves(), [](const Operands& in) {
    const auto widen = [](Bits code) -> Bits { return __nv_cvt_e8m0_to_bf16raw(code & 0xffU).x; };
    return widen(in[0] >> 8U) << 16U | widen(in[0]);
  });
#else
  GTEST_SKIP() << "these formats came with CUDA 12.8";
#endif
}

}  // namespace
}  // namespace ulpgate::ptx::oracles
