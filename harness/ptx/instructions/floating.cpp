// fp32 and fp64 arithmetic.
#include <cfenv>

#include "harness/ptx/instructions/all.h"
#include "harness/ptx/numerics/half.h"

namespace ulpgate::ptx {
namespace {

void set_rounding(Warp& /*warp*/, const Step& step) {
  std::fesetround(static_cast<int>(step.immediate));
}

template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;

/// The smaller, where -0 is below +0 and a NaN gives way to a number unless `keeps_nan`.
template <class T>
T minimum(T a, T b, std::uint32_t keeps_nan) {
  using Bits = BitsOf<T>;
  const T tie = std::bit_cast<T>(std::bit_cast<Bits>(a) | std::bit_cast<Bits>(b));
  const T lesser = a < b || std::isnan(b) ? a : b;
  const T ordered = a == b ? tie : lesser;
  return keeps_nan != 0 && std::isunordered(a, b) ? std::numeric_limits<T>::quiet_NaN() : ordered;
}

/// min or max, of two or three values.
template <class T>
void find_extreme(Lowering& l, Register d, const Registers& in, const FloatingMode& mode) {
  Lowering::require(in.size() == 2 || (in.size() == 3 && !mode.xors_signs));
  const Register nan_rule = l.constant(mode.keeps_nan ? 1 : 0);
  const auto compared = [&](Register x) {
    return mode.of_magnitudes ? l.apply([](float a) { return std::abs(a); }, x) : x;
  };
  Register best = compared(in[0]);
  for (std::size_t i = 1; i < in.size(); ++i) {
    const Register other = compared(in[i]);
    const Register next = i + 1 == in.size() && !mode.xors_signs ? d : l.temporary(d.wide);
    if (l.opcode() == "min") {
      l.assign(
          next, [](T a, T b, std::uint32_t nan) { return minimum(a, b, nan); }, best, other,
          nan_rule);
    } else {
      l.assign(
          next, [](T a, T b, std::uint32_t nan) { return -minimum(-a, -b, nan); }, best, other,
          nan_rule);
    }
    l.last_step().decisive_bits = 8 * sizeof(T);
    best = next;
  }
  if (mode.xors_signs) {
    const auto with_sign = [](float x, std::uint32_t a, std::uint32_t b) {
      return std::copysign(x, std::bit_cast<float>(a ^ b));
    };
    l.assign(d, with_sign, best, in[0], in[1]);
  }
}

/// The operations that IEEE 754 defines.
template <class T>
void compute(Lowering& l, Register d, const Registers& in, const FloatingMode& mode) {
  const std::string& opcode = l.opcode();
  const auto is = [&](std::string_view name, std::size_t inputs) {
    return opcode == name && in.size() == inputs;
  };
  if (is("add", 2)) {
    l.assign(d, [](T a, T b) { return a + b; }, in[0], in[1]);
  } else if (is("sub", 2)) {
    l.assign(d, [](T a, T b) { return a - b; }, in[0], in[1]);
  } else if (is("mul", 2) && mode.flushes) {
    l.assign(d, [](float a, float b) { return flushed_product(a, b); }, in[0], in[1]);
  } else if (is("mul", 2)) {
    l.assign(d, [](T a, T b) { return a * b; }, in[0], in[1]);
  } else if (is("fma", 3) || is("mad", 3)) {
    l.assign(d, [](T a, T b, T c) { return std::fma(a, b, c); }, in[0], in[1], in[2]);
  } else if (is("div", 2)) {
    l.assign(d, [](T a, T b) { return a / b; }, in[0], in[1]);
  } else if (is("rcp", 1)) {
    l.assign(d, [](T a) { return 1 / a; }, in[0]);
  } else if (is("sqrt", 1)) {
    l.assign(d, [](T a) { return std::sqrt(a); }, in[0]);
  } else if (is("abs", 1)) {
    l.assign(d, [](T a) { return std::abs(a); }, in[0]);
  } else if (is("neg", 1)) {
    l.assign(d, [](T a) { return -a; }, in[0]);
  } else if (is("copysign", 2)) {
    // On bits, since a NaN too takes the sign.
    using Bits = BitsOf<T>;
    constexpr Bits magnitude = ~Bits{0} >> 1U;
    l.assign(d, [](Bits a, Bits b) { return (a & ~magnitude) | (b & magnitude); }, in[0], in[1]);
  } else if (opcode == "min" || opcode == "max") {
    find_extreme<T>(l, d, in, mode);
  } else {
    Lowering::refuse();
  }
}

/// a b + c toward zero, or upward if `is_up`, while the host rounds to nearest.
float fused_directed(float a, float b, float c, bool is_up) {
  const double sum = sum_to_odd<double>(double{a} * b, c);
  const auto nearest = static_cast<float>(sum);
  const std::uint32_t overshot = std::abs(double{nearest}) > std::abs(sum) ? 1 : 0;
  const std::uint32_t inexact = double{nearest} != sum && sum > 0 ? 1 : 0;
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(nearest) - overshot +
                              (is_up ? inexact : 0));
}

/// Every expf has an fma.rm, and changing the host's rounding costs more than all the rest of it.
void fuse_directed(Lowering& l, Register d, const Registers& in, std::string_view rounding) {
  if (rounding == "rm") {
    l.assign(
        d, [](float a, float b, float c) { return -fused_directed(-a, b, -c, true); }, in[0], in[1],
        in[2]);
  } else {
    l.assign(
        d,
        [](float a, float b, float c, std::uint32_t up) {
          return fused_directed(a, b, c, up != 0);
        },
        in[0], in[1], in[2], l.constant(rounding == "rp" ? 1 : 0));
  }
}

/// f32x2.
void compute_pair(Lowering& l, const Registers& inputs, const FloatingMode& mode) {
  Registers lows;
  Registers highs;
  for (const Register input : inputs) {
    const Registers elements = unpack(l, input, 32);
    lows.push_back(elements[0]);
    highs.push_back(elements[1]);
  }
  const Register low = l.temporary();
  const Register high = l.temporary();
  compute_floating(l, low, lows, mode);
  compute_floating(l, high, highs, mode);
  pack_into(l, l.target(), low, high, 32);
}

}  // namespace

