// cp.async.bulk and cp.reduce.async.bulk, with and without a tensor map; st.async and red.async.
#include <fmt/format.h>

#include <cstring>

#include "harness/ptx/hopper/opcodes.h"
#include "harness/ptx/hopper/tensor_box.h"
#include "harness/ptx/hopper/tensor_maps.h"
#include "harness/ptx/instructions/access.h"

namespace ulpgate::ptx {
namespace {

constexpr auto reductions =
    std::to_array<std::string_view>({"", "add", "min", "max", "inc", "dec", "and", "or", "xor"});

/// A step's `immediate`.
struct alignas(8) CopyForm {
  std::uint8_t rank = 0;       ///< of the tensor, or 0 for a copy without a map
  std::uint8_t reduction = 0;  ///< in `reductions`
  // For a reduction without a map.
  std::uint8_t atomic_form = 0;
  std::uint8_t element_bytes = 1;
  bool is_multicast = false;
  std::array<bool, 3> unused{};
};

// A copy's operands. For a tensor, the map stands for the global address and the corner for the
// size.
constexpr std::size_t target_operand = 0;
constexpr std::size_t source_operand = 1;
constexpr std::size_t mbarrier_operand = 2;
constexpr std::size_t mask_operand = 3;
constexpr std::size_t size_operand = 4;

constexpr unsigned bulk_alignment = 16;
constexpr unsigned box_alignment = 128;

class Copy {
 public:
  Copy(Warp& warp, const Step& step, unsigned lane)
      : starter_{warp, step, lane}, form_(std::bit_cast<CopyForm>(step.immediate)) {}

  void load() const {
    const auto delivery = new_delivery();
    const Address source = address(source_operand);
    if (form_.rank != 0) {
      const TensorBox box = box_of(source, /*is_store=*/false);
      delivery->pieces = box.pieces(target_offset(box.shared_bytes(), box_alignment));
      delivery->payload = box.load(starter_);
      delivery->needs_fence = true;
    } else {
      delivery->pieces = pieces_in_a_row(target_offset(size(), bulk_alignment), size());
      check_plain_global(source, /*writes=*/false);
      delivery->payload.resize(size());
      read_global(starter_, source, size(), delivery->payload, 0);
    }
    if (form_.is_multicast) {
      multicast(delivery);
      return;
    }
    MbarrierUse barrier = target_mbarrier();
    deliver(starter_, delivery, barrier);
  }

  void store() const {
    const Warp& warp = starter_.warp;
    BulkGroups& groups = async_of(warp).bulk_groups[starter_.lane];
    groups.queue = groups.queue ? *groups.queue : warp.block->ordering->add_queue();
    PendingStore store{&starter_.step, starter_.lane, groups.committed + 1};
    const Address target = address(target_operand);
    Pieces pieces;
    if (form_.rank != 0) {
      const TensorBox box = box_of(target, /*is_store=*/true);
      pieces = box.pieces(source_offset(box.shared_bytes(), box_alignment));
      store.runs = box.stored_runs(starter_);
      if (form_.reduction != 0) {
        box.set_reduction(starter_, reductions.at(form_.reduction), store.payload);
      }
    } else {
      pieces = pieces_in_a_row(source_offset(size(), bulk_alignment), size());
      check_plain_global(target, /*writes=*/true);
      store.runs = {{target, 0, size()}};
      set_reduction(store.payload);
    }
    const AsyncTouch touch{.number = store.group,
                           .origin = starter_.step.origin,
                           .queue = static_cast<std::uint16_t>(*groups.queue),
                           .thread = warp.cluster_thread(starter_.lane),
                           .wait = AsyncTouch::Wait::bulk_group};
    watch_pieces(starter_, *warp.block, pieces, touch, {});
    read_shared(starter_, pieces, store.payload);
    start_store(starter_, std::move(store));
  }

