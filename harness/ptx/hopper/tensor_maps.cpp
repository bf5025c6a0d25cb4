#include "harness/ptx/hopper/tensor_maps.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/ptx/hopper/opcodes.h"
#include "harness/ptx/instructions/access.h"
#include "harness/ptx/instructions/matrix.h"
#include "harness/ptx/instructions/spaces.h"

namespace ulpgate::ptx {
namespace {

struct MapBytes {
  TensorMap::Bytes values{};
  TensorMap::Bytes taint{};
};

LaneAccess half_of_map(const Starter& starter, Space space, Address address, unsigned start) {
  return {starter.warp, starter.step, starter.lane, space, address + start, line_bytes, line_bytes};
}

MapBytes read_map(const Starter& starter, Space space, Address address) {
  MapBytes map;
  for (unsigned start = 0; start < map.values.size(); start += line_bytes) {
    half_of_map(starter, space, address, start).read(&map.values.at(start), &map.taint.at(start));
  }
  return map;
}

void write_map(const Starter& starter, Space space, Address address, const MapBytes& map) {
  for (unsigned start = 0; start < map.values.size(); start += line_bytes) {
    half_of_map(starter, space, address, start).write(&map.values.at(start), &map.taint.at(start));
  }
  const Block& block = *starter.warp.block;
  if (space_of(to_generic(space, address)) == Space::global && block.options->finds_races) {
    block.async->unfenced_maps[address] = {0, starter.step.origin,
                                           starter.warp.cluster_thread(starter.lane)};
  }
}

struct Field {
  std::string_view name;
  unsigned axes;  ///< 0 if it has no ordinal
  std::uint64_t least;
  std::uint64_t most;
  void (*set)(TensorMap& map, unsigned axis, std::uint64_t value);
};

constexpr auto fields = std::to_array<Field>({
    {"global_address", 0, 0, UINT64_MAX,
     [](TensorMap& map, unsigned, std::uint64_t x) { map.address = x; }},
    {"rank", 0, 0, 4, [](TensorMap& map, unsigned, std::uint64_t x) { map.rank = x + 1; }},
    {"box_dim", 5, 0, 256,
     [](TensorMap& map, unsigned axis, std::uint64_t x) { map.box.at(axis) = x; }},
    {"global_dim", 5, 0, UINT32_MAX,
     [](TensorMap& map, unsigned axis, std::uint64_t x) { map.sizes.at(axis) = x; }},
    {"global_stride", 5, 0, UINT64_MAX,
     [](TensorMap& map, unsigned axis, std::uint64_t x) {
       if (axis < map.strides.size()) {
         map.strides.at(axis) = x;
       }
     }},
    {"element_stride", 5, 1, 8,
     [](TensorMap& map, unsigned axis, std::uint64_t x) { map.steps.at(axis) = x; }},
    {"elemtype", 0, 0, 12,
     [](TensorMap& map, unsigned, std::uint64_t x) {
       map.element = static_cast<TensorMap::Element>(x);
     }},
    {"interleave_layout", 0, 0, 2,
     [](TensorMap& map, unsigned, std::uint64_t x) { map.interleave_bytes = 16 * x; }},
    {"swizzle_mode", 0, 0, 3,
     [](TensorMap& map, unsigned, std::uint64_t x) { map.swizzle_bytes = x == 0 ? 0 : 16U << x; }},
    {"fill_mode", 0, 0, 1,
     [](TensorMap& map, unsigned, std::uint64_t x) { map.fills_with_nan = x != 0; }},
});

/// Its operands are the address, the field's number, the axis and the value.
void replace_field(Warp& warp, const Step& step) {
  for_each_lane(warp.active, [&](unsigned lane) {
    const Starter starter{warp, step, lane};
    const Field& field = fields.at(operand_of<std::uint32_t>(warp, step, 1, lane));
    const auto value = operand_of<std::uint64_t>(warp, step, 3, lane);
    if (value < field.least || value > field.most) {
      starter.fault(Fault::Kind::illegal_instruction,
                    fmt::format("a tensor map's {} cannot be {}", field.name, value));
    }
    const Address address = address_of(warp, step, lane);
    TensorMap map = TensorMap::unpack(read_map(starter, step.space, address).values);
    field.set(map, operand_of<std::uint32_t>(warp, step, 2, lane), value);
    write_map(starter, step.space, address, {.values = map.pack()});
  });
}

/// Its operands are the target and the source.
void copy_map(Warp& warp, const Step& step) {
  const unsigned lane = warp.first_lane();
  const Starter starter{warp, step, lane};
  write_map(starter, Space::global, operand_of<Address>(warp, step, 0, lane),
            read_map(starter, Space::shared, operand_of<Address>(warp, step, 1, lane)));
}

void tensor_map(Lowering& l) {
  require_hopper(l);
  l.program().has_async_state = true;
  if (l.take("cp_fenceproxy")) {
    Lowering::require(l.take("global") && l.take("shared::cta") && l.take("tensormap::generic") &&
                      l.take("release") && l.take("sync") && l.take("aligned") &&
                      !l.take_any({"cta", "cluster", "gpu", "sys"}).empty());
    emit_for_warp(l, copy_map, {},
                  {whole_address(l, l.location(0, Space::global)),
                   whole_address(l, l.location(1, Space::shared))})
        .is_once = true;
    return;
  }
  const auto* field =
      std::ranges::find_if(fields, [&](const Field& each) { return l.take(each.name); });
  Lowering::require(field != fields.end() && l.take("replace") && l.take("tile") &&
                    l.take("b1024"));
  const std::uint64_t axis = field->axes == 0 ? 0 : l.operand(1).bits;
  Lowering::require(axis < TensorMap::max_rank);
  const Register value = l.source(l.operand_count() - 1, l.take_type());
  emit_access(l, replace_field, {}, l.location(0, l.take_space()),
              {l.constant(static_cast<std::uint64_t>(field - fields.begin())), l.constant(axis),
               l.resized(value, true)});
}

}  // namespace

TensorMap read_tensor_map(const Starter& starter, Address address, unsigned rank) {
  const Block& block = *starter.warp.block;
  if (const Space space = space_of(address); space == Space::local || space == Space::shared) {
    starter.fault(Fault::Kind::illegal_address,
                  "a tensor map must lie in global or constant memory, or be a const "
                  "__grid_constant__ parameter");
  }
  if (const auto changed = block.async->unfenced_maps.find(address);
      changed != block.async->unfenced_maps.end()) {
    starter.fault(Fault::Kind::race,
                  fmt::format("a missing fence.proxy.tensormap: no acquiring one lies between the "
                              "change of the tensor map by {} and this copy",
                              block.name_earlier(changed->second.thread, changed->second.origin)));
  }
  const MapBytes bytes = read_map(starter, Space::generic, address);
  if (has_taint(&bytes.taint, line_bytes)) {
    starter.fault(Fault::Kind::illegal_instruction, "a copy's tensor map is uninitialised");
  }
  const TensorMap map = TensorMap::unpack(bytes.values);
  if (map.rank != rank) {
    starter.fault(Fault::Kind::illegal_instruction,
                  fmt::format("a copy of {} dimensions has a tensor map of {}", rank, map.rank));
  }
  return map;
}

Opcodes tensor_map_opcodes() {
  return {{"tensormap", tensor_map}};
}

}  // namespace ulpgate::ptx
