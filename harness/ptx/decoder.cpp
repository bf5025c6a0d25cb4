#include "harness/ptx/decoder.h"

#include <algorithm>
#include <deque>
#include <numeric>
#include <set>

#include "harness/ptx/block.h"
#include "harness/ptx/instructions/all.h"
#include "harness/ptx/lowering.h"
#include "harness/ptx/routines.h"

namespace ulpgate::ptx {
namespace {

/// Beyond this, calls are no longer inlined.
constexpr std::size_t most_inlined_steps = std::size_t{1} << 19U;

const Opcodes& all_opcodes() {
  static const Opcodes opcodes = [] {
    Opcodes all;
    for (const auto family :
         {arithmetic_opcodes, bit_opcodes, comparison_opcodes, conversion_opcodes, transfer_opcodes,
          atomic_opcodes, async_copy_opcodes, collective_opcodes, matrix_opcodes, carry_opcodes,
          video_opcodes, wmma_opcodes}) {
      all.merge(family());
    }
    all.merge(mbarrier_opcodes());
    return all;
  }();
  return opcodes;
}

void report_unsupported(Warp& warp, const Step& step) {
  warp.fault(warp.first_lane(), Fault::Kind::unsupported,
             warp.block->program->origins[static_cast<std::size_t>(step.immediate)].text);
}

void report_bad_target(Warp& warp, const Step& /*step*/) {
  warp.fault(warp.first_lane(), Fault::Kind::illegal_address,
             "a jump or call through a value that names no target of its kind");
}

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

/// The operands of "call (results), target, (arguments)", where either list may be absent.
struct CallSite {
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

std::vector<Declaration> formals_of(const Function& function) {
  std::vector<Declaration> formals = function.results;
  formals.insert(formals.end(), function.parameters.begin(), function.parameters.end());
  return formals;
}

class Decoder {
 public:
  Decoder(const Source& source, const Globals& globals, const Options& options)
      : source_(source), options_(options), scopes_(draft_, source, globals) {}

  Program decode(const Function& kernel) && {
    Program& program = draft_.program;
    program.name = kernel.name;
    if (const auto most = kernel.directives.find("maxntid"); most != kernel.directives.end()) {
      program.most_threads =
          std::reduce(most->second.begin(), most->second.end(), 1UL, std::multiplies());
    }
    if (const auto block = kernel.directives.find("reqntid"); block != kernel.directives.end()) {
      program.required_block = block->second;
      program.required_block.resize(3, 1);
    }
    for (const Declaration& parameter : kernel.parameters) {
      scopes_.declare_parameter(parameter);
    }
    const Statement end{.line = kernel.body.back().line, .name = "ret"};
    decode_body(kernel, new_label(), "");
    lowering_of(end).emit(nullptr, {}, {}).flow = Flow::exit;
    // Decoding one may call for another.
    for (std::size_t number = 0; number < routines_.size(); ++number) {
      decode_routine(number);
    }
    for (const Outlined& routine : routines_) {
      emit_return(routine, end);
    }

    for (Step& step : program.steps) {
      if (step.flow == Flow::branch) {
        step.immediate = labels_[static_cast<std::size_t>(step.immediate)];
      }
    }
    scopes_.finish();
    if (options_.contracts) {
      contract(draft_);
    }
    return assign_places(std::move(draft_));
  }

 private:
  using Label = std::uint64_t;

  struct Body {
    const Function* function;
    Label end;
    std::string called_at;  ///< stands in for lines that are not the user's
  };

  struct Outlined {
    const Function* function;
    Label start;
    Label leave;
    Register frame_pointer;
    std::map<std::size_t, Label> returns{};  ///< by the number of the call
  };

  Label new_label() {
    labels_.push_back(0);
    return labels_.size() - 1;
  }

  void place_label(Label label) { labels_[label] = std::ssize(draft_.program.steps); }

  std::string line_of(const Statement& statement) {
    std::string line = users_line(source_, statement.source_line);
    return line.empty() && !bodies_.empty() ? bodies_.back().called_at : line;
  }

  Lowering lowering_of(const Statement& statement) {
    return {draft_, scopes_, options_, statement, line_of(statement)};
  }

  static Step& branch(Lowering& lowering, Label label) {
    Step& step = lowering.emit(nullptr, {}, {});
    step.flow = Flow::branch;
    step.immediate = static_cast<std::int64_t>(label);
    return step;
  }

  /// Branches to the label that goes with `value`, in a step that has no guard of its own.
  static void switch_on(Lowering& lowering, Register value,
                        const std::map<std::uint64_t, Label>& cases) {
    for (const auto& [key, label] : cases) {
      const Register is_it =
          lowering.apply([](std::uint64_t a, std::uint64_t b) { return a == b ? 1U : 0U; }, value,
                         lowering.constant(key, true));
      branch(lowering, label).guard = is_it.number;
    }
    lowering.emit(report_bad_target, {}, {});
  }

  Label label_named(const std::string& name) {
    const Symbol label = scopes_.find(name);
    Lowering::require(label.kind == Symbol::Kind::label);
    return label.offset;
  }

  /// A branch may come before its label, so a scope learns its labels as it opens.
  void open_scope(std::span<const Statement> rest) {
    scopes_.open();
    int depth = 0;
    for (const Statement& statement : rest) {
      depth += statement.kind == Statement::Kind::open ? 1 : 0;
      depth -= statement.kind == Statement::Kind::close ? 1 : 0;
      if (depth == 0) {
        return;
      }
      if (depth == 1 && statement.kind == Statement::Kind::label) {
        scopes_.bind(statement.name, {.kind = Symbol::Kind::label, .offset = new_label()});
      }
    }
  }