  void send() const {
    const auto delivery = new_delivery();
    delivery->pieces = pieces_in_a_row(target_offset(size(), bulk_alignment), size());
    MbarrierUse barrier = target_mbarrier();
    const AsyncTouch touch = barrier.touch_for_copy(/*writes=*/false);
    const Pieces source = pieces_in_a_row(source_offset(size(), bulk_alignment), size());
    watch_pieces(starter_, *starter_.warp.block, source, touch, {});
    read_shared(starter_, source, delivery->payload);
    set_reduction(delivery->payload);
    delivery->needs_fence = form_.reduction != 0;
    starter_.warp.block->async->lent[touch.queue] = touch;
    deliver(starter_, delivery, barrier);
  }

  /// The values stand in place of the size, each in a wide register.
  void send_registers() const {
    const Warp& warp = starter_.warp;
    const Step& step = starter_.step;
    const auto delivery = new_delivery();
    const unsigned bytes = (step.count - size_operand) * form_.element_bytes;
    delivery->pieces = {{static_cast<std::uint32_t>(target_offset(bytes, bytes))}, bytes};
    Payload& payload = delivery->payload;
    payload.resize(bytes);
    for (std::size_t operand = size_operand; operand < step.count; ++operand) {
      const std::uint64_t value = address(operand);
      const std::uint64_t taint =
          value ^ warp.shadow_lanes<std::uint64_t>(step.operands.at(operand))[starter_.lane];
      const std::size_t start = (operand - size_operand) * form_.element_bytes;
      std::memcpy(&payload.bytes[start], &value, form_.element_bytes);
      std::memcpy(&payload.taint[start], &taint, form_.element_bytes);
    }
    set_reduction(payload);
    MbarrierUse barrier = target_mbarrier();
    deliver(starter_, delivery, barrier);
  }

 private:
  [[nodiscard]] Address address(std::size_t operand) const {
    return operand_of<Address>(starter_.warp, starter_.step, operand, starter_.lane);
  }

  [[nodiscard]] std::uint32_t word(std::size_t operand) const {
    return operand_of<std::uint32_t>(starter_.warp, starter_.step, operand, starter_.lane);
  }

  [[nodiscard]] std::uint32_t size() const {
    const std::uint32_t bytes = word(size_operand);
    if (bytes % bulk_alignment != 0) {
      starter_.fault(
          Fault::Kind::illegal_instruction,
          fmt::format("a bulk copy of {} bytes: its size must be a multiple of 16", bytes));
    }
    return bytes;
  }

  [[nodiscard]] std::shared_ptr<Delivery> new_delivery() const {
    return std::make_shared<Delivery>(
        Delivery{{}, {}, starter_.step.origin, starter_.warp.cluster_thread(starter_.lane)});
  }

  [[nodiscard]] TensorBox box_of(Address map, bool is_store) const {
    TensorBox::Corner corner{};
    for (unsigned axis = 0; axis < form_.rank; ++axis) {
      corner.at(axis) = static_cast<std::int32_t>(word(size_operand + axis));
    }
    return {starter_, read_tensor_map(starter_, map, form_.rank), corner, is_store};
  }

  void check_plain_global(Address global, bool writes) const {
    if (global % bulk_alignment != 0) {
      starter_.fault(Fault::Kind::misaligned_address,
                     "misaligned bulk copy: its global address must be a multiple of 16");
    }
    if (size() != 0) {
      check_global(starter_, global, size(), writes);
    }
  }

  [[nodiscard]] Address target_offset(std::uint64_t bytes, unsigned alignment) const {
    Address offset = address(target_operand);
    check_shared(starter_, offset, bytes, alignment, /*writes=*/true);
    return offset;
  }

  [[nodiscard]] Address source_offset(std::uint64_t bytes, unsigned alignment) const {
    Address offset = address(source_operand);
    if (&check_shared(starter_, offset, bytes, alignment, /*writes=*/false) !=
        starter_.warp.block) {
      starter_.fault(Fault::Kind::illegal_address,
                     "a bulk copy cannot read another block's memory");
    }
    return offset;
  }

  [[nodiscard]] MbarrierUse target_mbarrier() const {
    MbarrierUse barrier(starter_.warp, starter_.step, starter_.lane, address(mbarrier_operand));
    Address target = address(target_operand);
    if (&resolve_shared(*starter_.warp.block, target, true) != &barrier.owner()) {
      starter_.fault(Fault::Kind::illegal_address,
                     "a copy's mbarrier must lie in the same block as its target");
    }
    return barrier;
  }

