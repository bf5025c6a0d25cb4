// atom and red. Threads take turns, in the order of the schedule.
#include <algorithm>

#include "harness/ptx/exec/block.h"
#include "harness/ptx/hopper/opcodes.h"
#include "harness/ptx/instructions/access.h"
#include "harness/ptx/instructions/all.h"
#include "harness/ptx/instructions/atomic_forms.h"
#include "harness/ptx/instructions/spaces.h"
#include "harness/ptx/sanitize/taint.h"

namespace ulpgate::ptx {
namespace {

using U64 = std::uint64_t;

/// Which word guards what is not followed: each swap in global memory is ordered after the last.
void pass_lock(Warp& warp) {
  warp.block->ordering->release(warp.in_cluster, warp.block->lock_clock);
  warp.block->ordering->acquire(warp.in_cluster, warp.block->lock_clock);
}

/// Its operands are the result, the address, b, c and the form's number.
template <class T>
void update_lanes(Warp& warp, const Step& step) {
  const AtomicForm& form = atomic_form(*warp.lanes<std::uint32_t>(step.operands[4]));
  const Mask unsure = unsure_lanes(warp, step);
  Space space = Space::generic;
  const bool is_sum = form.operation == "add" && !form.type.empty();
  bool is_new = false;
  for_each_lane(warp.active, [&](unsigned lane) {
    LaneAccess access(warp, step, lane, sizeof(T));
    space = access.space();
    const auto updated = [&](T old, const std::byte* registers) {
      const auto operand = [&](unsigned number) {
        return static_cast<T>(
            reinterpret_cast<const U64*>(registers + step.operands[number])[lane]);
      };
      const AtomicForm::Update update =
          space == Space::global ? form.in_global_memory : form.update;
      return static_cast<T>(update(old, operand(2), operand(3)));
    };
    T old = 0;
    T taint = 0;
    access.is_counted = false;
    if (access.read(&old, &taint)) {
      start_shadow(warp, step, lane, access.space_name());
    }
    const auto shadow_old = static_cast<T>((unsure & lane_bits[lane]) != 0 ? ~old : old ^ taint);
    const T value = updated(old, warp.registers);
    taint = warp.shadow == nullptr ? 0 : value ^ updated(shadow_old, warp.shadow);
    // The larger of a value and one that could be anything could be anything.
    taint |= form.operation.starts_with('m') && warp.shadow != nullptr ? old ^ shadow_old : 0;
    access.is_counted = true;
    is_new = access.write(&value, &taint) || is_new;
    if (is_sum) {
      access.log_sum();
    }
    warp.shadow_lanes<U64>(step.operands[0])[lane] = shadow_old;
    warp.lanes<U64>(step.operands[0])[lane] = old;
  });
  if (warp.is_shadow) {
    return;
  }
  if (!is_sum) {
    synchronise_blocks(warp, step);
  }
  if (!is_new) {
    note_poll(warp, step);
  } else if (space == Space::global && (form.operation == "cas" || form.operation == "exch")) {
    pass_lock(warp);
  }
}

Handler updater_for(const Type& type) {
  Lowering::require(type.bits >= 16 && type.bits <= 64);
  if (type.is_wide()) {
    return update_lanes<U64>;
  }
  return type.bits == 16 ? update_lanes<std::uint16_t> : update_lanes<std::uint32_t>;
}

/// The elements of a vector are updated one by one.
void atomic(Lowering& l) {
  if (l.take("async")) {
    lower_async_store(l);
    return;
  }
  const Type type = l.take_type();
  const std::size_t address = l.opcode() == "atom" ? 1 : 0;
  Location where = l.location(address, l.take_space());
  const std::string_view operation =
      l.take_any({"add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec"});
  l.take("noftz");
  take_ordering(l);
  l.make_strong();
  const std::optional<unsigned> form = find_atomic_form(operation, type);
  const Registers values = l.sources(address + 1, type);
  const Registers targets = address == 1 ? l.targets() : Registers();
  Lowering::require(form && (address == 0 || targets.size() == values.size()) &&
                    (values.size() == 1 || l.take("v" + std::to_string(values.size()))));
  l.program().has_float_atomics |= type.is_floating();

  Registers olds;
  for (const Register value : values) {
    const Register b = l.resized(value, true);
    const Register c = operation == "cas" ? l.resized(l.source(address + 2, type), true) : b;
    emit_access(l, updater_for(type), {olds.emplace_back(l.temporary(true))}, where,
                {b, c, l.constant(form.value_or(0))})
        .is_transfer = true;
    where.offset += type.bits / 8;
  }
  for (std::size_t i = 0; i < targets.size(); ++i) {
    l.copy(targets[i], olds[i]);
  }
}

}  // namespace

Opcodes atomic_opcodes() {
  return {{"atom", atomic}, {"red", atomic}};
}

}  // namespace ulpgate::ptx
