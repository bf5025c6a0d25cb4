// Additions that take or give a carry: add.cc, addc, sub.cc, subc, mad.cc and madc.
//
// As in the machine code that ptxas makes, a - b is a + ~b + 1, and so the flag after a subtraction
// is set when nothing was borrowed. That shows only where a chain mixes the two kinds.
#include "harness/ptx/instructions/all.h"

namespace ulpgate::ptx {
namespace {

using U32 = std::uint32_t;

template <class T>
void add_with_carry(Lowering& l, Register a, Register b, Register carry, bool sets_carry) {
  const Register sum = l.apply([](T x, T y, U32 c) { return x + y + (c & 1U); }, a, b, carry);
  if (sets_carry) {
    const auto carried = [](T x, T y, T total) {
      return static_cast<U32>(((x & y) | ((x | y) & ~total)) >> (8 * sizeof(T) - 1));
    };
    l.assign(l.special("%carry"), carried, a, b, sum);
  }
  l.copy(l.target(), sum);
}

void lower_chain(Lowering& l, const Type& type, bool takes_carry, bool sets_carry) {
  Lowering::require(!type.is_floating() && !type.is_pair() && type.bits >= 32);
  const bool subtracts = l.opcode().starts_with("sub");
  Register a = l.source(1, type);
  Register b = l.source(2, type);
  if (l.opcode().starts_with("mad")) {
    const std::string_view part = l.take_any({"lo", "hi"});
    a = l.temporary(type.is_wide());
    multiply_integers(l, a, type, part);
    b = l.source(3, type);
  }
  const Register carry = takes_carry ? l.special("%carry") : l.constant(subtracts ? 1 : 0);
  with_word(type, [&]<class T>(T) {
    add_with_carry<T>(l, a, subtracts ? l.apply([](T x) { return ~x; }, b) : b, carry, sets_carry);
  });
}

void lower_carry_in(Lowering& l) {
  const Type type = l.take_type();
  lower_chain(l, type, true, l.take("cc"));
}

}  // namespace

bool lower_carry_out(Lowering& l, const Type& type) {
  const std::string& opcode = l.opcode();
  const bool carries = (opcode == "add" || opcode == "sub" || opcode == "mad") && l.take("cc");
  if (carries) {
    lower_chain(l, type, false, true);
  }
  return carries;
}

Opcodes carry_opcodes() {
  return {{"addc", lower_carry_in}, {"subc", lower_carry_in}, {"madc", lower_carry_in}};
}

}  // namespace ulpgate::ptx
