// atom and red. Blocks run at once, so their order is as open as on a GPU.
#include <algorithm>
#include <atomic>

#include "harness/ptx/instructions/access.h"
#include "harness/ptx/instructions/all.h"

namespace ulpgate::ptx {
namespace {

using U64 = std::uint64_t;

/// The new value from the old one and the operands, which are zero-extended bits.
using Update = U64 (*)(U64 old, U64 b, U64 c);

template <Format Of, unsigned Elements>
U64 add_floating(U64 old, U64 b, U64 /*c*/) {
  constexpr Layout format = layout(Of);
  // The fp32 form flushes subnormals.
  const auto settled = [](double x) {
    return Of == Format::fp32 && std::abs(x) < 0x1p-126 ? std::copysign(0.0, x) : x;
  };
  U64 result = 0;
  for (unsigned shift = 0; shift < Elements * format.bits; shift += format.bits) {
    const U64 mask = ~U64{0} >> (64 - format.bits);
    const double sum =
        settled(decode(format, old >> shift & mask)) + settled(decode(format, b >> shift & mask));
    result |= encode(format, settled(round_to(format, sum))) << shift;
  }
  return result;
}

template <class T, bool Largest>
U64 extreme(U64 old, U64 b, U64 /*c*/) {
  return (static_cast<T>(old) < static_cast<T>(b)) == Largest ? b : old;
}

struct Form {
  std::string_view operation;
  std::string_view type;  ///< empty for any that is not floating-point
  Update update;
};

constexpr auto forms = std::to_array<Form>({
    {"add", "f64", add_floating<Format::fp64, 1>},
    {"add", "f32", add_floating<Format::fp32, 1>},
    {"add", "f16", add_floating<Format::fp16, 1>},
    {"add", "f16x2", add_floating<Format::fp16, 2>},
    {"add", "bf16", add_floating<Format::bf16, 1>},
    {"add", "bf16x2", add_floating<Format::bf16, 2>},
    {"min", "s32", extreme<std::int32_t, false>},
    {"max", "s32", extreme<std::int32_t, true>},
    {"min", "s64", extreme<std::int64_t, false>},
    {"max", "s64", extreme<std::int64_t, true>},
    {"min", "", extreme<U64, false>},
    {"max", "", extreme<U64, true>},
    {"add", "", [](U64 old, U64 b, U64) { return old + b; }},
    {"and", "", [](U64 old, U64 b, U64) { return old & b; }},
    {"or", "", [](U64 old, U64 b, U64) { return old | b; }},
    {"xor", "", [](U64 old, U64 b, U64) { return old ^ b; }},
    {"exch", "", [](U64, U64 b, U64) { return b; }},
    {"cas", "", [](U64 old, U64 b, U64 c) { return old == b ? c : old; }},
    {"inc", "", [](U64 old, U64 b, U64) { return old >= b ? 0 : old + 1; }},
    {"dec", "", [](U64 old, U64 b, U64) { return old == 0 || old > b ? b : old - 1; }},
});

/// Its operands are the result, the address, b, c and the form's number.
template <class T>
void update_lanes(Warp& warp, const Step& step) {
  Lanes<std::byte*> hosts;
  locate(warp, step, sizeof(T), Access::write, hosts);
  const Update update = forms.at(*warp.lanes<std::uint32_t>(step.operands[4])).update;
  for_each_lane(warp.active, [&](unsigned lane) {
    const auto b = static_cast<T>(warp.lanes<U64>(step.operands[2])[lane]);
    const auto c = static_cast<T>(warp.lanes<U64>(step.operands[3])[lane]);
    const std::atomic_ref<T> cell(*reinterpret_cast<T*>(hosts[lane]));
    T old = cell.load();
    while (!cell.compare_exchange_weak(old, static_cast<T>(update(old, b, c)))) {
    }
    warp.lanes<U64>(step.operands[0])[lane] = old;
  });
}

void atomic(Lowering& l) {
  const Type type = l.take_type();
  const std::size_t address = l.opcode() == "atom" ? 1 : 0;
  const Location where = l.location(address, l.take_space());
  const std::string_view operation =
      l.take_any({"add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec"});
  l.take("noftz");
  ignore_hints(l);
  const auto* form = std::ranges::find_if(forms, [&](const Form& each) {
    return each.operation == operation &&
           (each.type == type.name || (each.type.empty() && !type.is_floating()));
  });
  Lowering::require(form != forms.end() && type.bits >= 16);
  l.program().has_float_atomics = l.program().has_float_atomics || type.is_floating();

  const Register b = l.resized(l.source(address + 1, type), true);
  const Register c = operation == "cas" ? l.resized(l.source(address + 2, type), true) : b;
  const Register old = l.temporary(true);
  const Handler narrow_handler =
      type.bits == 16 ? update_lanes<std::uint16_t> : update_lanes<std::uint32_t>;
  emit_access(l, type.is_wide() ? update_lanes<U64> : narrow_handler, {old}, where,
              {b, c, l.constant(static_cast<U64>(form - forms.begin()))});
  if (l.opcode() == "atom") {
    l.copy(l.target(), old);
  }
}

}  // namespace

Opcodes atomic_opcodes() {
  return {{"atom", atomic}, {"red", atomic}};
}

}  // namespace ulpgate::ptx
