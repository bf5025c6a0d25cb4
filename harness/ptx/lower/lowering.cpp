#include "harness/ptx/lower/lowering.h"

#include <algorithm>

#include "harness/base/text.h"
#include "harness/ptx/exec/block.h"

namespace ulpgate::ptx {

Lowering::Lowering(Draft& draft, Scopes& scopes, const Options& options, const Statement& statement,
                   const std::string& source_line)
    : draft_(draft),
      scopes_(scopes),
      options_(options),
      statement_(statement),
      modifiers_(split(statement.name, '.')) {
  opcode_ = modifiers_.front();
  modifiers_.erase(modifiers_.begin());
  blank_.origin = static_cast<std::uint32_t>(draft.program.origins.size());
  draft.program.origins.push_back({statement.line, statement.name, source_line});
  if (!statement.guard.name.empty()) {
    blank_.guard = target_of(statement.guard).number;
    blank_.guard_negated = statement.guard.negated;
  }
}

bool Lowering::take(std::string_view modifier) {
  return !take_any({modifier}).empty();
}

std::string_view Lowering::take_any(std::initializer_list<std::string_view> choices) {
  const auto found = std::ranges::find_first_of(modifiers_, choices);
  if (found == modifiers_.end()) {
    return {};
  }
  const std::string_view choice = *std::ranges::find(choices, *found);
  modifiers_.erase(found);
  return choice;
}

void Lowering::ignore(std::initializer_list<std::string_view> prefixes) {
  std::erase_if(modifiers_, [&](const std::string& modifier) {
    return std::ranges::any_of(prefixes, [&](auto prefix) { return modifier.starts_with(prefix); });
  });
}

Type Lowering::take_type() {
  const auto found = std::ranges::find_if(
      modifiers_, [](const std::string& modifier) { return find_type(modifier).has_value(); });
  require(found != modifiers_.end());
  const Type type = type_named(*found);
  modifiers_.erase(found);
  return type;
}

Space Lowering::take_space() {
  const std::string_view name =
      take_any({"global", "const", "shared", "shared::cta", "shared::cluster", "local", "param",
                "param::entry", "param::func"});
  blank_.reaches_cluster |= name == "shared::cluster";
  if (name.starts_with("shared")) {
    return Space::shared;
  }
  if (name.starts_with("param")) {
    return Space::parameter;
  }
  if (name == "local") {
    return Space::local;
  }
  return name.empty() ? Space::generic : Space::global;
}

bool Lowering::take_flush() {
  blank_.flush = take("ftz");
  return blank_.flush;
}

void Lowering::require_all_taken() const {
  if (!modifiers_.empty()) {
    throw unsupported("it does not know ." + modifiers_.front() + " there");
  }
}

void Lowering::refuse() {
  throw unsupported("");
}

void Lowering::require(bool condition) {
  if (!condition) {
    refuse();
  }
}

const Operand& Lowering::operand(std::size_t index) const {
  require(index < operand_count());
  return statement_.operands[index];
}

/// Time is made of counted work, so that it is the same on every run. Each look at the clock adds
/// much, so that a wait for it soon ends.
Register Lowering::read_clock(bool wide) {
  const auto read = [](Warp& warp, const Step& step) {
    Block& block = *warp.block;
    const std::uint64_t now = block.counts.instructions + 1000 * ++block.clock_reads;
    ++block.writes->changes;
    for_each_lane(warp.active, [&](unsigned lane) {
      warp.lanes<std::uint64_t>(step.operands[0])[lane] = now;
      warp.shadow_lanes<std::uint64_t>(step.operands[0])[lane] = now;
    });
  };
  const Register time = temporary(true);
  emit(read, {time}, {}).is_once = true;
  return resized(time, wide);
}

Register Lowering::value_of(const Operand& operand, const Type& type) {
  require(operand.kind != Operand::Kind::address);
  if (operand.kind == Operand::Kind::list) {
    require(operand.items.size() == 1);
    return value_of(operand.items.front(), type);
  }
  if (operand.kind != Operand::Kind::name) {
    return constant(literal_bits(operand, type), type.is_wide());
  }
  if (operand.name == "_") {
    return constant(0, type.is_wide());
  }
  if (operand.name == "%clock" || operand.name == "%clock64" || operand.name == "%globaltimer") {
    return read_clock(type.is_wide());
  }
  const Symbol symbol = scopes_.find(operand.name);
  require(symbol.kind != Symbol::Kind::label);
  if (symbol.kind == Symbol::Kind::variable) {
    return constant(symbol.offset + operand.bits, type.is_wide());
  }
  const Register value = symbol.kind == Symbol::Kind::dynamic_shared
                             ? scopes_.dynamic_shared(type.is_wide())
                             : symbol.value;
  if (operand.bits + symbol.offset != 0) {
    return apply([](std::uint64_t a, std::uint64_t b) { return a + b; }, value,
                 constant(operand.bits + symbol.offset, true));
  }
  return operand.negated ? apply([](std::uint32_t p) { return ~p; }, value) : value;
}

Register Lowering::source(std::size_t index, std::string_view type) {
  return source(index, type_named(type));
}

Registers Lowering::sources(std::size_t index, const Type& type) {
  if (operand(index).kind != Operand::Kind::list) {
    return {source(index, type)};
  }
  Registers result;
  for (const Operand& item : operand(index).items) {
    result.push_back(value_of(item, type));
  }
  return result;
}

Register Lowering::target_of(const Operand& operand) {
  require(operand.kind == Operand::Kind::name);
  if (operand.name == "_") {
    return temporary();
  }
  const Symbol symbol = scopes_.find(operand.name);
  require(symbol.kind == Symbol::Kind::value &&
          draft_.slots[symbol.value.number].life != Draft::Life::fixed);
  return symbol.value;
}

Register Lowering::target(std::size_t index) {
  const Registers all = targets(index);
  require(all.size() == 1);
  return all.front();
}

Registers Lowering::targets(std::size_t index) {
  if (operand(index).kind != Operand::Kind::list) {
    return {target_of(operand(index))};
  }
  Registers result;
  for (const Operand& item : operand(index).items) {
    result.push_back(target_of(item));
  }
  require(!result.empty());
  return result;
}

Location Lowering::location(std::size_t index, Space space) {
  require(operand(index).kind == Operand::Kind::address);
  return location_at(operand(index), space);
}

Location Lowering::location_at(const Operand& address, Space space) {
  Location where = address.name.empty() ? Location{constant(0, true), 0, space}
                                        : location_of(address.name, space);
  where.offset += static_cast<std::int64_t>(address.bits);
  return where;
}

Location Lowering::location_of(const std::string& name, Space space) {
  const Symbol symbol = scopes_.find(name);
  switch (symbol.kind) {
    case Symbol::Kind::value:
      return {symbol.value, 0, space};
    case Symbol::Kind::variable:
      return {constant(symbol.offset, true), 0, symbol.space};
    case Symbol::Kind::in_frame:
      return {symbol.value, static_cast<std::int64_t>(symbol.offset), Space::local};
    case Symbol::Kind::dynamic_shared:
      return {scopes_.dynamic_shared(true), 0, Space::shared};
    default:
      refuse();
  }
}

bool Lowering::is_predicate(std::size_t index) {
  return operand(index).kind == Operand::Kind::name &&
         scopes_.find(operand(index).name).is_predicate;
}

Register Lowering::resized(Register value, bool wide) {
  if (value.wide == wide) {
    return value;
  }
  const Register result = temporary(wide);
  copy(result, value);
  return result;
}

void Lowering::copy(Register target, Register value, bool is_signed) {
  if (value.wide && target.wide) {
    assign(target, [](std::uint64_t x) { return x; }, value);
  } else if (value.wide) {
    assign(target, [](std::uint64_t x) { return static_cast<std::uint32_t>(x); }, value);
  } else if (!target.wide) {
    assign(target, [](std::uint32_t x) { return x; }, value);
  } else if (is_signed) {
    assign(target, [](std::int32_t x) { return std::int64_t{x}; }, value);
  } else {
    assign(target, [](std::uint32_t x) { return std::uint64_t{x}; }, value);
  }
  last_step().fusion = value.wide == target.wide ? Fusion::copy : Fusion::none;
}

Step& Lowering::emit(Handler handler, const Registers& outputs, const Registers& inputs) {
  Step step = blank_;
  require(outputs.size() + inputs.size() <= step.operands.size());
  step.handler = handler;
  step.outputs = static_cast<std::uint8_t>(outputs.size());
  step.writes_wide = !outputs.empty() && outputs.front().wide;
  for (const Registers* group : {&outputs, &inputs}) {
    for (const Register operand : *group) {
      step.operands.at(step.count++) = operand.number;
    }
  }
  return draft_.program.steps.emplace_back(step);
}

void Lowering::emit_lanewise(Handler handler, Register target, bool wide, bool is_signed,
                             Registers inputs, std::span<const bool> wide_inputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    inputs[i] = resized(inputs[i], wide_inputs[i]);
  }
  const Register result = target.wide == wide ? target : temporary(wide);
  emit(handler, {result}, inputs);
  if (target.wide != wide) {
    copy(target, result, is_signed);
  }
}

}  // namespace ulpgate::ptx
