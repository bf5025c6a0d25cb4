#pragma once

#include <deque>
#include <optional>
#include <set>

#include "harness/ptx/lower/lowering.h"

namespace ulpgate::ptx {

/// Decodes a kernel, and the functions that it calls. An instruction that the simulator lacks
/// becomes a step that names it, so it does no harm on a path that never runs.
class Decoder {
 public:
  Decoder(const Source& source, const Globals& globals, const Options& options)
      : source_(source), options_(options), scopes_(draft_, source, globals) {}

  Program decode(const Function& kernel) &&;

 private:
  struct CallSite;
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

  Label new_label();
  void place_label(Label label) { labels_[label] = std::ssize(draft_.program.steps); }

  std::string line_of(const Statement& statement);
  Lowering lowering_of(const Statement& statement);
  static Step& branch(Lowering& lowering, Label label);
  /// Branches to the label that goes with `value`, in a step that has no guard of its own.
  static void switch_on(Lowering& lowering, Register value,
                        const std::map<std::uint64_t, Label>& cases);
  Label label_named(const std::string& name);
  /// A branch may come before its label, so a scope learns its labels as it opens.
  void open_scope(std::span<const Statement> rest);
  void decode_body(const Function& function, Label end, const std::string& called_at);
  void decode_instruction(const Statement& statement);
  void lower(Lowering& lowering, const Statement& statement);
  /// A call or brx becomes many steps, which the lanes that its guard leaves out go round.
  void lower_jump(Lowering& guarded, Statement statement);

  // In calls.cpp.
  void lower_call(Lowering& lowering, const std::string& line, Label after);
  void call_through_pointer(Lowering& lowering, const CallSite& site, Label after);
  void call_routine(Lowering& lowering, const CallSite& site, const Function& callee, Label after);
  void decode_routine(std::size_t number);
  /// Only when all routines are decoded are all the places known that one returns to.
  void emit_return(const Outlined& routine, const Statement& end);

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

}  // namespace ulpgate::ptx