int host_rounding(std::string_view mode) {
  if (mode == "rm" || mode == "rp") {
    return mode == "rm" ? FE_DOWNWARD : FE_UPWARD;
  }
  return mode == "rz" ? FE_TOWARDZERO : FE_TONEAREST;
}

DirectedRounding::DirectedRounding(Lowering& l, std::string_view mode) {
  if (host_rounding(mode) != FE_TONEAREST) {
    l.emit(set_rounding, {}, {}).immediate = host_rounding(mode);
    lowering_ = &l;
  }
}

DirectedRounding::~DirectedRounding() {
  if (lowering_ != nullptr) {
    lowering_->emit(set_rounding, {}, {}).immediate = FE_TONEAREST;
  }
}

Registers all_sources(Lowering& l, const Type& type) {
  Registers inputs;
  for (std::size_t i = 1; i < l.operand_count(); ++i) {
    inputs.push_back(l.source(i, type));
  }
  Lowering::require(!inputs.empty());
  return inputs;
}

Fusion fusion_of(std::string_view opcode) {
  if (opcode == "mul") {
    return Fusion::multiply;
  }
  if (opcode == "add") {
    return Fusion::add;
  }
  return opcode == "sub" ? Fusion::subtract : Fusion::none;
}

FloatingMode take_floating_mode(Lowering& l) {
  FloatingMode mode;
  if (l.opcode() == "min" || l.opcode() == "max") {
    mode.keeps_nan = l.take("NaN");
    mode.of_magnitudes = l.take("abs");
    mode.xors_signs = mode.of_magnitudes && l.take("xorsign");
  } else {
    mode.rounding = l.take_any({"rn", "rz", "rm", "rp", "approx", "full"});
    mode.saturates = l.take("sat");
  }
  mode.flushes = l.take_flush();
  return mode;
}

void saturate(Lowering& l, Register target, Register value) {
  l.assign(target, [](float x) { return x > 0 ? std::min(x, 1.0F) : 0.0F; }, value);
  l.last_step().decisive_bits = 32;
}

void compute_floating(Lowering& l, Register target, const Registers& inputs,
                      const FloatingMode& mode) {
  if (mode.rounding == "approx" || mode.rounding == "full") {
    const bool divides = l.opcode() == "div";
    Lowering::require(!mode.saturates && inputs.size() == (divides ? 2 : 1));
    if (divides) {
      approximate_quotient(l, target, inputs[0], inputs[1], mode);
    } else {
      approximate(l, target, inputs[0], mode.flushes);
    }
    return;
  }
  if (target.wide) {
    Lowering::require(!mode.flushes && !mode.saturates && !mode.of_magnitudes);
    const DirectedRounding direction(l, mode.rounding);
    compute<double>(l, target, inputs, mode);
  } else if (l.opcode() == "fma" && inputs.size() == 3 &&
             host_rounding(mode.rounding) != FE_TONEAREST) {
    fuse_directed(l, target, inputs, mode.rounding);
  } else {
    const DirectedRounding direction(l, mode.rounding);
    compute<float>(l, target, inputs, mode);
  }
  if (mode.may_fuse) {
    l.last_step().fusion = l.opcode() == "neg" ? Fusion::negate : fusion_of(l.opcode());
  }
  if (mode.saturates) {
    saturate(l, target, target);
  }
}

void lower_floating(Lowering& l, const Type& type) {
  Registers inputs = all_sources(l, type);
  FloatingMode mode = take_floating_mode(l);
  Lowering::require(l.target().wide == type.is_wide());
  if (type.is_pair()) {
    compute_pair(l, inputs, mode);
    return;
  }
  // In the mixed forms of sm_100, all operands but the last have 16 bits.
  if (const std::string_view narrow = type.is_wide() ? "" : l.take_any({"f16", "bf16"});
      !narrow.empty()) {
    for (std::size_t i = 0; i + 1 < inputs.size(); ++i) {
      const Register wide = l.temporary();
      widen_half(l, wide, inputs[i], type_named(narrow).format);
      inputs[i] = wide;
    }
  }
  mode.may_fuse = mode.rounding.empty();
  compute_floating(l, l.target(), inputs, mode);
}

}  // namespace ulpgate::ptx
