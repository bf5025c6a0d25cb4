// Decodes calls: inlined where they can be, and otherwise as routines.
#include <algorithm>

#include "harness/ptx/exec/routines.h"
#include "harness/ptx/instructions/all.h"
#include "harness/ptx/lower/decoder.h"

namespace ulpgate::ptx {
namespace {

/// Beyond this, calls are no longer inlined.
constexpr std::size_t max_inlined_steps = std::size_t{1} << 19U;

/// The functions whose address is taken anywhere in the module.
std::set<const Function*> pointed_to(const Source& source) {
  std::set<const Function*> found;
  const auto look_at = [&](const std::vector<Operand>& operands) {
    for (const Operand& operand : operands) {
      if (const auto function = source.functions.find(operand.name);
          function != source.functions.end() && !function->second.is_entry) {
        found.insert(&function->second);
      }
    }
  };
  for (const Declaration& variable : source.variables) {
    look_at(variable.initial);
  }
  for (const auto& [name, function] : source.functions) {
    for (const Statement& statement : function.body) {
      if (statement.name.starts_with("mov")) {
        look_at(statement.operands);
      }
    }
  }
  return found;
}

std::vector<Declaration> formals_of(const Function& function) {
  std::vector<Declaration> formals = function.results;
  formals.insert(formals.end(), function.parameters.begin(), function.parameters.end());
  return formals;
}

}  // namespace

/// The operands of "call (results), target, (arguments)", where either list may be absent.
struct Decoder::CallSite {
  explicit CallSite(const Lowering& lowering)
      : target(lowering.operand(0).kind == Operand::Kind::list ? 1 : 0),
        name(lowering.operand(target).name),
        results(target == 1 ? lowering.operand(0).items : std::vector<Operand>()),
        arguments(target + 1 < lowering.operand_count() ? lowering.operand(target + 1).items
                                                        : std::vector<Operand>()) {}

  [[nodiscard]] bool fits(const Function& function) const {
    return results.size() == function.results.size() &&
           arguments.size() == function.parameters.size();
  }
  [[nodiscard]] const std::string& actual(std::size_t number) const {
    return (number < results.size() ? results[number] : arguments[number - results.size()]).name;
  }

  std::size_t target;
  std::string name;
  std::vector<Operand> results;
  std::vector<Operand> arguments;
};

void Decoder::lower_call(Lowering& lowering, const std::string& line, Label after) {
  const CallSite site(lowering);
  // Only a call through a pointer ends with its prototype or its possible targets.
  if (lowering.operand_count() > site.target + 1 &&
      lowering.operand(lowering.operand_count() - 1).kind == Operand::Kind::name) {
    call_through_pointer(lowering, site, after);
    return;
  }
  const auto found = source_.functions.find(site.name);
  if (found == source_.functions.end()) {
    lower_library_call(lowering, site.name, site.results, site.arguments);
    return;
  }
  const Function& callee = found->second;
  Lowering::require(site.fits(callee) && !callee.is_entry);
  if (std::ranges::count(bodies_, &callee, &Body::function) > 0 ||
      draft_.program.steps.size() > max_inlined_steps) {
    call_routine(lowering, site, callee, after);
    return;
  }
  std::vector<std::pair<std::string, Symbol>> bindings;
  for (const Declaration& formal : formals_of(callee)) {
    bindings.emplace_back(formal.name, scopes_.find(site.actual(bindings.size())));
  }
  scopes_.open();
  for (const auto& [name, symbol] : bindings) {
    scopes_.bind(name, symbol);
  }
  decode_body(callee, new_label(), line);
  scopes_.close();
}

void Decoder::call_through_pointer(Lowering& lowering, const CallSite& site, Label after) {
  if (!pointed_to_) {
    pointed_to_ = pointed_to(source_);
  }
  const auto& candidates = *pointed_to_;
  std::map<std::uint64_t, Label> cases;
  std::map<Label, const Function*> callees;
  for (const auto& [name, function] : source_.functions) {
    if (candidates.contains(&function) && site.fits(function)) {
      callees[cases[function_address(source_, name)] = new_label()] = &function;
    }
  }
  switch_on(lowering, lowering.source(site.target, "b64"), cases);
  for (const auto& [label, callee] : callees) {
    place_label(label);
    call_routine(lowering, site, *callee, after);
  }
}

void Decoder::call_routine(Lowering& lowering, const CallSite& site, const Function& callee,
                           Label after) {
  Call call;
  std::uint64_t frame_bytes = 0;
  for (const Declaration& formal : formals_of(callee)) {
    const std::size_t number = call.arguments.size();
    const Symbol actual = scopes_.find(site.actual(number));
    Lowering::require(formal.space == "param" && actual.space == Space::local);
    call.arguments.push_back({actual.offset, actual.kind == Symbol::Kind::in_frame,
                              append(formal, frame_bytes), std::min(bytes_of(formal), actual.bytes),
                              number < site.results.size()});
  }
  call.routine = static_cast<std::size_t>(
      std::ranges::find(routines_, &callee, &Outlined::function) - routines_.begin());
  if (call.routine == routines_.size()) {
    routines_.push_back(
        {&callee, new_label(), new_label(), draft_.add(true, Draft::Life::declared)});
  }
  Outlined& routine = routines_[call.routine];
  std::vector<Call>& calls = draft_.program.calls;
  routine.returns[calls.size()] = after;
  Step& enter = lowering.emit(enter_routine, {routine.frame_pointer}, {});
  enter.immediate = std::ssize(calls);
  enter.is_once = true;
  calls.push_back(std::move(call));
  branch(lowering, routine.start);
}

void Decoder::decode_routine(std::size_t number) {
  const Outlined& outlined = routines_[number];
  const auto first_register = static_cast<std::uint32_t>(draft_.slots.size());
  scopes_.start_frame(outlined.frame_pointer);
  scopes_.open();
  for (const Declaration& formal : formals_of(*outlined.function)) {
    scopes_.declare(formal);
  }
  place_label(outlined.start);
  decode_body(*outlined.function, new_label(), "");
  scopes_.close();
  const Statement end{.line = outlined.function->body.back().line, .name = "ret"};
  Lowering lowering = lowering_of(end);
  branch(lowering, outlined.leave);

  Routine routine{scopes_.frame_bytes(), {{outlined.frame_pointer.number, true}}};
  for (std::uint32_t each = first_register; each < draft_.slots.size(); ++each) {
    const auto is_frame_pointer = [&](const Outlined& other) {
      return other.frame_pointer.number == each;
    };
    if (draft_.slots[each].life == Draft::Life::declared &&
        std::ranges::none_of(routines_, is_frame_pointer)) {
      routine.saved.push_back({each, draft_.slots[each].wide});
    }
  }
  draft_.program.routines.push_back(std::move(routine));
}

void Decoder::emit_return(const Outlined& routine, const Statement& end) {
  Lowering lowering = lowering_of(end);
  const Register call = draft_.add(true, Draft::Life::declared);
  place_label(routine.leave);
  lowering.emit(leave_routine, {call}, {}).is_once = true;
  switch_on(lowering, call, routine.returns);
  lowering.emit(nullptr, {}, {}).flow = Flow::exit;
}

}  // namespace ulpgate::ptx
