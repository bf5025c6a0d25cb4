// The .approx instructions, expanded as ptxas expands them around the special function unit.
#include <algorithm>

#include "harness/ptx/instructions/all.h"
#include "harness/ptx/numerics/seeded_functions.h"
#include "harness/ptx/numerics/special_functions.h"
#include "reference/numbers/random.h"

namespace ulpgate::ptx {
namespace {

using Seed = std::uint32_t;

// The unit knows no subnormals, so each function scales its way around them. With .ftz the step
// has flushed the argument and will flush the result, which leaves what the unit alone gives.

bool is_subnormal_or_zero(float x) {
  return std::abs(x) < mufu::min_normal;
}

float exp2_of(float x) {
  const bool is_tiny = x < -126;
  const float result = mufu::exp2(x * (is_tiny ? 0.5F : 1.0F));
  return result * (is_tiny ? result : 1.0F);
}

/// Brings a divisor to where its reciprocal is normal. div.approx leaves a huge one as it is.
float divisor_scale(float x, bool full_range) {
  const float shrink = full_range && std::abs(x) > 0x1p126F ? 0.25F : 1.0F;
  return is_subnormal_or_zero(x) ? 0x1p24F : shrink;
}

float reciprocal_of(float x) {
  const float scale = divisor_scale(x, true);
  return scale * mufu::reciprocal(x * scale);
}

float rsqrt_of(float x) {
  const bool is_tiny = is_subnormal_or_zero(x);
  return mufu::rsqrt(x * (is_tiny ? 0x1p24F : 1.0F)) * (is_tiny ? 0x1p12F : 1.0F);
}

float sqrt_of(float x) {
  const bool is_tiny = is_subnormal_or_zero(x);
  return mufu::sqrt(x * (is_tiny ? 0x1p24F : 1.0F)) * (is_tiny ? 0x1p-12F : 1.0F);
}

float log2_of(float x) {
  const bool is_tiny = is_subnormal_or_zero(x);
  return mufu::log2(x * (is_tiny ? 0x1p24F : 1.0F)) - (is_tiny ? 24.0F : 0.0F);
}

/// x / 2 pi, toward zero. A subnormal result may be rounded, since the unit takes it for zero.
float turns_of(float x) {
  return static_cast<float>(truncated(x * 0x1.45f306p-3));
}

float sin_of(float x) {
  return mufu::sin(turns_of(x));
}

float cos_of(float x) {
  return mufu::cos(turns_of(x));
}

/// The three ways in which a step may compute one function.
struct Variants {
  std::string_view opcode;
  Handler hardware;
  Handler seeded;  ///< takes the seed as a second input
  Handler folded;  ///< correctly rounded
};

template <float (*Hardware)(float), float (*Seeded)(float, Seed)>
struct VariantsOf {
  struct OnHardware {
    float operator()(float x) const { return Hardware(x); }
  };
  struct WithSeed {
    float operator()(float x, Seed seed) const { return Seeded(x, seed); }
  };
  struct Folded {
    float operator()(float x) const { return Seeded(x, 0); }
  };

  /// A row's sum or norm is the same in all lanes, and is then looked up once.
  static void run_on_hardware(Warp& warp, const Step& step) {
    const std::uint32_t* words = warp.lanes<std::uint32_t>(step.operands[1]);
    if (!std::equal(words + 1, words + warp_size, words)) {
      LanewiseOf<OnHardware>::run(warp, step);
      return;
    }
    const auto x = std::bit_cast<float>(words[0]);
    const float result = step.flush ? flushed(Hardware(flushed(x))) : Hardware(x);
    Lanes<std::uint32_t> results;
    results.fill(std::isnan(result) ? 0x7fffffff : std::bit_cast<std::uint32_t>(result));
    warp.write(step.operands[0], results);
  }

