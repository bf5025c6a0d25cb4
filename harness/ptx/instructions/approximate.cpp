// The .approx instructions, expanded as ptxas expands them, with the PTX ISA's error bounds.
#include "harness/ptx/numerics/approximate.h"

#include <algorithm>

#include "harness/ptx/instructions/all.h"
#include "reference/numbers/random.h"

namespace ulpgate::ptx {
namespace {

using Seed = std::uint32_t;

double ulps(double count, double at) {
  return count * ulp_at(layout(Format::fp32), at);
}

float exp2_of(float x, Seed seed) {
  // A result that would be subnormal is the square of one that is not.
  const bool tiny = x < -126;
  const double exact = portable_exp2(tiny ? x / 2 : x);
  const float result = within(exact, ulps(2, exact), x, seed);
  return result * (tiny ? result : 1.0F);
}

float reciprocal_of(float x, Seed seed) {
  const double exact = 1.0 / x;
  return within(exact, ulps(1, exact), x, seed);
}

float rsqrt_of(float x, Seed seed) {
  constexpr double bound = 0x1.125p-23;  // just under 2^-22.9
  const double exact = 1 / std::sqrt(double{x});
  return within(exact, bound * exact, x, seed);
}

float sqrt_of(float x, Seed seed) {
  const double exact = std::sqrt(double{x});
  return within(exact, 0x1p-23 * exact, x, seed);
}

float log2_of(float x, Seed seed) {
  const double exact = portable_log2(x);
  return within(exact, 0x1p-22 * std::max(std::abs(exact), 1.0), x, seed);
}

float tanh_of(float x, Seed seed) {
  const double exact = portable_tanh(x);
  return std::clamp(within(exact, 0x1p-11 * std::abs(exact), x, seed), -1.0F, 1.0F);
}

template <int QuarterTurns>
float sin_of(float x, Seed seed) {
  constexpr double bound = 0x1.6ap-21;  // just under 2^-20.5
  return within(portable_sin(x, QuarterTurns), bound, x, seed);
}

/// a times the reciprocal of b, which is 0 for a huge b unless `full_range` scales it first.
float quotient_of(float a, float b, std::uint32_t full_range, Seed seed) {
  const float shrink = full_range != 0 && std::abs(b) > 0x1p126F ? 0.25F : 1.0F;
  const float scale = std::abs(b) < 0x1p-126F ? 0x1p24F : shrink;
  return a * scale * flushed(reciprocal_of(b * scale, seed));
}

/// rcp.approx.ftz.f64 and rsqrt.approx.ftz.f64 see the upper word of their argument, and give only
/// that of their result.
std::uint64_t coarse_reciprocal_of(std::uint64_t bits, std::uint32_t of_root) {
  const auto upper_word = [](std::uint64_t x) {
    constexpr std::uint64_t sign = 1ULL << 63U;
    return (x & ~sign) >> 52U == 0 ? x & sign : x >> 32U << 32U;
  };
  const auto x = std::bit_cast<double>(upper_word(bits));
  const double result = 1 / (of_root != 0 ? std::sqrt(x) : x);
  return std::isnan(result) ? 0x7fffffff00000000
                            : upper_word(std::bit_cast<std::uint64_t>(result) + (1U << 31U));
}

Register seed_of(Lowering& l) {
  return l.constant(random_bits(l.options().approx_seed, 0) | 1U);
}

/// With a seed that is known to be 0, the compiler drops the work of moving the result.
template <float (*Function)(float, Seed)>
void emit_function(Lowering& l, Register target, Register x) {
  if (l.options().approx_seed == 0) {
    l.assign(target, [](float a) { return Function(a, 0); }, x);
  } else {
    l.assign(target, [](float a, Seed seed) { return Function(a, seed); }, x, seed_of(l));
  }
}

void approximate_double(Lowering& l, Register target, Register x, bool flushes) {
  const bool of_root = l.opcode() == "rsqrt";
  Lowering::require(of_root || (l.opcode() == "rcp" && flushes));
  if (flushes) {
    l.assign(
        target, [](std::uint64_t a, std::uint32_t root) { return coarse_reciprocal_of(a, root); },
        x, l.constant(of_root ? 1 : 0));
  } else {
    l.assign(target, [](double a) { return 1 / std::sqrt(a); }, x);
  }
}

}  // namespace

void approximate(Lowering& l, Register target, Register x, bool flushes) {
  if (target.wide) {
    approximate_double(l, target, x, flushes);
    return;
  }
  static const std::map<std::string_view, void (*)(Lowering&, Register, Register)> functions = {
      {"ex2", emit_function<exp2_of>},    {"rcp", emit_function<reciprocal_of>},
      {"rsqrt", emit_function<rsqrt_of>}, {"sqrt", emit_function<sqrt_of>},
      {"lg2", emit_function<log2_of>},    {"tanh", emit_function<tanh_of>},
      {"sin", emit_function<sin_of<0>>},  {"cos", emit_function<sin_of<1>>}};
  const auto found = functions.find(l.opcode());
  Lowering::require(found != functions.end());
  found->second(l, target, x);
}

void approximate_quotient(Lowering& l, Register target, Register a, Register b, bool full_range) {
  using U32 = std::uint32_t;
  Lowering::require(!target.wide);
  const Register range = l.constant(full_range ? 1 : 0);
  if (l.options().approx_seed == 0) {
    l.assign(
        target, [](float x, float y, U32 full) { return quotient_of(x, y, full, 0); }, a, b, range);
  } else {
    l.assign(
        target, [](float x, float y, U32 full, Seed seed) { return quotient_of(x, y, full, seed); },
        a, b, range, seed_of(l));
  }
}

}  // namespace ulpgate::ptx
