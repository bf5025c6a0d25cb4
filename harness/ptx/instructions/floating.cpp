// Floating-point arithmetic. 16-bit types are computed in double, and rounded once.
#include <cfenv>

#include "harness/ptx/instructions/all.h"

namespace ulpgate::ptx {
namespace {

void set_rounding(Warp& /*warp*/, const Step& step) {
  std::fesetround(static_cast<int>(step.immediate));
}

/// The smaller, where -0 is below +0 and a NaN gives way to a number unless `keeps_nan`.
template <class T>
T minimum(T a, T b, std::uint32_t keeps_nan) {
  using Bits = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
  const T tie = std::bit_cast<T>(std::bit_cast<Bits>(a) | std::bit_cast<Bits>(b));
  const T lesser = a < b || std::isnan(b) ? a : b;
  const T ordered = a == b ? tie : lesser;
  return keeps_nan != 0 && std::isunordered(a, b) ? std::numeric_limits<T>::quiet_NaN() : ordered;
}

/// a b + c rounded to odd, which a later rounding to 16 bits cannot take for a tie. The product of
/// two such values is exact.
double fused_for_narrowing(double a, double b, double c) {
  const double product = a * b;
  const double sum = product + c;
  const double of_c = sum - product;
  const double lost = (product - (sum - of_c)) + (c - of_c);
  if (lost == 0 || !std::isfinite(sum)) {
    return sum;
  }
  const auto bits = std::bit_cast<std::uint64_t>(sum);
  return std::bit_cast<double>((std::signbit(lost) == std::signbit(sum) ? bits : bits - 1) | 1U);
}

/// The operations that IEEE 754 defines.
template <class T>
void compute(Lowering& l, Register d, const Registers& in, bool keeps_nan) {
  const std::string& opcode = l.opcode();
  const auto is = [&](std::string_view name, std::size_t inputs) {
    return opcode == name && in.size() == inputs;
  };
  const Register nan_rule = l.constant(keeps_nan ? 1 : 0);
  if (is("add", 2)) {
    l.assign(d, [](T a, T b) { return a + b; }, in[0], in[1]);
  } else if (is("sub", 2)) {
    l.assign(d, [](T a, T b) { return a - b; }, in[0], in[1]);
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
    l.assign(d, [](T a, T b) { return std::copysign(b, a); }, in[0], in[1]);
  } else if (is("min", 2) || is("max", 2) || is("min", 3) || is("max", 3)) {
    Register best = in[0];
    for (std::size_t i = 1; i < in.size(); ++i) {
      const Register next = i + 1 == in.size() ? d : l.temporary(d.wide);
      if (opcode == "min") {
        l.assign(
            next, [](T a, T b, std::uint32_t nan) { return minimum(a, b, nan); }, best, in[i],
            nan_rule);
      } else {
        l.assign(
            next, [](T a, T b, std::uint32_t nan) { return -minimum(-a, -b, nan); }, best, in[i],
            nan_rule);
      }
      best = next;
    }
  } else {
    Lowering::refuse();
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

void lower_approximate(Lowering& l, const Type& type, const Registers& in, bool full_range) {
  if (l.opcode() == "div") {
    Lowering::require(in.size() == 2 && !type.is_wide());
    l.copy(l.target(), approximate_quotient(l, in[0], in[1], full_range));
  } else if (!type.is_wide()) {
    l.copy(l.target(), approximate(l, in[0]));
  } else if (l.opcode() == "rsqrt") {
    l.assign(l.target(), [](double x) { return 1 / std::sqrt(x); }, in[0]);
  } else {
    compute<double>(l, l.target(), in, false);
  }
}

Register flush_fp16(Lowering& l, Register value) {
  return l.apply([](double x) { return std::abs(x) < 0x1p-14 ? std::copysign(0.0, x) : x; }, value);
}

}  // namespace

DirectedRounding::DirectedRounding(Lowering& l, std::string_view mode) {
  if (mode == "rz" || mode == "rm" || mode == "rp") {
    const int away = mode == "rm" ? FE_DOWNWARD : FE_UPWARD;
    l.emit(set_rounding, {}, {}).immediate = mode == "rz" ? FE_TOWARDZERO : away;
    lowering_ = &l;
  }
}

DirectedRounding::~DirectedRounding() {
  if (lowering_ != nullptr) {
    lowering_->emit(set_rounding, {}, {}).immediate = FE_TONEAREST;
  }
}

Register clamp(Lowering& l, Register value, std::string_view modifier) {
  if (modifier == "sat") {
    return l.apply([](double x) { return x > 0 ? std::min(x, 1.0) : 0.0; }, value);
  }
  return modifier == "relu" ? l.apply([](double x) { return x <= 0 ? 0.0 : x; }, value) : value;
}

void lower_floating(Lowering& l, const Type& type) {
  const Registers inputs = all_sources(l, type);
  const std::string_view rounding = l.take_any({"rn", "rz", "rm", "rp", "approx", "full"});
  l.take_flush();
  if (rounding == "approx" || rounding == "full") {
    lower_approximate(l, type, inputs, rounding == "full");
    return;
  }
  const bool saturates = l.take("sat");
  const bool keeps_nan = l.take("NaN");
  const Register result = saturates ? l.temporary() : l.target();
  Lowering::require(result.wide == type.is_wide());
  const DirectedRounding direction(l, rounding);
  if (type.is_wide()) {
    compute<double>(l, result, inputs, keeps_nan);
  } else {
    compute<float>(l, result, inputs, keeps_nan);
  }
  if (saturates) {
    l.assign(l.target(), [](float x) { return x > 0 ? std::min(x, 1.0F) : 0.0F; }, result);
  } else if (rounding.empty()) {
    l.last_step().fusion = fusion_of(l.opcode());
  }
}

void lower_half(Lowering& l, const Type& type) {
  Lowering::require(layout(type.format).bits == 16);
  const Registers inputs = all_sources(l, type);
  const bool is_approximate = l.take_any({"rn", "approx"}) == "approx";
  const bool flushes = l.take_flush() && type.format == Format::fp16;
  const bool keeps_nan = l.take("NaN");
  const std::string_view limit = l.take_any({"sat", "relu"});
  Registers halves;
  for (unsigned index = 0; index < (type.is_pair() ? 2U : 1U); ++index) {
    Registers in;
    for (const Register input : inputs) {
      const Register wide = widen(l, input, type.format, index);
      in.push_back(flushes ? flush_fp16(l, wide) : wide);
    }
    Register result = l.temporary(true);
    if (is_approximate) {
      const Register single = l.apply([](double x) { return static_cast<float>(x); }, in[0]);
      l.assign(result, [](float x) { return double{x}; }, approximate(l, single));
    } else if (l.opcode() == "fma" && in.size() == 3) {
      l.assign(
          result, [](double a, double b, double c) { return fused_for_narrowing(a, b, c); }, in[0],
          in[1], in[2]);
    } else {
      compute<double>(l, result, in, keeps_nan);
    }
    result = narrow(l, clamp(l, result, limit), type.format);
    if (flushes) {
      result = narrow(l, flush_fp16(l, widen(l, result, type.format)), type.format);
    }
    halves.push_back(result);
  }
  l.copy(l.target(), type.is_pair() ? pack(l, halves[0], halves[1], 16) : halves[0]);
}

}  // namespace ulpgate::ptx
