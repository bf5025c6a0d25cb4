// Integer arithmetic.
#include <algorithm>

#include "harness/ptx/instructions/all.h"

namespace ulpgate::ptx {
namespace {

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

void add_into(Lowering& l, Register target, Register a, Register b) {
  if (target.wide) {
    l.assign(target, [](std::uint64_t x, std::uint64_t y) { return x + y; }, a, b);
  } else {
    l.assign(target, [](std::uint32_t x, std::uint32_t y) { return x + y; }, a, b);
  }
}

void multiply(Lowering& l, const Type& type) {
  const std::string_view part = l.take_any({"lo", "hi", "wide"});
  Lowering::require(!part.empty());
  const bool adds = l.opcode() == "mad";
  const Register a = l.source(1, type);
  const Register b = l.source(2, type);
  const Register product = adds ? l.temporary(l.target().wide) : l.target();
  if (part == "lo") {
    with_word(type, [&]<class T>(T) { l.assign(product, [](T x, T y) { return x * y; }, a, b); });
  } else {
    with_integer(type, [&]<class T>(T) {
      using Both = Doubled<T>;
      if (part == "hi") {
        l.assign(
            product, [](T x, T y) { return static_cast<T>(Both{x} * y >> (8 * sizeof(T))); }, a, b);
      } else if constexpr (sizeof(T) < 8) {
        l.assign(product, [](T x, T y) { return static_cast<Both>(Both{x} * y); }, a, b);
      } else {
        Lowering::refuse();
      }
    });
  }
  if (adds) {
    add_into(l, l.target(), product, l.source(3, product.wide ? "b64" : "b32"));
  }
}

template <class T>
void lower_by_sign(Lowering& l, Register a, Register b) {
  const std::string& opcode = l.opcode();
  const Register d = l.target();
  if (opcode == "div") {
    l.assign(d, [](T x, T y) { return quotient(x, y); }, a, b);
  } else if (opcode == "rem") {
    l.assign(d, [](T x, T y) { return remainder(x, y); }, a, b);
  } else if (opcode == "min") {
    l.assign(d, [](T x, T y) { return x < y ? x : y; }, a, b);
  } else if (opcode == "max") {
    l.assign(d, [](T x, T y) { return x < y ? y : x; }, a, b);
  } else if constexpr (std::is_signed_v<T>) {
    Lowering::require(opcode == "abs");
    l.assign(d, [](T x) { return x < 0 ? negated(x) : x; }, a);
  } else {
    Lowering::refuse();
  }
}

void lower_arithmetic(Lowering& l) {
  const Type type = l.take_type();
  if (!type.is_floating()) {
    lower_integer(l, type);
  } else if (type.name == "f32" || type.name == "f64") {
    lower_floating(l, type);
  } else {
    lower_half(l, type);
  }
}

}  // namespace

void lower_integer(Lowering& l, const Type& type) {
  const std::string& opcode = l.opcode();
  Lowering::require(l.operand_count() <= 3 || opcode == "mad");
  if (opcode == "mul" || opcode == "mad") {
    multiply(l, type);
    return;
  }
  const Register a = l.source(1, type);
  const Register b = l.source(l.operand_count() - 1, type);
  if (opcode == "add") {
    add_into(l, l.target(), a, b);
  } else if (opcode == "sub" || opcode == "neg") {
    const Register from = opcode == "sub" ? a : l.constant(0, type.is_wide());
    with_word(type,
              [&]<class T>(T) { l.assign(l.target(), [](T x, T y) { return x - y; }, from, b); });
  } else {
    with_integer(type, [&]<class T>(T) { lower_by_sign<T>(l, a, b); });
  }
}

Opcodes arithmetic_opcodes() {
  Opcodes opcodes;
  for (const char* name :
       {"add", "sub", "mul",  "mad",   "fma", "div", "rem", "abs", "neg",  "min",
        "max", "rcp", "sqrt", "rsqrt", "ex2", "lg2", "sin", "cos", "tanh", "copysign"}) {
    opcodes[name] = lower_arithmetic;
  }
  return opcodes;
}

}  // namespace ulpgate::ptx
