// cvt to and from the formats of block scaling: 4-bit and 6-bit elements, and their ue8m0 scales.
#include <algorithm>

#include "harness/ptx/instructions/all.h"
#include "harness/ptx/numerics/half.h"

namespace ulpgate::ptx {
namespace {

using U32 = std::uint32_t;

/// e2m1, e2m3 and e3m2. None has an infinity or a NaN.
constexpr auto layouts = std::to_array<Layout>({
    {4, 1, 0, 6, false},
    {6, 3, 0, 7.5, false},
    {6, 2, -2, 28, false},
});

U32 layout_number(std::string_view name) {
  constexpr std::array<std::string_view, layouts.size()> names = {"e2m1x2", "e2m3x2", "e3m2x2"};
  return static_cast<U32>(std::ranges::find(names, name) - names.begin());
}

/// The bits that one element takes in a pair.
U32 room_for(const Layout& format) {
  return format.bits == 4 ? 4 : 8;
}

/// The low and the high source as fp32: operands 2 and 1, or the halves of operand 1.
Registers floats_of(Lowering& l, const Type& from) {
  if (from.name == "f32") {
    return {l.source(2, from), l.source(1, from)};
  }
  Lowering::require(from.name == "f16x2" || from.name == "bf16x2");
  Registers elements = {l.temporary(), l.temporary()};
  for (unsigned index = 0; index < 2; ++index) {
    widen_half(l, elements[index], l.source(1), from.format, index);
  }
  return elements;
}

void convert_elements(Lowering& l, std::string_view name, const Type& other) {
  Lowering::require(l.take("rn"));
  const Register number = l.constant(layout_number(name));
  const Register rectifies = l.constant(l.take("relu") ? 1 : 0);
  if (l.take("satfinite")) {
    // A NaN is encoded as all ones, which here is the largest value, as the ISA wants.
    const auto narrow = [](float low, float high, U32 which, U32 relu) {
      const Layout& format = layouts[which % layouts.size()];
      const auto one = [&](double x) {
        const double finite = std::clamp(x, -format.largest, format.largest);
        return static_cast<U32>(encode(format, relu != 0 && x <= 0 ? 0 : finite));
      };
      return one(low) | one(high) << room_for(format);
    };
    const Registers sources = floats_of(l, other);
    l.assign(l.target(), narrow, sources[0], sources[1], number, rectifies);
    return;
  }
  Lowering::require(other.name == "f16x2");
  const auto widen = [](U32 pair, U32 which, U32 relu) {
    const Layout& format = layouts[which % layouts.size()];
    const auto one = [&](U32 bits) {
      const double x = decode(format, bits & ((1U << format.bits) - 1));
      return to_half<Format::fp16>(relu != 0 && x <= 0 ? 0 : static_cast<float>(x));
    };
    return one(pair) | one(pair >> room_for(format)) << 16U;
  };
  l.assign(l.target(), widen, l.source(1), number, rectifies);
}

/// A scale is the exponent field of a float, in which 0 means 2^-127 and 255 NaN.
void convert_scales(Lowering& l, const Type& other) {
  const std::string_view mode = l.take_any({"rn", "rz", "rp"});
  if (mode == "rn") {
    Lowering::require(other.name == "bf16x2");
    const auto widen = [](U32 pair) {
      const auto one = [](U32 field) {
        return field == 0xff ? 0x7fff : std::max(field << 7U, 0x40U);
      };
      return one(pair & 0xffU) | one(pair >> 8U & 0xffU) << 16U;
    };
    l.assign(l.target(), widen, l.source(1));
    return;
  }
  Lowering::require(!mode.empty());
  const auto narrow = [](U32 low, U32 high, U32 rounding, U32 most) {
    const auto one = [=](U32 bits) {
      const U32 magnitude = bits & 0x7fffffffU;
      const U32 field = magnitude <= 0x400000U ? 0 : (magnitude + rounding) >> 23U;
      return magnitude > 0x7f800000U ? 0xff : std::min(field, most);
    };
    return one(low) | one(high) << 8U;
  };
  const Registers sources = floats_of(l, other);
  l.assign(l.target(), narrow, sources[0], sources[1], l.constant(mode == "rp" ? 0x7fffff : 0),
           l.constant(l.take("satfinite") ? 0xfe : 0xff));
}

}  // namespace

bool lower_microscaling(Lowering& l) {
  const std::string_view name = l.take_any({"e2m1x2", "e2m3x2", "e3m2x2", "ue8m0x2"});
  if (name == "ue8m0x2") {
    convert_scales(l, l.take_type());
  } else if (!name.empty()) {
    convert_elements(l, name, l.take_type());
  }
  return !name.empty();
}

}  // namespace ulpgate::ptx