  static constexpr Variants named(std::string_view opcode) {
    return {opcode, run_on_hardware, LanewiseOf<WithSeed>::run, LanewiseOf<Folded>::run};
  }
};

template <bool FullRange>
float divisor_reciprocal(float x) {
  return mufu::reciprocal(x * divisor_scale(x, FullRange));
}

template <bool FullRange>
float seeded_divisor_reciprocal(float x, Seed seed) {
  return flushed(seeded_reciprocal(x * divisor_scale(x, FullRange), seed));
}

constexpr std::array all_variants = {
    VariantsOf<exp2_of, seeded_exp2>::named("ex2"),
    VariantsOf<log2_of, seeded_log2>::named("lg2"),
    VariantsOf<reciprocal_of, seeded_reciprocal>::named("rcp"),
    VariantsOf<rsqrt_of, seeded_rsqrt>::named("rsqrt"),
    VariantsOf<sqrt_of, seeded_sqrt>::named("sqrt"),
    VariantsOf<sin_of, seeded_sin<0>>::named("sin"),
    VariantsOf<cos_of, seeded_sin<1>>::named("cos"),
    VariantsOf<mufu::tanh, seeded_tanh>::named("tanh"),
    VariantsOf<divisor_reciprocal<false>, seeded_divisor_reciprocal<false>>::named("div.approx"),
    VariantsOf<divisor_reciprocal<true>, seeded_divisor_reciprocal<true>>::named("div.full")};

Register seed_of(Lowering& l) {
  return l.constant(random_bits(l.options().approx_seed, 0) | 1U);
}

void emit_function(Lowering& l, std::string_view opcode, Register target, Register x) {
  const auto* variants = std::ranges::find(all_variants, opcode, &Variants::opcode);
  Lowering::require(variants != all_variants.end() && !target.wide && !x.wide);
  if (l.options().approx_seed != 0) {
    l.emit(variants->seeded, {target}, {x, seed_of(l)});
    return;
  }
  Step& step = l.emit(variants->hardware, {target}, {x});
  // ptxas works out every function of a constant itself, but for tanh.
  if (opcode != "tanh") {
    step.fusion = Fusion::approximate;
    step.immediate = variants - all_variants.begin();
  }
}

template <bool OfRoot>
std::uint64_t coarse_reciprocal_of(std::uint64_t bits) {
  const auto upper_word = static_cast<std::uint32_t>(bits >> 32U);
  return std::uint64_t{mufu::upper_word_reciprocal<OfRoot>(upper_word)} << 32U;
}

/// rsqrt.approx.f64 refines the unit's 20 bits with one step of third order.
std::uint64_t refined_rsqrt_of(std::uint64_t bits) {
  const auto given = std::bit_cast<double>(bits);
  const bool is_tiny = given < 0x1p-1022;
  const double x = given * (is_tiny ? 0x1p54 : 1.0);
  const auto guess =
      std::bit_cast<double>(coarse_reciprocal_of<true>(std::bit_cast<std::uint64_t>(x)));
  const double error = std::fma(-(guess * guess), x, 1.0);
  const double refined = std::fma(std::fma(error, 0.375, 0.5), guess * error, guess);
  const double result = x == 0 || x == infinity ? guess : refined * (is_tiny ? 0x1p27 : 1.0);
  constexpr std::uint64_t quiet = 1ULL << 51U;
  constexpr std::uint64_t invalid = 0xfff8ULL << 48U;
  const std::uint64_t of_number = given < 0 ? invalid : std::bit_cast<std::uint64_t>(result);
  return std::isnan(given) ? bits | quiet : of_number;
}

void approximate_double(Lowering& l, Register target, Register x, bool flushes) {
  const bool of_root = l.opcode() == "rsqrt";
  Lowering::require(of_root || (l.opcode() == "rcp" && flushes));
  if (!flushes) {
    l.assign(target, [](std::uint64_t a) { return refined_rsqrt_of(a); }, x);
  } else if (of_root) {
    l.assign(target, [](std::uint64_t a) { return coarse_reciprocal_of<true>(a); }, x);
  } else {
    l.assign(target, [](std::uint64_t a) { return coarse_reciprocal_of<false>(a); }, x);
  }
}

/// The unit's 16-bit results are its fp32 ones, cut toward zero. A seed leaves half of them whole,
/// to be rounded to nearest, which is all the room that the ISA's bounds give.
float cut_to_half(float x, std::uint32_t is_fp16, Seed seed) {
  const std::uint32_t kept_bits = is_fp16 != 0 ? 0xffffe000 : 0xffff0000;
  const auto normal = std::bit_cast<float>(std::bit_cast<std::uint32_t>(x) & kept_bits);
  const float subnormal = std::trunc(x * 0x1p24F) * 0x1p-24F;
  const float cut = is_fp16 != 0 && std::abs(x) < 0x1p-14F ? subnormal : normal;
  return seed != 0 && seeded_hash(x, seed) >> 31U != 0 ? x : cut;
}

}  // namespace

void approximate(Lowering& l, Register target, Register x, bool flushes) {
  if (target.wide) {
    approximate_double(l, target, x, flushes);
  } else {
    emit_function(l, l.opcode(), target, x);
  }
}

void approximate_half(Lowering& l, Register target, Register x, Format format) {
  Lowering::require(l.opcode() == "ex2" || l.opcode() == "tanh");
  const Register whole = l.opcode() == "ex2" ? l.apply([](float a) { return mufu::exp2(a); }, x)
                                             : l.apply([](float a) { return mufu::tanh(a); }, x);
  l.assign(
      target,
      [](float a, std::uint32_t is_fp16, Seed seed) { return cut_to_half(a, is_fp16, seed); },
      whole, l.constant(format == Format::fp16 ? 1 : 0),
      l.options().approx_seed == 0 ? l.constant(0) : seed_of(l));
}

void approximate_quotient(Lowering& l, Register target, Register a, Register b,
                          const FloatingMode& mode) {
  Lowering::require(!target.wide);
  const bool full_range = mode.rounding == "full";
  if (full_range) {
    a = l.apply([](float x, float y) { return x * divisor_scale(y, true); }, a, b);
  } else if (!mode.flushes) {
    a = l.apply([](float x, float y) { return x * divisor_scale(y, false); }, a, b);
  }
  const Register reciprocal = l.temporary();
  emit_function(l, full_range ? "div.full" : "div.approx", reciprocal, b);
  if (mode.flushes) {
    l.assign(target, [](float x, float y) { return flushed_product(x, y); }, a, reciprocal);
  } else {
    l.assign(target, [](float x, float y) { return x * y; }, a, reciprocal);
  }
  l.last_step().fusion = Fusion::multiply;
}

Handler folded_handler(const Step& step) {
  return all_variants.at(static_cast<std::size_t>(step.immediate)).folded;
}

}  // namespace ulpgate::ptx
