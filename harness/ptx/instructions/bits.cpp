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

/// Cuts a value of type T into `Bits`-bit parts, one for each output.
template <class T, unsigned Bits>
ULPGATE_VECTORISED void split_lanes(Warp& warp, const Step& step) {
  const Lanes<T> whole = warp.read<T>(step.operands[step.outputs]);
  for (unsigned part = 0; part < step.outputs; ++part) {
    Lanes<U32> parts;
    for (unsigned lane = 0; lane < warp_size; ++lane) {
      parts[lane] = static_cast<U32>(whole[lane] >> (part * Bits)) & (~U32{0} >> (32 - Bits));
    }
    warp.write(step.operands[part], parts);
  }
}

void split(Lowering& l, const Registers& targets, Register whole, unsigned bits) {
  Lowering::require(std::ranges::none_of(targets, &Register::wide));
  if (bits * targets.size() == 64) {
    l.emit(bits == 32 ? split_lanes<U64, 32> : split_lanes<U64, 16>, targets,
           {l.resized(whole, true)});
  } else {
    l.emit(bits == 16 ? split_lanes<U32, 16> : split_lanes<U32, 8>, targets,
           {l.resized(whole, false)});
  }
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
  if (!packs) {
    split(l, targets, l.source(1, type), bits);
    return;
  }
  Registers items = l.sources(1, type_named("b32"));
  if (parts == 4) {
    items = {pack(l, items[0], items[1], bits), pack(l, items[2], items[3], bits)};
  }
  pack_into(l, l.target(), items[0], items[1], type.bits / 2);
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
  const std::string_view logic = l.take_any({"and", "or"});
  const Registers targets = l.targets();
  Lowering::require(targets.size() == (logic.empty() ? 1 : 2));
  l.assign(targets[0], look_up, l.source(1), l.source(2), l.source(3), l.source(4));
  if (!logic.empty()) {
    const Register any =
        l.apply([](U32 x, U32 zero) { return x != zero; }, targets[0], l.constant(0));
    l.last_step().decisive_bits = 32;
    l.assign(
        targets[1], [](U32 p, U32 q, U32 either) { return (p & q) | (either & (p | q)); }, any,
        l.source(5), l.constant(logic == "or" ? 1 : 0));
  }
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

/// Whether counts stop at 32 (.clamp), or start again (.wrap).
Register take_clamp(Lowering& l) {
  const std::string_view mode = l.take_any({"clamp", "wrap"});
  Lowering::require(!mode.empty());
  return l.constant(mode == "clamp" ? 1 : 0);
}

U32 limited(U32 count, U32 clamps) {
  return clamps != 0 ? std::min(count, 32U) : count % 32;
}

void funnel_shift(Lowering& l) {
  const bool left = l.take_any({"l", "r"}) == "l";
  Lowering::require(l.take("b32"));
  const auto shift = [](U32 low, U32 high, U32 by, U32 is_left, U32 clamps) {
    const U32 count = limited(by, clamps);
    return static_cast<U32>((U64{high} << 32U | low) >> (is_left != 0 ? 32 - count : count));
  };
  l.assign(l.target(), shift, l.source(1), l.source(2), l.source(3), l.constant(left ? 1 : 0),
           take_clamp(l));
}

void extract_field(Lowering& l) {
  const Type type = l.take_type();
  with_integer(type, [&]<class T>(T) {
    const auto extract = [](T x, U32 start, U32 length) {
      constexpr U32 width = width_of<T>;
      // The field goes to the top, and comes back down with its sign.
      const U32 end = std::min((start & 0xffU) + (length & 0xffU), width);
      const U32 first = std::min(start & 0xffU, width - 1);
      const auto top =
          static_cast<T>(static_cast<std::make_unsigned_t<T>>(x) << ((width - end) % width));
      const bool is_empty =
          (length & 0xffU) == 0 || (!std::is_signed_v<T> && (start & 0xffU) >= width);
      return is_empty ? T{0} : static_cast<T>(top >> ((width - end + first) % width));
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

void make_mask(Lowering& l) {
  Lowering::require(l.take("b32"));
  const auto mask = [](U32 start, U32 length, U32 clamps) {
    return static_cast<U32>(low_bits(limited(length, clamps)) << limited(start, clamps));
  };
  l.assign(l.target(), mask, l.source(1), l.source(2), take_clamp(l));
}

void extend_field(Lowering& l) {
  const Type type = l.take_type();
  Lowering::require(type.bits == 32);
  const auto extend = [](U32 x, U32 length, U32 clamps, U32 is_signed) {
    const U64 mask = low_bits(limited(length, clamps));
    const U64 sign = is_signed != 0 ? (mask + 1) / 2 : 0;
    return static_cast<U32>(((x & mask) ^ sign) - sign);
  };
  l.assign(l.target(), extend, l.source(1), l.source(2), take_clamp(l),
           l.constant(type.is_signed() ? 1 : 0));
}

void count_bits(Lowering& l) {
  const Type type = l.take_type();
  Lowering::require(type.bits >= 32 && (!type.is_signed() || l.opcode() == "bfind"));
  Register a = l.source(1, type);
  with_word(type, [&]<class T>(T) {
    if (type.is_signed()) {
      a = l.apply([](T x) { return x >> (width_of<T> - 1) != 0 ? ~x : x; }, a);
    }
    if (l.opcode() == "popc") {
      l.assign(l.target(), [](T x) { return std::popcount(x); }, a);
    } else if (l.opcode() == "clz" || l.take("shiftamt")) {
      const auto count = [](T x, U32 none) { return x == 0 ? none : std::countl_zero(x); };
      l.assign(l.target(), count, a, l.constant(l.opcode() == "clz" ? type.bits : ~U32{0}));
    } else {
      l.assign(l.target(), [](T x) { return static_cast<U32>(std::bit_width(x)) - 1; }, a);
    }
  });
}

void find_nth_set(Lowering& l) {
  Lowering::require(l.take("b32"));
  const auto find = [](U32 mask, U32 base, std::int32_t offset) {
    const U32 stride = offset < 0 ? ~U32{0} : 1;
    U32 left = static_cast<U32>(offset) * stride;
    for (U32 place = base; place < 32 && (offset != 0 || place == base); place += stride) {
      if ((mask >> place & 1U) != 0 && left-- <= 1) {
        return place;
      }
    }
    return ~U32{0};
  };
  l.assign(l.target(), find, l.source(1), l.source(2), l.source(3));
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

/// A mode of prmt stands for four sets of selectors, of which operand c picks one.
Register take_selectors(Lowering& l) {
  constexpr auto modes = std::to_array<std::pair<std::string_view, U64>>({
      {"f4e", 0x6543'5432'4321'3210},
      {"b4e", 0x0123'7012'6701'5670},
      {"rc8", 0x3333'2222'1111'0000},
      {"ecl", 0x3333'3222'3211'3210},
      {"ecr", 0x3210'2210'1110'0000},
      {"rc16", 0x3232'1010'3232'1010},
  });
  for (const auto& [name, sets] : modes) {
    if (l.take(name)) {
      return l.apply([](U64 all, U32 c) { return static_cast<U32>(all >> (c % 4 * 16)); },
                     l.constant(sets, true), l.source(3));
    }
  }
  return l.source(3);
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
  l.assign(l.target(), permute, l.source(1), l.source(2), take_selectors(l));
}

}  // namespace

void pack_into(Lowering& l, Register target, Register low, Register high, unsigned bits) {
  if (bits == 32) {
    l.assign(target, [](U32 x, U32 y) { return U64{y} << 32U | x; }, low, high);
  } else if (bits == 16) {
    l.assign(target, [](U32 x, U32 y) { return y << 16U | (x & 0xffffU); }, low, high);
  } else {
    const auto join = [](U32 x, U32 y, U32 width) {
      const U32 mask = (1U << width) - 1;
      return (y & mask) << width | (x & mask);
    };
    l.assign(target, join, low, high, l.constant(bits));
  }
}

Register pack(Lowering& l, Register low, Register high, unsigned bits) {
  const Register result = l.temporary(bits == 32);
  pack_into(l, result, low, high, bits);
  return result;
}

Registers unpack(Lowering& l, Register pair, unsigned bits) {
  Registers elements = {l.temporary(), l.temporary()};
  split(l, elements, pair, bits);
  return elements;
}

Opcodes bit_opcodes() {
  return {{"mov", move},           {"and", logic},        {"or", logic},
          {"xor", logic},          {"not", logic},        {"lop3", three_way_logic},
          {"shl", shift_left},     {"shr", shift_right},  {"shf", funnel_shift},
          {"bfe", extract_field},  {"bfi", insert_field}, {"popc", count_bits},
          {"clz", count_bits},     {"bfind", count_bits}, {"brev", reverse_bits},
          {"prmt", permute_bytes}, {"bmsk", make_mask},   {"szext", extend_field},
          {"fns", find_nth_set}};
}

}  // namespace ulpgate::ptx
