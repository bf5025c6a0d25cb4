#include "harness/ptx/decoder.h"

#include <algorithm>
#include <numeric>

#include "harness/ptx/instructions/all.h"
#include "harness/ptx/lowering.h"

namespace ulpgate::ptx {
namespace {

constexpr std::size_t most_steps = std::size_t{1} << 22U;

const Opcodes& all_opcodes() {
  static const Opcodes opcodes = [] {
    Opcodes all;
    for (const auto family :
         {arithmetic_opcodes, bit_opcodes, comparison_opcodes, conversion_opcodes, transfer_opcodes,
          atomic_opcodes, async_copy_opcodes, collective_opcodes, matrix_opcodes}) {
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

void fail_assertion(Warp& warp, const Step& /*step*/) {
  warp.fault(warp.first_lane(), Fault::Kind::assertion, "a device-side assert failed");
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
    decode_body(kernel, new_label());
    program.origins.push_back({kernel.body.back().line, "ret"});
    program.steps.push_back(
        {.origin = static_cast<std::uint32_t>(program.origins.size() - 1), .flow = Flow::exit});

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
  struct Frame {
    const Function* function;
    std::uint64_t end_label;
  };

  std::uint64_t new_label() {
    labels_.push_back(0);
    return labels_.size() - 1;
  }

  void place_label(std::uint64_t label) { labels_[label] = std::ssize(draft_.program.steps); }

  static Step& branch(Lowering& lowering, std::uint64_t label) {
    Step& step = lowering.emit(nullptr, {}, {});
    step.flow = Flow::branch;
    step.immediate = static_cast<std::int64_t>(label);
    return step;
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

  void decode_body(const Function& function, std::uint64_t end_label) {
    frames_.push_back({&function, end_label});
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
          decode_instruction(statement);
      }
    }
    place_label(end_label);
    frames_.pop_back();
  }

  void decode_instruction(const Statement& statement) {
    Program& program = draft_.program;
    Lowering lowering(draft_, scopes_, options_, statement);
    const std::size_t first_step = program.steps.size();
    const Function* callee = nullptr;
    try {
      callee = lower(lowering);
      lowering.require_all_taken();
    } catch (const Fault& fault) {
      const std::string why = fault.what();
      program.steps.resize(first_step);
      lowering.emit(report_unsupported, {}, {}).immediate = std::ssize(program.origins);
      program.origins.push_back({statement.line, "the simulator lacks the instruction '" +
                                                     statement.name + "'" +
                                                     (why.empty() ? "" : ": " + why)});
      return;
    }
    if (callee != nullptr) {
      inline_call(lowering, statement, *callee);
    }
  }

  /// Returns the function to inline, for a call.
  const Function* lower(Lowering& lowering) {
    const std::string& opcode = lowering.opcode();
    if (const auto found = all_opcodes().find(opcode); found != all_opcodes().end()) {
      found->second(lowering);
      return nullptr;
    }
    lowering.take("uni");
    if (opcode == "call") {
      return lower_call(lowering);
    }
    if (opcode == "bra") {
      const Symbol label = scopes_.find(lowering.operand(0).name);
      Lowering::require(label.kind == Symbol::Kind::label);
      branch(lowering, label.offset);
    } else if (opcode == "ret" && frames_.size() > 1) {
      branch(lowering, frames_.back().end_label);
    } else {
      Lowering::require(opcode == "ret" || opcode == "exit");
      lowering.emit(nullptr, {}, {}).flow = Flow::exit;
    }
    return nullptr;
  }

  const Function* lower_call(Lowering& lowering) {
    const bool has_results = lowering.operand(0).kind == Operand::Kind::list;
    const std::string& name = lowering.operand(has_results ? 1 : 0).name;
    if (name == "__assertfail") {
      lowering.emit(fail_assertion, {}, {});
      return nullptr;
    }
    const auto callee = source_.functions.find(name);
    if (callee == source_.functions.end()) {
      throw unsupported("it cannot call '" + name + "', which has no body in this PTX");
    }
    if (std::ranges::count(frames_, &callee->second, &Frame::function) > 0 ||
        draft_.program.steps.size() > most_steps) {
      throw unsupported("it inlines calls, and '" + name + "' is recursive or too large");
    }
    return &callee->second;
  }

  void inline_call(Lowering& lowering, const Statement& call, const Function& callee) {
    std::vector<Symbol> actuals;
    for (const Operand& list : call.operands) {
      for (const Operand& item : list.items) {
        actuals.push_back(scopes_.find(item.name));
      }
    }
    std::vector<Declaration> formals = callee.results;
    formals.insert(formals.end(), callee.parameters.begin(), callee.parameters.end());
    if (actuals.size() != formals.size()) {
      throw unsupported("a call does not match the parameters of '" + callee.name + "'");
    }
    const std::uint64_t end_label = new_label();
    if (!call.guard.name.empty()) {
      branch(lowering, end_label).guard_negated = !call.guard.negated;
    }
    scopes_.open();
    for (std::size_t i = 0; i < formals.size(); ++i) {
      scopes_.bind(formals[i].name, actuals[i]);
    }
    decode_body(callee, end_label);
    scopes_.close();
  }

  const Source& source_;
  const Options& options_;
  Draft draft_;
  Scopes scopes_;
  std::vector<std::int64_t> labels_;  ///< the step of each
  std::vector<Frame> frames_;
};

}  // namespace

Program decode_kernel(const Source& source, const Function& kernel, const Globals& globals,
                      const Options& options) {
  return Decoder(source, globals, options).decode(kernel);
}

}  // namespace ulpgate::ptx
