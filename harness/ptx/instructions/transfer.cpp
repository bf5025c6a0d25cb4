// Loads, stores and the conversion of addresses between spaces.
#include <atomic>

#include "harness/ptx/instructions/access.h"
#include "harness/ptx/instructions/all.h"

namespace ulpgate::ptx {
namespace {

template <class T>
void load_lanes(Warp& warp, const Step& step) {
  Lanes<std::byte*> hosts;
  locate(warp, step, step.outputs * sizeof(T), Access::read, hosts);
  for (unsigned i = 0; i < step.outputs; ++i) {
    auto* target = warp.lanes<Stored<T>>(step.operands[i]);
    for_each_lane(warp.active, [&](unsigned lane) {
      T value;
      std::memcpy(&value, hosts[lane] + i * sizeof(T), sizeof(T));
      target[lane] = static_cast<Stored<T>>(value);
    });
  }
}

template <class T>
void store_lanes(Warp& warp, const Step& step) {
  const unsigned elements = step.count - 1U;
  Lanes<std::byte*> hosts;
  locate(warp, step, elements * sizeof(T), Access::write, hosts);
  for (unsigned i = 0; i < elements; ++i) {
    const auto* source = warp.lanes<Stored<T>>(step.operands[i + 1]);
    for_each_lane(warp.active, [&](unsigned lane) {
      std::memcpy(hosts[lane] + i * sizeof(T), &source[lane], sizeof(T));
    });
  }
}

template <class Body>
Handler by_element(const Type& type, Body body) {
  switch (type.bits) {
    case 8:
      return type.is_signed() ? body(std::int8_t{}) : body(std::uint8_t{});
    case 16:
      return type.is_signed() ? body(std::int16_t{}) : body(std::uint16_t{});
    case 32:
      return body(std::uint32_t{});
    default:
      Lowering::require(type.is_wide());
      return body(std::uint64_t{});
  }
}

void take_vector(Lowering& l, std::size_t elements) {
  Lowering::require(elements == 1 || l.take("v" + std::to_string(elements)));
  Lowering::require(std::has_single_bit(elements));
}

void load(Lowering& l) {
  const Type type = l.take_type();
  const Location where = l.location(1, l.take_space());
  const Registers targets = l.targets();
  take_vector(l, targets.size());
  ignore_hints(l);
  Registers loaded = targets;
  for (Register& each : loaded) {
    each = each.wide == type.is_wide() ? each : l.temporary(type.is_wide());
  }
  emit_access(l, by_element(type, []<class T>(T) { return &load_lanes<T>; }), loaded, where);
  for (std::size_t i = 0; i < targets.size(); ++i) {
    if (loaded[i].number != targets[i].number) {
      l.copy(targets[i], loaded[i], type.is_signed());
    }
  }
}

void store(Lowering& l) {
  const Type type = l.take_type();
  const Location where = l.location(0, l.take_space());
  Registers values = l.sources(1, type);
  take_vector(l, values.size());
  ignore_hints(l);
  for (Register& value : values) {
    value = l.resized(value, type.is_wide());
  }
  emit_access(l, by_element(type, []<class T>(T) { return &store_lanes<T>; }), {}, where, values);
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
  const Address window = window_of(l.take_space());
  const auto is_within = [](Address address, Address start) {
    return start == 0 ? GlobalMemory::is_device_address(address) : address >> 48U == start >> 48U;
  };
  l.assign(l.target(), is_within, l.source(1, "b64"), l.constant(window, true));
}

/// Blocks run on threads of the host, whose fence does for them what the GPU's does.
void fence(Lowering& l) {
  ignore_hints(l);
  l.emit([](Warp&, const Step&) { std::atomic_thread_fence(std::memory_order_seq_cst); }, {}, {});
}

void do_nothing(Lowering& l) {
  l.ignore({""});
}

}  // namespace

Opcodes transfer_opcodes() {
  return {{"ld", load},
          {"ldu", load},
          {"st", store},
          {"cvta", convert_address},
          {"isspacep", test_space},
          {"membar", fence},
          {"fence", fence},
          {"prefetch", do_nothing},
          {"nanosleep", do_nothing}};
}

}  // namespace ulpgate::ptx
