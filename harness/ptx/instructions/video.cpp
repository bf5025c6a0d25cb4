// The video instructions, which work on words or on their bytes and halves: vadd, vadd2, vadd4 and
// their kin. Elements are computed as signed 64-bit values, in which nothing overflows.
#include <algorithm>

#include "harness/ptx/instructions/all.h"

namespace ulpgate::ptx {
namespace {

using U32 = std::uint32_t;
using U64 = std::uint64_t;
using S64 = std::int64_t;

/// An operand such as "%r1.b3210", apart from its selector.
struct Selected {
  Register word{};
  unsigned bits = 32;              ///< of each element that is selected
  std::vector<unsigned> places{};  ///< of those elements, the last written first
};

Selected selected(Lowering& l, std::size_t index) {
  const std::string& name = l.operand(index).name;
  const std::size_t dot = name.rfind('.');
  if (dot == std::string::npos || dot + 2 >= name.size() ||
      (name[dot + 1] != 'b' && name[dot + 1] != 'h')) {
    return {index == 0 ? l.target() : l.source(index)};
  }
  Selected result{l.special(name.substr(0, dot)), name[dot + 1] == 'b' ? 8U : 16U};
  for (std::size_t at = name.size() - 1; at > dot + 1; --at) {
    result.places.push_back(static_cast<unsigned>(name[at] - '0'));
    Lowering::require(result.places.back() < 64 / result.bits);
  }
  return result;
}

U64 mask_of(unsigned bits) {
  return (U64{1} << bits) - 1;
}

Register element(Lowering& l, Register word, unsigned place, unsigned bits, bool is_signed) {
  Lowering::require(place * bits < 32);
  const auto extract = [](U32 x, U32 shift, U32 mask, U32 sign) {
    return S64{(x >> shift & mask) ^ sign} - sign;
  };
  return l.apply(extract, word, l.constant(U64{place} * bits), l.constant(mask_of(bits)),
                 l.constant(is_signed ? 1U << (bits - 1) : 0));
}

/// `word`, with one element replaced.
Register merged(Lowering& l, Register word, Register value, unsigned place, unsigned bits) {
  const auto insert = [](U32 into, U32 x, U32 shift, U32 mask) {
    return (into & ~(mask << shift)) | (x & mask) << shift;
  };
  return l.apply(insert, word, value, l.constant(U64{place} * bits), l.constant(mask_of(bits)));
}

Register combine(Lowering& l, std::string_view name, Register a, Register b) {
  if (name == "add") {
    return l.apply([](U64 x, U64 y) { return x + y; }, a, b);
  }
  if (name == "sub") {
    return l.apply([](U64 x, U64 y) { return x - y; }, a, b);
  }
  if (name == "absdiff") {
    return l.apply(
        [](S64 x, S64 y) {
          return static_cast<U64>(std::max(x, y)) - static_cast<U64>(std::min(x, y));
        },
        a, b);
  }
  if (name == "avrg") {
    const auto average = [](U64 x, U64 y) {
      const auto sum = static_cast<S64>(x + y);
      return (sum >> 1U) + (sum < 0 ? 0 : sum & 1);
    };
    return l.apply(average, a, b);
  }
  const Register result = name == "min"
                              ? l.apply([](S64 x, S64 y) { return std::min(x, y); }, a, b)
                              : l.apply([](S64 x, S64 y) { return std::max(x, y); }, a, b);
  l.last_step().decisive_bits = 64;
  return result;
}

struct Operation {
  std::string name;
  bool is_signed = false;
  bool a_is_signed = false;
  bool b_is_signed = false;
  bool saturates = false;
  bool wraps_count = false;
  U32 outcomes = 0;
};

Operation take_operation(Lowering& l) {
  const std::string& opcode = l.opcode();
  Operation operation{opcode.substr(1, opcode.find_last_not_of("24"))};
  if (operation.name == "set") {
    operation.outcomes = take_comparison(l);
  } else {
    operation.is_signed = l.take_type().is_signed();
    // The ISA leaves open how many bits of a left shift there are to saturate.
    operation.saturates = operation.name != "shl" && l.take("sat");
  }
  operation.a_is_signed = l.take_type().is_signed();
  operation.b_is_signed = l.take_type().is_signed();
  operation.wraps_count =
      operation.name.starts_with("sh") && l.take_any({"clamp", "wrap"}) == "wrap";
  return operation;
}

/// One element of `bits` bits.
Register compute(Lowering& l, const Operation& operation, Register a, Register b, unsigned bits) {
  Register result;
  if (operation.name == "set") {
    result = l.temporary();
    compare(l, result, type_named("s64"), a, b, operation.outcomes);
  } else if (operation.name.starts_with("sh")) {
    const auto shift = [](S64 x, U32 count, U32 wraps, U32 left) {
      const U32 by = wraps != 0 ? count % 32 : std::min(count, 32U);
      return left != 0 ? static_cast<S64>(static_cast<U64>(x) << by) : x >> by;
    };
    result = l.apply(shift, a, b, l.constant(operation.wraps_count ? 1 : 0),
                     l.constant(operation.name == "shl" ? 1 : 0));
  } else {
    result = combine(l, operation.name, a, b);
  }
  if (!operation.saturates) {
    return result;
  }
  const U64 most = mask_of(operation.is_signed ? bits - 1 : bits);
  return combine(l, "max", combine(l, "min", result, l.constant(most, true)),
                 l.constant(operation.is_signed ? ~most : 0, true));
}

void lower_scalar(Lowering& l) {
  const Operation operation = take_operation(l);
  const auto only_place = [](const Selected& operand) {
    Lowering::require(operand.places.size() <= 1 &&
                      (operand.places.empty() || operand.places[0] * operand.bits < 32));
    return operand.places.empty() ? 0 : operand.places[0];
  };
  const auto source = [&](std::size_t index, bool is_signed) {
    const Selected operand = selected(l, index);
    return element(l, operand.word, only_place(operand), operand.bits, is_signed);
  };
  const Selected d = selected(l, 0);
  Register result = compute(l, operation, source(1, operation.a_is_signed),
                            source(2, operation.b_is_signed), d.bits);
  const std::string_view second =
      operation.name == "shl" ? l.take_any({"add"}) : l.take_any({"add", "min", "max"});
  if (!second.empty()) {
    result = combine(l, second, result, source(3, operation.is_signed));
  }
  if (d.bits < 32) {
    result = merged(l, l.source(3), result, only_place(d), d.bits);
  }
  l.copy(d.word, result);
}

void lower_simd(Lowering& l) {
  const unsigned count = l.opcode().ends_with('2') ? 2 : 4;
  const unsigned bits = 32 / count;
  const Operation operation = take_operation(l);
  const bool accumulates = l.take("add");
  const std::array<Selected, 3> operands = {selected(l, 0), selected(l, 1), selected(l, 2)};
  // A selector counts through the elements of a, and then those of b.
  const auto source = [&](unsigned side, unsigned place, bool is_signed) {
    const std::vector<unsigned>& places = operands.at(side + 1).places;
    Lowering::require(places.empty() ||
                      (places.size() == count && operands.at(side + 1).bits == bits));
    const unsigned chosen = places.empty() ? side * count + place : places[place];
    return element(l, operands.at(1 + chosen / count).word, chosen % count, bits, is_signed);
  };
  Register result = l.source(3);
  for (unsigned place = 0; place < count; ++place) {
    if (!operands[0].places.empty() && std::ranges::count(operands[0].places, place) == 0) {
      continue;
    }
    const Register value = compute(l, operation, source(0, place, operation.a_is_signed),
                                   source(1, place, operation.b_is_signed), bits);
    result = accumulates ? combine(l, "add", result, value) : merged(l, result, value, place, bits);
  }
  l.copy(operands[0].word, result);
}

}  // namespace

Opcodes video_opcodes() {
  Opcodes opcodes;
  for (const char* name : {"vadd", "vsub", "vabsdiff", "vmin", "vmax", "vset", "vshl", "vshr"}) {
    opcodes[name] = lower_scalar;
  }
  for (const char* name : {"vadd2", "vsub2", "vavrg2", "vabsdiff2", "vmin2", "vmax2", "vset2",
                           "vadd4", "vsub4", "vavrg4", "vabsdiff4", "vmin4", "vmax4", "vset4"}) {
    opcodes[name] = lower_simd;
  }
  return opcodes;
}

}  // namespace ulpgate::ptx