  /// Each block in the mask gets it at the same offset, and counts it on the mbarrier there.
  void multicast(const std::shared_ptr<const Delivery>& delivery) const {
    const Mask ranks = word(mask_operand) & 0xffffU;
    const std::size_t blocks = starter_.warp.block->cluster->blocks.size();
    if (ranks >> blocks != 0) {
      starter_.fault(
          Fault::Kind::illegal_address,
          fmt::format("a multicast to the blocks {:#x}, in a cluster of {}", ranks, blocks));
    }
    const Address offset = address(mbarrier_operand) & ((Address{1} << rank_shift) - 1);
    for_each_lane(ranks, [&](unsigned rank) {
      MbarrierUse barrier(starter_.warp, starter_.step, starter_.lane,
                          offset | Address{rank + 1} << rank_shift);
      deliver(starter_, delivery, barrier);
    });
  }

  void set_reduction(Payload& payload) const {
    payload.reduction = form_.reduction == 0 ? nullptr : &atomic_form(form_.atomic_form);
    payload.element_bytes = form_.element_bytes;
  }

  Starter starter_;
  CopyForm form_;
};

template <void (Copy::*Start)() const>
void start_bulk_copies(Warp& warp, const Step& step) {
  for_each_lane(warp.active, [&](unsigned lane) { (Copy(warp, step, lane).*Start)(); });
}

void commit_bulk_group(Warp& warp, const Step& /*step*/) {
  for_each_lane(warp.active, [&](unsigned lane) { ++async_of(warp).bulk_groups[lane].committed; });
}

/// All but the latest `immediate` groups of each lane have read their source, and with `Lands`
/// have reached global memory.
template <bool Lands>
void wait_for_bulk_groups(Warp& warp, const Step& step) {
  AsyncWarp& own = async_of(warp);
  Lanes<std::uint32_t> over{};
  for_each_lane(warp.active, [&](unsigned lane) {
    BulkGroups& groups = own.bulk_groups[lane];
    over[lane] =
        static_cast<std::uint32_t>(std::max<std::int64_t>(groups.committed - step.immediate, 0));
    groups.has_waited = true;
    if (groups.queue) {
      warp.block->ordering->learn_complete(warp.in_cluster, *groups.queue, over[lane]);
    }
  });
  if (!Lands) {
    return;
  }
  for (PendingStore& store : std::exchange(own.stores, {})) {
    if (store.group <= over[store.lane]) {
      land_store(warp, store);
    } else {
      own.stores.push_back(std::move(store));
    }
  }
}

/// Takes the operation and, without a map, the type.
void take_reduction(Lowering& l, CopyForm& form) {
  const auto* operation = std::find_if(reductions.begin() + 1, reductions.end(),
                                       [&](std::string_view name) { return l.take(name); });
  Lowering::require(operation != reductions.end());
  form.reduction = static_cast<std::uint8_t>(operation - reductions.begin());
  if (form.rank == 0) {
    l.take("noftz");
    const Type type = l.take_type();
    const std::optional<unsigned> number = find_atomic_form(*operation, type);
    Lowering::require(number.has_value());
    form.atomic_form = static_cast<std::uint8_t>(number.value_or(0));
    form.element_bytes = static_cast<std::uint8_t>(type.bits / 8);
  }
}

void emit_copy(Lowering& l, Handler handler, const CopyForm& form, const Registers& inputs) {
  l.program().has_async_proxy = true;
  l.program().maps_addresses |= form.is_multicast;
  Step& step = emit_async(l, handler, {}, inputs);
  step.immediate = std::bit_cast<std::int64_t>(form);
  step.reaches_cluster = true;
}

/// [map, {x, y, ...}]. Adds the corner to `inputs`, and returns the map's address.
Register take_tensor(Lowering& l, std::size_t index, unsigned rank, Registers& inputs) {
  const std::vector<Operand>& items = l.operand(index).items;
  Lowering::require(items.size() == 2 && items[1].items.size() == rank);
  for (const Operand& coordinate : items[1].items) {
    inputs.push_back(l.resized(l.value_of(coordinate, type_named("s32")), false));
  }
  const Location map = l.location_at(items[0], Space::generic);
  return whole_address(l, {map.base, map.offset + static_cast<std::int64_t>(window_of(map.space))});
}

void lower_copy(Lowering& l, bool reduces) {
  CopyForm form;
  if (l.take("tensor")) {
    const std::string_view rank = l.take_any({"1d", "2d", "3d", "4d", "5d"});
    Lowering::require(!rank.empty());
    form.rank = static_cast<std::uint8_t>(rank.front() - '0');
    l.take("tile");
  }
  const Space to = l.take_space();
  const Space from = l.take_space();
  const bool stores = to == Space::global;
  Lowering::require(stores ? from == Space::shared && l.take("bulk_group")
                           : to == Space::shared && l.take("mbarrier::complete_tx::bytes"));
  Lowering::require(stores || from == Space::global ? !reduces || stores
                                                    : from == Space::shared && form.rank == 0);
  form.is_multicast = from == Space::global && l.take("multicast::cluster");
  l.take("L2::cache_hint");
  if (reduces) {
    take_reduction(l, form);
  }
  l.require_all_taken();

  Registers inputs(size_operand, l.constant(0, true));
  for (const std::size_t side : {target_operand, source_operand}) {
    const Space space = side == target_operand ? to : from;
    const Register address = space == Space::global && form.rank != 0
                                 ? take_tensor(l, side, form.rank, inputs)
                                 : whole_address(l, l.location(side, space));
    inputs[side] = address;
  }
  std::size_t next = 2;
  if (form.rank == 0) {
    inputs.push_back(l.resized(l.source(next++), false));
  }
  if (!stores) {
    inputs[mbarrier_operand] = whole_address(l, l.location(next++, Space::shared));
  }
  if (form.is_multicast) {
    inputs[mask_operand] = l.resized(l.source(next), false);
  }
  if (stores && reduces) {
    l.make_strong();
    l.program().communicates = l.program().has_float_atomics = true;
  }
  const Handler into_shared =
      from == Space::global ? start_bulk_copies<&Copy::load> : start_bulk_copies<&Copy::send>;
  emit_copy(l, stores ? start_bulk_copies<&Copy::store> : into_shared, form, inputs);
}

}  // namespace

void lower_bulk_copy(Lowering& l) {
  require_hopper(l);
  if (l.take("commit_group")) {
    emit_async(l, commit_bulk_group, {}, {});
  } else if (l.take("wait_group")) {
    emit_async(l, l.take("read") ? wait_for_bulk_groups<false> : wait_for_bulk_groups<true>, {}, {})
        .immediate = static_cast<std::int64_t>(l.operand(0).bits);
  } else if (l.take("prefetch")) {
    l.ignore({""});
  } else {
    lower_copy(l, l.take("reduce"));
  }
}

void lower_async_store(Lowering& l) {
  require_hopper(l);
  Lowering::require(l.take("mbarrier::complete_tx::bytes") && l.take_space() != Space::global);
  l.take_any({"weak", "relaxed"});
  l.take("cluster");
  CopyForm form;
  Registers values;
  if (l.opcode() == "red") {
    take_reduction(l, form);
    values = {l.source(1, form.element_bytes == 8 ? "b64" : "b32")};
  } else {
    const Type type = l.take_type();
    form.element_bytes = static_cast<std::uint8_t>(type.bits / 8);
    values = l.sources(1, type);
    Lowering::require(values.size() == 1 || l.take("v" + std::to_string(values.size())));
  }
  Registers inputs(size_operand, l.constant(0, true));
  inputs[target_operand] = whole_address(l, l.location(0, Space::shared));
  inputs[mbarrier_operand] = whole_address(l, l.location(2, Space::shared));
  for (const Register value : values) {
    inputs.push_back(l.resized(value, true));
  }
  emit_copy(l, start_bulk_copies<&Copy::send_registers>, form, inputs);
}

}  // namespace ulpgate::ptx
