// Moves, logic, shifts and bit fields.
#include <algorithm>
#include <bit>

#include "harness/ptx/instructions/all.h"

namespace ulpgate::ptx {
namespace {

using U32 = std::uint32_t;
using U64 = std::uint64_t;

template <class T>
constexpr U32 width_of = 8 * sizeof(T);

/// The low `count` bits.
U64 low_bits(U32 count) {
  return count >= 64 ? ~U64{0} : (U64{1} << count) - 1;
}

void move(Lowering& l) {
  const Type type = l.take_type();
  const Registers targets = l.targets();
  const bool packs = l.operand(1).items.size() > 1;
  const auto parts = static_cast<unsigned>(packs ? l.operand(1).items.size() : targets.size());
  if (parts == 1) {
    l.copy(targets.front(), l.source(1, type));
    return;
  }
  const unsigned bits = type.bits / parts;
  Lowering::require((parts == 2 || parts == 4) && bits >= 8);
  if (packs) {
    Registers items = l.sources(1, type_named("b32"));
    if (parts == 4) {
      items = {pack(l, items[0], items[1], bits), pack(l, items[2], items[3], bits)};
    }
    l.copy(l.target(), pack(l, items[0], items[1], type.bits / 2));
    return;
  }
  const Register whole = l.source(1, type);
  for (unsigned part = 0; part < parts; ++part) {
    with_word(type, [&]<class T>(T) {
      l.assign(
          targets[part], [](T x, U32 shift) { return static_cast<U32>(x >> shift); }, whole,
          l.constant(U64{part} * bits));
    });
  }
}

void logic(Lowering& l) {
  const Type type = l.take_type();
  const Register a = l.source(1, type);
  const Register b = l.opcode() == "not" ? l.constant(~U64{0}, type.is_wide()) : l.source(2, type);
  with_word(type, [&]<class T>(T) {
    if (l.opcode() == "and") {
      l.assign(l.target(), [](T x, T y) { return x & y; }, a, b);
    } else if (l.opcode() == "or") {
      l.assign(l.target(), [](T x, T y) { return x | y; }, a, b);
    } else {
      l.assign(l.target(), [](T x, T y) { return x ^ y; }, a, b);
    }
  });
}

void three_way_logic(Lowering& l) {
  Lowering::require(l.take("b32"));
  const auto look_up = [](U32 a, U32 b, U32 c, U32 table) {
    U32 result = 0;
    for (U32 row = 0; row < 8; ++row) {
      const U32 matches =
          ((row & 4U) != 0 ? a : ~a) & ((row & 2U) != 0 ? b : ~b) & ((row & 1U) != 0 ? c : ~c);
      result |= (table >> row & 1U) != 0 ? matches : 0;
    }
    return result;
  };
  l.assign(l.target(), look_up, l.source(1), l.source(2), l.source(3), l.source(4));
}

void shift_left(Lowering& l) {
  const Type type = l.take_type();
  with_word(type, [&]<class T>(T) {
    l.assign(
        l.target(), [](T x, U32 by) { return by < width_of<T> ? x << (by % width_of<T>) : 0; },
        l.source(1, type), l.source(2));
  });
}

void shift_right(Lowering& l) {
  const Type type = l.take_type();
  with_integer(type, [&]<class T>(T) {
    const auto shift = [](T x, U32 by) {
      const auto shifted = static_cast<T>(x >> std::min(by, width_of<T> - 1));
      return by < width_of<T> || std::is_signed_v<T> ? shifted : T{0};
    };
    l.assign(l.target(), shift, l.source(1, type), l.source(2));
  });
}

void funnel_shift(Lowering& l) {
  const bool left = l.take_any({"l", "r"}) == "l";
  const bool clamps = l.take_any({"clamp", "wrap"}) == "clamp";
  Lowering::require(l.take("b32"));
  const auto shift = [](U32 low, U32 high, U32 by, U32 is_left, U32 is_clamped) {
    const U32 count = is_clamped != 0 ? std::min(by, 32U) : by % 32;
    return static_cast<U32>((U64{high} << 32U | low) >> (is_left != 0 ? 32 - count : count));
  };
  l.assign(l.target(), shift, l.source(1), l.source(2), l.source(3), l.constant(left ? 1 : 0),
           l.constant(clamps ? 1 : 0));
}

void extract_field(Lowering& l) {
  const Type type = l.take_type();
  with_integer(type, [&]<class T>(T) {
    const auto extract = [](T x, U32 start, U32 length) {
      start &= 0xffU;
      length &= 0xffU;
      const auto bits = static_cast<U64>(static_cast<std::make_unsigned_t<T>>(x));
      const U32 present = start < width_of<T> ? std::min(length, width_of<T> - start) : 0;
      const U64 field = bits >> (start % 64) & low_bits(present);
      const bool negative = std::is_signed_v<T> && length != 0 &&
                            (bits >> std::min(start + length - 1, width_of<T> - 1) & 1U) != 0;
      return static_cast<T>(negative ? field | ~low_bits(present) : field);
    };
    l.assign(l.target(), extract, l.source(1, type), l.source(2), l.source(3));
  });
}

void insert_field(Lowering& l) {
  const Type type = l.take_type();
  const auto insert = [](U64 field, U64 base, U32 start, U32 length) {
    start &= 0xffU;
    const U64 mask = start < 64 ? low_bits(length & 0xffU) << start : 0;
    return (base & ~mask) | (field << (start % 64) & mask);
  };
  l.assign(l.target(), insert, l.source(1, type), l.source(2, type), l.source(3), l.source(4));
}

void count_bits(Lowering& l) {
  const Type type = l.take_type();
  const Register a = l.source(1, type);
  with_word(type, [&]<class T>(T) {
    if (l.opcode() == "popc") {
      l.assign(l.target(), [](T x) { return std::popcount(x); }, a);
    } else if (l.opcode() == "clz" || l.take("shiftamt")) {
      const auto count = [](T x, U32 none) { return x == 0 ? none : std::countl_zero(x); };
      l.assign(l.target(), count, a, l.constant(l.opcode() == "clz" ? type.bits : ~U32{0}));
    } else {
      l.assign(l.target(), [](T x) { return static_cast<U32>(std::bit_width(x)) - 1; }, a);
    }
  });
  Lowering::require(!type.is_signed());
}

void reverse_bits(Lowering& l) {
  const Type type = l.take_type();
  with_word(type, [&]<class T>(T) {
    const auto reverse = [](T x) {
      T result = 0;
      for (U32 bit = 0; bit < width_of<T>; ++bit) {
        result = result << 1U | (x >> bit & 1U);
      }
      return result;
    };
    l.assign(l.target(), reverse, l.source(1, type));
  });
}

void permute_bytes(Lowering& l) {
  Lowering::require(l.take("b32"));
  const auto permute = [](U32 a, U32 b, U32 selectors) {
    U32 result = 0;
    for (U32 place = 0; place < 4; ++place) {
      const U32 selector = selectors >> (4 * place);
      const U32 byte = ((selector & 4U) != 0 ? b : a) >> (8 * (selector & 3U)) & 0xffU;
      result |= ((selector & 8U) != 0 ? (byte >> 7U) * 0xffU : byte) << (8 * place);
    }
    return result;
  };
  l.assign(l.target(), permute, l.source(1), l.source(2), l.source(3));
}

}  // namespace

Register pack(Lowering& l, Register low, Register high, unsigned bits) {
  if (bits == 32) {
    return l.apply([](U32 x, U32 y) { return U64{y} << 32U | x; }, low, high);
  }
  return l.apply([](U32 x, U32 y, U32 width) { return y << width | (x & ((1U << width) - 1)); },
                 low, high, l.constant(bits));
}

Opcodes bit_opcodes() {
  return {{"mov", move},          {"and", logic},        {"or", logic},
          {"xor", logic},         {"not", logic},        {"lop3", three_way_logic},
          {"shl", shift_left},    {"shr", shift_right},  {"shf", funnel_shift},
          {"bfe", extract_field}, {"bfi", insert_field}, {"popc", count_bits},
          {"clz", count_bits},    {"bfind", count_bits}, {"brev", reverse_bits},
          {"prmt", permute_bytes}};
}

}  // namespace ulpgate::ptx
