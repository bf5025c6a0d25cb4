#include "harness/ptx/lower/scopes.h"

#include <algorithm>
#include <ranges>

#include "harness/ptx/fault.h"
#include "harness/ptx/parse/type.h"

namespace ulpgate::ptx {
namespace {

Symbol append(const Declaration& variable, Space space, std::uint64_t& used) {
  return {.kind = Symbol::Kind::variable,
          .space = space,
          .offset = ptx::append(variable, used),
          .bytes = bytes_of(variable)};
}

/// The special registers that depend on the lane alone.
std::optional<std::uint64_t> lane_constant(std::string_view name, unsigned lane) {
  const std::uint64_t bit = std::uint64_t{1} << lane;
  const std::array<std::pair<std::string_view, std::uint64_t>, 8> values = {{
      {"%nwarpid", 64},
      {"%laneid", lane},
      {"%lanemask_eq", bit},
      {"%lanemask_lt", bit - 1},
      {"%lanemask_le", 2 * bit - 1},
      {"%lanemask_gt", ~(2 * bit - 1)},
      {"%lanemask_ge", ~(bit - 1)},
      {"WARP_SZ", warp_size},
  }};
  const auto* found = std::ranges::find(values, name, &decltype(values)::value_type::first);
  return found == values.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace

std::uint64_t append(const Declaration& variable, std::uint64_t& used) {
  const std::uint64_t offset = rounded_up(used, alignment_of(variable));
  used = offset + bytes_of(variable);
  return offset;
}

Address function_address(const Source& source, const std::string& name) {
  constexpr Address first = Address{6} << 48U;
  const auto function = source.functions.find(name);
  const auto number = static_cast<Address>(std::distance(source.functions.begin(), function));
  return function == source.functions.end() ? 0 : first + 16 * number;
}

Scopes::Scopes(Draft& draft, const Source& source, const Globals& globals)
    : draft_(draft),
      source_(source),
      globals_(globals),
      scopes_(1),
      dynamic_shared_{draft.add(false, Draft::Life::fixed), draft.add(true, Draft::Life::fixed)} {}

Symbol Scopes::symbol_for(const Declaration& declaration) {
  if (declaration.space == "reg" && (declaration.is_family || declaration.count == 1)) {
    return {.value = draft_.add(type_named(declaration.type).is_wide(), Draft::Life::declared),
            .is_predicate = declaration.type == "pred"};
  }
  if (declaration.space == "shared" && declaration.is_extern) {
    dynamic_alignment_ = std::max({dynamic_alignment_, alignment_of(declaration), 16UL});
    return {.kind = Symbol::Kind::dynamic_shared, .space = Space::shared};
  }
  if (declaration.space == "shared") {
    return append(declaration, Space::shared, draft_.program.static_shared_bytes);
  }
  // The arguments of calls pass through the thread's own memory.
  if (declaration.space == "local" || declaration.space == "param") {
    if (frame_pointer_) {
      return {.kind = Symbol::Kind::in_frame,
              .value = *frame_pointer_,
              .space = Space::local,
              .offset = append(declaration, frame_bytes_),
              .bytes = bytes_of(declaration)};
    }
    return append(declaration, Space::local, draft_.program.local_bytes);
  }
  throw unsupported("the simulator lacks variables such as ." + declaration.space + " ." +
                    declaration.type + " " + declaration.name);
}

void Scopes::declare(const Declaration& declaration) {
  if (!find_type(declaration.type)) {
    return;  // an instruction that names it is refused
  }
  if (declaration.is_family) {
    scopes_.back().families[declaration.name] = declaration;
  } else {
    bind(declaration.name, symbol_for(declaration));
  }
}

void Scopes::declare_parameter(const Declaration& declaration) {
  const Symbol symbol = append(declaration, Space::parameter, draft_.program.parameter_bytes);
  draft_.program.parameters.push_back({symbol.offset, bytes_of(declaration)});
  bind(declaration.name, symbol);
}

Symbol Scopes::find(const std::string& name) {
  const std::string family_name = name.substr(0, name.find_last_not_of("0123456789") + 1);
  for (Scope& scope : std::views::reverse(scopes_)) {
    if (const auto known = scope.names.find(name); known != scope.names.end()) {
      return known->second;
    }
    if (const auto family = scope.families.find(family_name);
        family != scope.families.end() && family_name != name) {
      return scope.names[name] = symbol_for(family->second);
    }
  }
  return scopes_.front().names[name] = find_outside(name);
}

std::optional<Symbol> Scopes::find_special(const std::string& name) {
  constexpr auto per_warp = std::to_array<std::string_view>({"%tid.x",
                                                             "%tid.y",
                                                             "%tid.z",
                                                             "%ntid.x",
                                                             "%ntid.y",
                                                             "%ntid.z",
                                                             "%ctaid.x",
                                                             "%ctaid.y",
                                                             "%ctaid.z",
                                                             "%nctaid.x",
                                                             "%nctaid.y",
                                                             "%nctaid.z",
                                                             "%warpid",
                                                             "%dynamic_smem_size",
                                                             "%total_smem_size",
                                                             "%reserved_smem_offset_1",
                                                             "%smid",
                                                             "%nsmid",
                                                             "%envreg1",
                                                             "%envreg2",
                                                             "%clusterid.x",
                                                             "%clusterid.y",
                                                             "%clusterid.z",
                                                             "%nclusterid.x",
                                                             "%nclusterid.y",
                                                             "%nclusterid.z",
                                                             "%cluster_ctaid.x",
                                                             "%cluster_ctaid.y",
                                                             "%cluster_ctaid.z",
                                                             "%cluster_nctaid.x",
                                                             "%cluster_nctaid.y",
                                                             "%cluster_nctaid.z",
                                                             "%cluster_ctarank",
                                                             "%cluster_nctarank",
                                                             "%is_explicit_cluster"});
  static_assert(per_warp.size() == static_cast<std::size_t>(Special::scratch));
  if (const auto* found = std::ranges::find(per_warp, name); found != per_warp.end()) {
    draft_.program.uses_reserved_shared |= name.starts_with("%reserved");
    draft_.program.reads_cluster |= name.find("cluster") != std::string::npos;
    return Symbol{.value = {static_cast<std::uint32_t>(found - per_warp.begin()), false}};
  }
  if (name == "%carry") {
    return Symbol{.value = draft_.add(false, Draft::Life::declared)};
  }
  if (!lane_constant(name, 0)) {
    return std::nullopt;
  }
  Lanes<std::uint64_t> values{};
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    values.at(lane) = lane_constant(name, lane).value_or(0);
  }
  return Symbol{.value = draft_.constant(values, false)};
}

Symbol Scopes::find_outside(const std::string& name) {
  if (const std::optional<Symbol> special = find_special(name)) {
    return *special;
  }
  if (const auto global = globals_.find(name); global != globals_.end()) {
    return {.kind = Symbol::Kind::variable, .space = Space::global, .offset = global->second.start};
  }
  if (const Address function = function_address(source_, name); function != 0) {
    return {.kind = Symbol::Kind::variable, .space = Space::global, .offset = function};
  }
  // Shared variables of the module take room only in the kernels that use them.
  const auto variable = std::ranges::find(source_.variables, name, &Declaration::name);
  if (variable == source_.variables.end()) {
    throw unsupported("it does not know '" + name + "'");
  }
  return symbol_for(*variable);
}

Register Scopes::dynamic_shared(bool wide) {
  return dynamic_shared_.at(wide ? 1 : 0);
}

void Scopes::finish() {
  Program& program = draft_.program;
  program.static_shared_bytes = rounded_up(program.static_shared_bytes, dynamic_alignment_);
  program.local_bytes = rounded_up(program.local_bytes, 16);
  for (const Register start : dynamic_shared_) {
    draft_.values[start.number].fill(program.static_shared_bytes);
  }
}

}  // namespace ulpgate::ptx