  void decode_body(const Function& function, Label end, const std::string& called_at) {
    bodies_.push_back({&function, end, called_at});
    for (std::size_t at = 0; at < function.body.size(); ++at) {
      const Statement& statement = function.body[at];
      switch (statement.kind) {
        case Statement::Kind::open:
          open_scope(std::span(function.body).subspan(at));
          break;
        case Statement::Kind::close:
          scopes_.close();
          break;
        case Statement::Kind::label:
          place_label(scopes_.find(statement.name).offset);
          break;
        case Statement::Kind::declaration:
          std::ranges::for_each(statement.declarations,
                                [this](const Declaration& each) { scopes_.declare(each); });
          break;
        case Statement::Kind::instruction:
          if (statement.name == ".branchtargets") {
            branch_targets_[label_named(function.body[at - 1].name)] = &statement.operands;
          } else {
            decode_instruction(statement);
          }
      }
    }
    place_label(end);
    bodies_.pop_back();
  }

  void decode_instruction(const Statement& statement) {
    Program& program = draft_.program;
    Lowering lowering = lowering_of(statement);
    const std::size_t first_step = program.steps.size();
    try {
      lower(lowering, statement);
      lowering.require_all_taken();
    } catch (const Fault& fault) {
      const std::string why = fault.what();
      program.steps.resize(first_step);
      lowering.emit(report_unsupported, {}, {}).immediate = std::ssize(program.origins);
      program.origins.push_back({statement.line, "the simulator lacks the instruction '" +
                                                     statement.name + "'" +
                                                     (why.empty() ? "" : ": " + why)});
    }
  }

  void lower(Lowering& lowering, const Statement& statement) {
    const std::string& opcode = lowering.opcode();
    if (const auto found = all_opcodes().find(opcode); found != all_opcodes().end()) {
      found->second(lowering);
      return;
    }
    lowering.take("uni");
    if (opcode == "call" || (opcode == "brx" && lowering.take("idx"))) {
      lowering.require_all_taken();
      lower_jump(lowering, statement);
    } else if (opcode == "bra") {
      branch(lowering, label_named(lowering.operand(0).name));
    } else if (opcode == "ret" && !bodies_.back().function->is_entry) {
      branch(lowering, bodies_.back().end);
    } else {
      Lowering::require(opcode == "ret" || opcode == "exit");
      lowering.emit(nullptr, {}, {}).flow = Flow::exit;
    }
  }

  /// A call or brx becomes many steps, which the lanes that its guard leaves out go round.
  void lower_jump(Lowering& guarded, Statement statement) {
    const Label after = new_label();
    if (!statement.guard.name.empty()) {
      branch(guarded, after).guard_negated = !statement.guard.negated;
      statement.guard = {};
    }
    Lowering lowering = lowering_of(statement);
    if (lowering.opcode() == "call") {
      lower_call(lowering, line_of(statement), after);
    } else {
      const auto targets = branch_targets_.find(label_named(lowering.operand(1).name));
      Lowering::require(targets != branch_targets_.end());
      std::map<std::uint64_t, Label> cases;
      for (const Operand& target : *targets->second) {
        cases.emplace(cases.size(), label_named(target.name));
      }
      switch_on(lowering, lowering.source(0), cases);
    }
    place_label(after);
  }

  void lower_call(Lowering& lowering, const std::string& line, Label after) {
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
        draft_.program.steps.size() > most_inlined_steps) {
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

  void call_through_pointer(Lowering& lowering, const CallSite& site, Label after) {
    if (!pointed_to_) {
      pointed_to_ = pointed_to(source_);
    }
    std::map<std::uint64_t, Label> cases;
    std::map<Label, const Function*> callees;
    for (const auto& [name, function] : source_.functions) {
      if (pointed_to_->contains(&function) && site.fits(function)) {
        callees[cases[function_address(source_, name)] = new_label()] = &function;
      }
    }
    switch_on(lowering, lowering.source(site.target, "b64"), cases);
    for (const auto& [label, callee] : callees) {
      place_label(label);
      call_routine(lowering, site, *callee, after);
    }
  }

  void call_routine(Lowering& lowering, const CallSite& site, const Function& callee, Label after) {
    Call call;
    std::uint64_t frame_bytes = 0;
    for (const Declaration& formal : formals_of(callee)) {
      const std::size_t number = call.arguments.size();
      const Symbol actual = scopes_.find(site.actual(number));
      Lowering::require(formal.space == "param" && actual.space == Space::local);
      call.arguments.push_back(
          {actual.offset, actual.kind == Symbol::Kind::in_frame, append(formal, frame_bytes),
           std::min(bytes_of(formal), actual.bytes), number < site.results.size()});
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

  void decode_routine(std::size_t number) {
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

  /// Only when all routines are decoded are all the places known that one returns to.
  void emit_return(const Outlined& routine, const Statement& end) {
    Lowering lowering = lowering_of(end);
    const Register call = draft_.add(true, Draft::Life::declared);
    place_label(routine.leave);
    lowering.emit(leave_routine, {call}, {}).is_once = true;
    switch_on(lowering, call, routine.returns);
    lowering.emit(nullptr, {}, {}).flow = Flow::exit;
  }

  const Source& source_;
  const Options& options_;
  Draft draft_;
  Scopes scopes_;
  std::vector<std::int64_t> labels_;  ///< the step of each
  std::vector<Body> bodies_;          ///< the one being decoded, and those that it is inlined in
  std::deque<Outlined> routines_;
  std::map<Label, const std::vector<Operand>*> branch_targets_;
  std::optional<std::set<const Function*>> pointed_to_;
};

}  // namespace

Program decode_kernel(const Source& source, const Function& kernel, const Globals& globals,
                      const Options& options) {
  return Decoder(source, globals, options).decode(kernel);
}

}  // namespace ulpgate::ptx
