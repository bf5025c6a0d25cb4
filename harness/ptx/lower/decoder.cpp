#include "harness/ptx/lower/decoder.h"

#include <algorithm>
#include <numeric>

#include "harness/ptx/exec/block.h"
#include "harness/ptx/hopper/accumulators.h"
#include "harness/ptx/hopper/opcodes.h"
#include "harness/ptx/instructions/all.h"
#include "harness/ptx/parse/line_table.h"

namespace ulpgate::ptx {
namespace {

const Opcodes& all_opcodes() {
  static const Opcodes opcodes = [] {
    Opcodes all;
    for (const auto family :
         {arithmetic_opcodes, bit_opcodes, comparison_opcodes, conversion_opcodes, transfer_opcodes,
          atomic_opcodes, async_copy_opcodes, collective_opcodes, matrix_opcodes, carry_opcodes,
          video_opcodes, wmma_opcodes, mbarrier_opcodes, cluster_opcodes, fence_opcodes,
          tensor_map_opcodes, warpgroup_opcodes}) {
      all.merge(family());
    }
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
             "an indirect jump or call to an invalid target");
}

}  // namespace

Program Decoder::decode(const Function& kernel) && {
  Program& program = draft_.program;
  program.name = kernel.name;
  if (const auto most = kernel.directives.find("maxntid"); most != kernel.directives.end()) {
    program.max_threads =
        std::reduce(most->second.begin(), most->second.end(), 1UL, std::multiplies());
  }
  if (const auto block = kernel.directives.find("reqntid"); block != kernel.directives.end()) {
    program.required_block = block->second;
    program.required_block.resize(3, 1);
  }
  if (const auto size = kernel.directives.find("reqnctapercluster");
      size != kernel.directives.end()) {
    program.required_cluster = size->second;
    program.required_cluster.resize(3, 1);
  }
  if (const auto most = kernel.directives.find("maxclusterrank"); most != kernel.directives.end()) {
    program.max_cluster_blocks = most->second.empty() ? 0 : most->second.front();
  }
  program.needs_cluster = kernel.directives.contains("explicitcluster");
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
  rewrite_as_ptxas(draft_, options_.contracts);
  mark_blind_atomics(draft_);
  watch_accumulators(draft_);
  return assign_places(std::move(draft_));
}

Decoder::Label Decoder::new_label() {
  labels_.push_back(0);
  return labels_.size() - 1;
}

std::string Decoder::line_of(const Statement& statement) {
  const std::string line = users_line(source_, statement.source_line);
  return line.empty() && !bodies_.empty() ? bodies_.back().called_at : line;
}

Lowering Decoder::lowering_of(const Statement& statement) {
  return {draft_, scopes_, options_, statement, line_of(statement)};
}

Step& Decoder::branch(Lowering& lowering, Label label) {
  Step& step = lowering.emit(nullptr, {}, {});
  step.flow = Flow::branch;
  step.immediate = static_cast<std::int64_t>(label);
  return step;
}

void Decoder::switch_on(Lowering& lowering, Register value,
                        const std::map<std::uint64_t, Label>& cases) {
  for (const auto& [key, label] : cases) {
    const Register is_it =
        lowering.apply([](std::uint64_t a, std::uint64_t b) { return a == b ? 1U : 0U; }, value,
                       lowering.constant(key, true));
    branch(lowering, label).guard = is_it.number;
  }
  lowering.emit(report_bad_target, {}, {});
}

Decoder::Label Decoder::label_named(const std::string& name) {
  const Symbol label = scopes_.find(name);
  Lowering::require(label.kind == Symbol::Kind::label);
  return label.offset;
}

void Decoder::open_scope(std::span<const Statement> rest) {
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

void Decoder::decode_body(const Function& function, Label end, const std::string& called_at) {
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

void Decoder::decode_instruction(const Statement& statement) {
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

void Decoder::lower(Lowering& lowering, const Statement& statement) {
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

void Decoder::lower_jump(Lowering& guarded, Statement statement) {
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

}  // namespace ulpgate::ptx
