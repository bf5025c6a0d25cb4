// Integer arithmetic.
#include <algorithm>

#include "harness/ptx/instructions/all.h"

namespace ulpgate::ptx {
namespace {

using U32 = std::uint32_t;
using S32 = std::int32_t;
using S64 = std::int64_t;
__extension__ using Int128 = __int128;
__extension__ using Uint128 = unsigned __int128;

/// A type that holds any product of two T.
template <class T>
using Doubled = std::conditional_t<
    sizeof(T) == 8, std::conditional_t<std::is_signed_v<T>, Int128, Uint128>,
    std::conditional_t<sizeof(T) == 4,
                       std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>,
                       std::conditional_t<std::is_signed_v<T>, std::int32_t, std::uint32_t>>>;

template <class T>
T negated(T a) {
  return static_cast<T>(0U - static_cast<std::make_unsigned_t<T>>(a));
}

// Division by zero gives a value that the ISA leaves open.
template <class T>
T quotient(T a, T b) {
  if (b == 0) {
    return static_cast<T>(-1);
  }
  return std::is_signed_v<T> && b == static_cast<T>(-1) ? negated(a) : static_cast<T>(a / b);
}

template <class T>
T remainder(T a, T b) {
  if (b == 0) {
    return static_cast<T>(-1);
  }
  return std::is_signed_v<T> && b == static_cast<T>(-1) ? T{0} : static_cast<T>(a % b);
}

S32 saturated(S64 x) {
  return static_cast<S32>(std::clamp<S64>(x, INT32_MIN, INT32_MAX));
}

void add_into(Lowering& l, Register target, Register a, Register b, bool saturates) {
  if (saturates) {
    l.assign(target, [](S32 x, S32 y) { return saturated(S64{x} + y); }, a, b);
  } else if (target.wide) {
    l.assign(target, [](std::uint64_t x, std::uint64_t y) { return x + y; }, a, b);
  } else {
    l.assign(target, [](U32 x, U32 y) { return x + y; }, a, b);
  }
}

bool take_saturation(Lowering& l, const Type& type) {
  return type.name == "s32" && l.take("sat");
}

void multiply(Lowering& l, const Type& type) {
  const std::string_view part = l.take_any({"lo", "hi", "wide"});
  if (l.opcode() == "mul") {
    multiply_integers(l, l.target(), type, part);
    return;
  }
  const Register addend = l.source(3, l.target().wide ? "b64" : "b32");
  if (part == "lo") {
    with_word(type, [&]<class T>(T) {
      l.assign(
          l.target(), [](T x, T y, T z) { return x * y + z; }, l.source(1, type), l.source(2, type),
          addend);
    });
    return;
  }
  const Register product = l.temporary(addend.wide);
  multiply_integers(l, product, type, part);
  add_into(l, l.target(), product, addend, part == "hi" && take_saturation(l, type));
}

void multiply_24(Lowering& l) {
  const Type type = l.take_type();
  const std::string_view part = l.take_any({"lo", "hi"});
  Lowering::require(type.bits == 32 && !part.empty());
  const auto product_of = [](U32 a, U32 b, U32 sign, U32 shift) {
    const auto extended = [sign](U32 x) { return S64{(x & 0xffffffU) ^ sign} - sign; };
    return static_cast<U32>(extended(a) * extended(b) >> shift);
  };
  const bool adds = l.opcode() == "mad24";
  const Register product = adds ? l.temporary() : l.target();
  l.assign(product, product_of, l.source(1), l.source(2),
           l.constant(type.is_signed() ? 0x800000 : 0), l.constant(part == "hi" ? 16 : 0));
  if (adds) {
    add_into(l, l.target(), product, l.source(3), part == "hi" && take_saturation(l, type));
  }
}

void sum_absolute_difference(Lowering& l) {
  const Type type = l.take_type();
  with_integer(type, [&]<class T>(T) {
    using Bits = std::make_unsigned_t<T>;
    const auto sum = [](T a, T b, Bits c) {
      return static_cast<Bits>(c + static_cast<Bits>(std::max(a, b)) -
                               static_cast<Bits>(std::min(a, b)));
    };
    l.assign(l.target(), sum, l.source(1, type), l.source(2, type), l.source(3, type));
  });
}

/// dp4a and dp2a: `Terms` elements of a, times as many bytes of b.
template <U32 Terms>
void dot_product(Lowering& l) {
  constexpr U32 bits = 32 / Terms;
  const std::string_view part = Terms == 2 ? l.take_any({"lo", "hi"}) : "lo";
  Lowering::require(!part.empty());
  const Register sign_a = l.constant(l.take_type().is_signed() ? 1U << (bits - 1) : 0);
  const Register sign_b = l.constant(l.take_type().is_signed() ? 0x80 : 0);
  const auto dot = [](U32 a, U32 b, U32 sum, U32 a_sign, U32 b_sign) {
    for (U32 term = 0; term < Terms; ++term) {
      sum += (((a >> (term * bits) & ((1U << bits) - 1)) ^ a_sign) - a_sign) *
             (((b >> (term * 8) & 0xffU) ^ b_sign) - b_sign);
    }
    return sum;
  };
  const Register bytes = part == "hi" ? unpack(l, l.source(2), 16)[1] : l.source(2);
  l.assign(l.target(), dot, l.source(1), bytes, l.source(3), sign_a, sign_b);
}

template <class T>
void compute_by_sign(Lowering& l, Register d, Register a, Register b, bool rectifies) {
  const std::string& opcode = l.opcode();
  if (opcode == "div") {
    l.assign(d, [](T x, T y) { return quotient(x, y); }, a, b);
  } else if (opcode == "rem") {
    l.assign(d, [](T x, T y) { return remainder(x, y); }, a, b);
  } else if (opcode == "min" || opcode == "max") {
    const auto larger = [](T x, T y) { return x < y ? y : x; };
    if (opcode == "min") {
      l.assign(d, [](T x, T y) { return x < y ? x : y; }, a, b);
    } else {
      l.assign(d, larger, a, b);
    }
    l.last_step().decisive_bits = 8 * sizeof(T);
    if (rectifies) {
      l.assign(d, larger, d, l.constant(0));
      l.last_step().decisive_bits = 8 * sizeof(T);
    }
  } else if constexpr (std::is_signed_v<T>) {
    Lowering::require(opcode == "abs");
    l.assign(d, [](T x) { return x < 0 ? negated(x) : x; }, a);
  } else {
    Lowering::refuse();
  }
}

void compute(Lowering& l, const Type& type, Register d, Register a, Register b, bool rectifies) {
  const std::string& opcode = l.opcode();
  if (opcode == "add") {
    add_into(l, d, a, b, take_saturation(l, type));
  } else if (opcode == "sub" && take_saturation(l, type)) {
    l.assign(d, [](S32 x, S32 y) { return saturated(S64{x} - y); }, a, b);
  } else if (opcode == "sub" || opcode == "neg") {
    const Register from = opcode == "sub" ? a : l.constant(0, type.is_wide());
    with_word(type, [&]<class T>(T) { l.assign(d, [](T x, T y) { return x - y; }, from, b); });
  } else {
    with_integer(type, [&]<class T>(T) { compute_by_sign<T>(l, d, a, b, rectifies); });
  }
}

void lower_arithmetic(Lowering& l) {
  const Type type = l.take_type();
  if (!type.is_floating()) {
    lower_integer(l, type);
  } else if (type.name.starts_with("f32") || type.name == "f64") {
    lower_floating(l, type);
  } else {
    lower_half(l, type);
  }
}

}  // namespace

void multiply_integers(Lowering& l, Register target, const Type& type, std::string_view part) {
  const Register a = l.source(1, type);
  const Register b = l.source(2, type);
  if (part == "lo") {
    with_word(type, [&]<class T>(T) { l.assign(target, [](T x, T y) { return x * y; }, a, b); });
    return;
  }
  with_integer(type, [&]<class T>(T) {
    using Both = Doubled<T>;
    if (part == "hi") {
      l.assign(
          target, [](T x, T y) { return static_cast<T>(Both{x} * y >> (8 * sizeof(T))); }, a, b);
    } else if constexpr (sizeof(T) < 8) {
      Lowering::require(part == "wide");
      l.assign(target, [](T x, T y) { return static_cast<Both>(Both{x} * y); }, a, b);
    } else {
      Lowering::refuse();
    }
  });
}

void lower_integer(Lowering& l, const Type& type) {
  const std::string& opcode = l.opcode();
  Lowering::require(l.operand_count() <= 3 || opcode == "mad");
  if (lower_carry_out(l, type)) {
    return;
  }
  if (opcode == "mul" || opcode == "mad") {
    Lowering::require(!type.is_pair());
    multiply(l, type);
    return;
  }
  const Register a = l.source(1, type);
  const Register b = l.source(l.operand_count() - 1, type);
  const bool rectifies = (opcode == "min" || opcode == "max") && type.is_signed() && l.take("relu");
  if (!type.is_pair()) {
    compute(l, type, l.target(), a, b, rectifies);
    return;
  }
  const Registers of_a = unpack(l, a, 16);
  const Registers of_b = unpack(l, b, 16);
  const Registers results = {l.temporary(), l.temporary()};
  for (std::size_t i = 0; i < results.size(); ++i) {
    compute(l, element_of(type), results[i], of_a[i], of_b[i], rectifies);
  }
  pack_into(l, l.target(), results[0], results[1], 16);
}

Opcodes arithmetic_opcodes() {
  Opcodes opcodes = {{"mul24", multiply_24},
                     {"mad24", multiply_24},
                     {"sad", sum_absolute_difference},
                     {"dp4a", dot_product<4>},
                     {"dp2a", dot_product<2>}};
  for (const char* name :
       {"add", "sub", "mul",  "mad",   "fma", "div", "rem", "abs", "neg",  "min",
        "max", "rcp", "sqrt", "rsqrt", "ex2", "lg2", "sin", "cos", "tanh", "copysign"}) {
    opcodes[name] = lower_arithmetic;
  }
  return opcodes;
}

}  // namespace ulpgate::ptx
