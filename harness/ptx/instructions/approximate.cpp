// The .approx instructions, expanded as ptxas expands them, with the PTX ISA's error bounds.
#include "harness/ptx/approximate.h"

#include "harness/ptx/instructions/all.h"
#include "reference/random.h"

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
  return tiny ? result * result : result;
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

float sin_of(float x, int quarter_turns, Seed seed) {
  constexpr double bound = 0x1.6ap-21;  // just under 2^-20.5
  return within(portable_sin(x, quarter_turns), bound, x, seed);
}

/// a times the reciprocal of b, which is 0 for a huge b unless `full_range` scales it first.
float quotient_of(float a, float b, std::uint32_t full_range, Seed seed) {
  const float shrink = full_range != 0 && std::abs(b) > 0x1p126F ? 0.25F : 1.0F;
  const float scale = std::abs(b) < 0x1p-126F ? 0x1p24F : shrink;
  return a * scale * flushed(reciprocal_of(b * scale, seed));
}

Register seed_of(Lowering& l) {
  const std::uint64_t seed = l.options().approx_seed;
  return l.constant(seed == 0 ? 0 : random_bits(seed, 0) | 1U);
}

}  // namespace

Register approximate(Lowering& l, Register x) {
  const std::string& opcode = l.opcode();
  const Register seed = seed_of(l);
  if (opcode == "ex2") {
    return l.apply([](float a, Seed s) { return exp2_of(a, s); }, x, seed);
  }
  if (opcode == "rcp") {
    return l.apply([](float a, Seed s) { return reciprocal_of(a, s); }, x, seed);
  }
  if (opcode == "rsqrt") {
    return l.apply([](float a, Seed s) { return rsqrt_of(a, s); }, x, seed);
  }
  if (opcode == "sqrt") {
    return l.apply([](float a, Seed s) { return sqrt_of(a, s); }, x, seed);
  }
  if (opcode == "lg2") {
    return l.apply([](float a, Seed s) { return log2_of(a, s); }, x, seed);
  }
  if (opcode == "tanh") {
    return l.apply([](float a, Seed s) { return tanh_of(a, s); }, x, seed);
  }
  Lowering::require(opcode == "sin" || opcode == "cos");
  return l.apply([](float a, int turns, Seed s) { return sin_of(a, turns, s); }, x,
                 l.constant(opcode == "cos" ? 1 : 0), seed);
}

Register approximate_quotient(Lowering& l, Register a, Register b, bool full_range) {
  const auto divide = [](float x, float y, std::uint32_t full, Seed seed) {
    return quotient_of(x, y, full, seed);
  };
  return l.apply(divide, a, b, l.constant(full_range ? 1 : 0), seed_of(l));
}

}  // namespace ulpgate::ptx
