// fp16 and bf16 arithmetic, on single values and on pairs.
#include "harness/ptx/numerics/half.h"

#include <algorithm>
#include <functional>

#include "harness/ptx/instructions/all.h"

namespace ulpgate::ptx {
namespace {

using U32 = std::uint32_t;

template <bool Pair, class Function, class... Words>
U32 for_each_half(Function function, Words... words) {
  if constexpr (Pair) {
    return function(words...) | function((words >> 16U)...) << 16U;
  } else {
    return function(words...);
  }
}

/// A float has over twice the precision, so rounding to it first changes no sum and no product.
template <Format Of, bool Pair, class Operation>
struct Binary {
  U32 operator()(U32 a, U32 b) const {
    const auto one = [](U32 x, U32 y) {
      return to_half<Of>(Operation()(from_half<Of>(x), from_half<Of>(y)));
    };
    return for_each_half<Pair>(one, a, b);
  }
};

constexpr U32 sign_bits = 0x80008000;

template <Format Of, bool Pair, U32 ProductSigns, U32 AddendSigns>
struct Fused {
  U32 operator()(U32 a, U32 b, U32 c) const {
    const auto one = [](U32 x, U32 y, U32 z) { return fused_half<Of>(x, y, z); };
    return for_each_half<Pair>(one, a ^ ProductSigns, b, c ^ AddendSigns);
  }
};

struct Handlers {
  std::string_view type;
  Handler add;
  Handler subtract;
  Handler multiply;
  Handler product_plus;
  Handler product_minus;
  Handler minus_product;
};

template <Format Of, bool Pair>
constexpr Handlers handlers_for(std::string_view type) {
  return {type,
          LanewiseOf<Binary<Of, Pair, std::plus<>>>::run,
          LanewiseOf<Binary<Of, Pair, std::minus<>>>::run,
          LanewiseOf<Binary<Of, Pair, std::multiplies<>>>::run,
          LanewiseOf<Fused<Of, Pair, 0, 0>>::run,
          LanewiseOf<Fused<Of, Pair, 0, sign_bits>>::run,
          LanewiseOf<Fused<Of, Pair, sign_bits, 0>>::run};
}

constexpr std::array all_handlers = {
    handlers_for<Format::fp16, false>("f16"), handlers_for<Format::fp16, true>("f16x2"),
    handlers_for<Format::bf16, false>("bf16"), handlers_for<Format::bf16, true>("bf16x2")};

/// .sat or .relu. Both bounds are values of the format, so they may come after the rounding.
void clamp_halves(Lowering& l, Register target, Format format, bool saturates) {
  const auto clamp = [](U32 pair, U32 infinity_bits, U32 most, U32 for_nan) {
    const auto one = [=](U32 word) {
      const U32 bits = word & 0xffffU;
      const U32 clamped = bits > 0x7fffU ? 0 : std::min(bits, most);
      return (bits & 0x7fffU) > infinity_bits ? for_nan : clamped;
    };
    return for_each_half<true>(one, pair);
  };
  l.assign(target, clamp, target, l.constant(encode(layout(format), infinity)),
           l.constant(encode(layout(format), saturates ? 1 : infinity)),
           l.constant(saturates ? 0 : 0x7fff));
}

/// add, sub, mul and fma.
void lower_rounded(Lowering& l, const Type& type, const Registers& inputs,
                   const FloatingMode& mode) {
  const std::string& opcode = l.opcode();
  const auto* handlers = std::ranges::find(all_handlers, type.name, &Handlers::type);
  const Handler sum = opcode == "add" ? handlers->add : handlers->subtract;
  const Handler product = opcode == "mul" ? handlers->multiply : handlers->product_plus;
  Lowering::require(inputs.size() == (opcode == "fma" ? 3 : 2) &&
                    (mode.rounding.empty() || mode.rounding == "rn") &&
                    (!mode.flushes || type.format == Format::fp16));
  const Register target = l.target();
  Step& step = l.emit(opcode == "add" || opcode == "sub" ? sum : product, {target}, inputs);
  if (mode.saturates || (opcode == "fma" && l.take("relu"))) {
    clamp_halves(l, target, type.format, mode.saturates);
  } else if (mode.rounding.empty() && !mode.flushes) {
    step.fusion = fusion_of(opcode);
    step.immediate = handlers - all_handlers.begin() + 1;
  }
  if (mode.flushes) {
    l.copy(target, flush_fp16(l, target));
  }
}

/// The others are those of fp32, on each element.
void lower_widened(Lowering& l, const Type& type, const Registers& inputs,
                   const FloatingMode& mode) {
  Lowering::require(mode.rounding.empty() || mode.rounding == "approx");
  Registers results;
  for (unsigned index = 0; index < type.bits / 16; ++index) {
    Registers elements;
    for (const Register input : inputs) {
      elements.push_back(l.temporary());
      widen_half(l, elements.back(), input, type.format, index);
      if (mode.xors_signs) {
        // The sign of a NaN counts too, and widening has lost it.
        const auto with_sign = [](U32 x, U32 pair, U32 shift) {
          return x | (pair << shift & 0x80000000U);
        };
        elements.back() =
            l.apply(with_sign, elements.back(), input, l.constant(index == 0 ? 16 : 0));
      }
    }
    results.push_back(l.temporary());
    if (mode.rounding == "approx") {
      Lowering::require(elements.size() == 1 && !mode.saturates);
      approximate_half(l, results.back(), elements[0], type.format);
    } else {
      compute_floating(l, results.back(), elements, mode);
    }
  }
  narrow_to_halves(l, l.target(), results, type.format);
}

template <Format Of>
void narrow_as(Lowering& l, Register target, const Registers& values) {
  if (values.size() == 1) {
    l.assign(target, [](float x) { return to_half<Of>(x); }, values[0]);
  } else {
    l.assign(
        target, [](float low, float high) { return to_half<Of>(low) | to_half<Of>(high) << 16U; },
        values[0], values[1]);
  }
}

}  // namespace

void widen_half(Lowering& l, Register target, Register value, Format format, unsigned index) {
  if (format == Format::fp16) {
    l.assign(
        target, [](U32 x, U32 shift) { return from_half<Format::fp16>(x >> shift); }, value,
        l.constant(index == 0 ? 0 : 16));
    return;
  }
  // As in the hardware, this is a shift, and so a NaN keeps its bits.
  Lowering::require(format == Format::bf16);
  if (index == 0) {
    l.assign(target, [](U32 x) { return x << 16U; }, value);
  } else {
    l.assign(target, [](U32 x) { return x & 0xffff0000U; }, value);
  }
}

void narrow_to_halves(Lowering& l, Register target, const Registers& values, Format format) {
  if (format == Format::fp16) {
    narrow_as<Format::fp16>(l, target, values);
  } else {
    narrow_as<Format::bf16>(l, target, values);
  }
}

Register flush_fp16(Lowering& l, Register value) {
  const auto flush = [](U32 pair) {
    const auto one = [](U32 word) { return word & ((word & 0x7c00U) == 0 ? 0x8000U : 0xffffU); };
    return for_each_half<true>(one, pair);
  };
  return l.apply(flush, value);
}

Handler fused_half_handler(const Step& sum, bool product_first) {
  const Handlers& handlers = all_handlers.at(static_cast<std::size_t>(sum.immediate - 1));
  if (sum.fusion == Fusion::add) {
    return handlers.product_plus;
  }
  return product_first ? handlers.product_minus : handlers.minus_product;
}

void lower_half(Lowering& l, const Type& type) {
  Lowering::require(layout(type.format).bits == 16 && !l.target().wide);
  const FloatingMode mode = take_floating_mode(l);
  Registers inputs = all_sources(l, type);
  for (Register& input : inputs) {
    Lowering::require(!input.wide);
    input = mode.flushes && type.format == Format::fp16 ? flush_fp16(l, input) : input;
  }
  if (fusion_of(l.opcode()) != Fusion::none || l.opcode() == "fma") {
    lower_rounded(l, type, inputs, mode);
  } else {
    lower_widened(l, type, inputs, mode);
  }
}

}  // namespace ulpgate::ptx
