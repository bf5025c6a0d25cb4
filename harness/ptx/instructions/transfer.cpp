// Loads, stores and the conversion of addresses between spaces.
#include <cstring>

#include "harness/ptx/hopper/opcodes.h"
#include "harness/ptx/instructions/all.h"
#include "harness/ptx/instructions/warp_access.h"

namespace ulpgate::ptx {
namespace {

constexpr std::size_t widest_access = 32;

/// Sets the active lanes of the step's outputs, in one register file.
template <class T, unsigned Count>
ULPGATE_VECTORISED void unload(const Warp& warp, const Step& step, const void* items,
                               std::byte* registers) {
  const Mask active = warp.active;
  for (unsigned i = 0; i < Count; ++i) {
    auto* target = reinterpret_cast<Stored<T>*>(registers + step.operands[i]);
    for (std::size_t lane = 0; lane < warp_size; ++lane) {
      const auto value = static_cast<Stored<T>>(static_cast<const T*>(items)[lane * Count + i]);
      target[lane] = (active & lane_bits[lane]) != 0 ? value : target[lane];
    }
  }
}

template <class T, unsigned Count>
ULPGATE_VECTORISED void load_up(const Step& step, const std::byte* registers, void* items) {
  std::array<const Stored<T>*, Count> sources{};
  for (unsigned i = 0; i < Count; ++i) {
    sources[i] = reinterpret_cast<const Stored<T>*>(registers + step.operands[i + 1]);
  }
  std::array<T, std::size_t{warp_size} * Count> all;
  for (std::size_t lane = 0; lane < warp_size; ++lane) {
    for (unsigned i = 0; i < Count; ++i) {
      all[lane * Count + i] = static_cast<T>(sources[i][lane]);
    }
  }
  std::memcpy(items, &all, sizeof all);
}

template <class T, unsigned Count>
void load_lanes(Warp& warp, const Step& step) {
  WarpAccess<Count * sizeof(T)> moved;
  load_warp(warp, step, moved);
  unload<T, Count>(warp, step, &moved.values, warp.registers);
  if (warp.shadow != nullptr) {
    moved.take_shadow_values();
    unload<T, Count>(warp, step, &moved.values, warp.shadow);
  }
}

template <class T, unsigned Count>
void store_lanes(Warp& warp, const Step& step) {
  WarpAccess<Count * sizeof(T)> moved;
  load_up<T, Count>(step, warp.registers, &moved.values);
  if (warp.shadow != nullptr) {
    load_up<T, Count>(step, warp.shadow, &moved.taints);
    moved.compare_with_shadow();
  }
  store_warp(warp, step, moved);
}

/// `pick` takes a value of the element's type, and the count as a constant.
template <class T, class Pick>
Handler by_count(std::size_t count, Pick pick) {
  Lowering::require(count * sizeof(T) <= widest_access);
  switch (count) {
    case 1:
      return pick(T{}, std::integral_constant<unsigned, 1>());
    case 2:
      return pick(T{}, std::integral_constant<unsigned, 2>());
    case 4:
      return pick(T{}, std::integral_constant<unsigned, 4>());
    default:
      Lowering::require(count == 8);
      return pick(T{}, std::integral_constant<unsigned, sizeof(T) == 8 ? 4 : 8>());
  }
}

template <class Pick>
Handler by_element(const Type& type, std::size_t count, Pick pick) {
  switch (type.bits) {
    case 8:
      return type.is_signed() ? by_count<std::int8_t>(count, pick)
                              : by_count<std::uint8_t>(count, pick);
    case 16:
      return type.is_signed() ? by_count<std::int16_t>(count, pick)
                              : by_count<std::uint16_t>(count, pick);
    case 32:
      return by_count<std::uint32_t>(count, pick);
    default:
      Lowering::require(type.is_wide());
      return by_count<std::uint64_t>(count, pick);
  }
}

void take_vector(Lowering& l, std::size_t elements) {
  Lowering::require(elements == 1 || l.take("v" + std::to_string(elements)));
}

void load(Lowering& l) {
  const Type type = l.take_type();
  const Location where = l.location(1, l.take_space());
  const Registers targets = l.targets();
  take_vector(l, targets.size());
  take_ordering(l);
  emit_load(l, type, targets, where);
}

void store(Lowering& l) {
  if (l.take("async")) {
    lower_async_store(l);
    return;
  }
  const Type type = l.take_type();
  const Location where = l.location(0, l.take_space());
  const Registers values = l.sources(1, type);
  take_vector(l, values.size());
  take_ordering(l);
  emit_store(l, type, values, where);
}

void convert_address(Lowering& l) {
  const bool from_generic = l.take("to");
  const Address window = window_of(l.take_space());
  const Type type = l.take_type();
  Lowering::require(type.is_wide());
  l.assign(
      l.target(), [](Address a, Address b) { return a + b; }, l.source(1, type),
      l.constant(from_generic ? 0 - window : window, true));
}

void test_space(Lowering& l) {
  // Constants lie in global memory here, so the two cannot be told apart.
  Lowering::require(!l.take("const"));
  if (lower_shared_test(l)) {
    return;
  }
  const auto is_within = [](Address address, std::uint32_t space) {
    return space_of(address) == static_cast<Space>(space);
  };
  l.assign(l.target(), is_within, l.source(1, "b64"),
           l.constant(static_cast<std::uint8_t>(l.take_space())));
}

void do_nothing(Lowering& l) {
  l.ignore({""});
}

void create_policy(Lowering& l) {
  l.ignore({""});
  l.copy(l.target(), l.constant(0, true));
}

}  // namespace

void emit_load(Lowering& l, const Type& element, const Registers& targets, const Location& where) {
  Registers loaded = targets;
  for (Register& each : loaded) {
    each = each.wide == element.is_wide() ? each : l.temporary(element.is_wide());
  }
  const auto pick = []<class T, class Count>(T, Count) { return &load_lanes<T, Count::value>; };
  emit_access(l, by_element(element, loaded.size(), pick), loaded, where).is_transfer = true;
  for (std::size_t i = 0; i < targets.size(); ++i) {
    if (loaded[i].number != targets[i].number) {
      l.copy(targets[i], loaded[i], element.is_signed());
    }
  }
}

void emit_store(Lowering& l, const Type& element, const Registers& values, const Location& where) {
  Registers stored = values;
  for (Register& each : stored) {
    each = l.resized(each, element.is_wide());
  }
  const auto pick = []<class T, class Count>(T, Count) {
    return &store_lanes<std::make_unsigned_t<T>, Count::value>;
  };
  emit_access(l, by_element(element, stored.size(), pick), {}, where, stored).is_transfer = true;
}

Opcodes transfer_opcodes() {
  return {{"ld", load},
          {"ldu", load},
          {"st", store},
          {"cvta", convert_address},
          {"isspacep", test_space},
          {"createpolicy", create_policy},
          {"prefetch", do_nothing},
          {"prefetchu", do_nothing},
          {"applypriority", do_nothing},
          {"discard", do_nothing},
          {"nanosleep", do_nothing}};
}

}  // namespace ulpgate::ptx
