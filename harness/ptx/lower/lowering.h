// The means by which one PTX instruction is turned into steps.
#pragma once

#include <initializer_list>
#include <map>
#include <string>
#include <vector>

#include "harness/ptx/lower/lanewise.h"
#include "harness/ptx/lower/scopes.h"
#include "harness/ptx/options.h"
#include "harness/ptx/parse/type.h"

namespace ulpgate::ptx {

using Registers = std::vector<Register>;

/// An address operand: `base`, which may be narrow, plus `offset`, in `space`.
struct Location {
  Register base;
  std::int64_t offset = 0;
  Space space = Space::generic;
};

/// Whatever cannot be lowered throws an unsupported Fault. So does a modifier that nothing has
/// taken, so that no instruction ever runs with a part of its meaning ignored.
class Lowering {
 public:
  Lowering(Draft& draft, Scopes& scopes, const Options& options, const Statement& statement,
           const std::string& source_line);

  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] const std::string& opcode() const { return opcode_; }

  /// Takes the modifier if it is there.
  bool take(std::string_view modifier);
  /// Takes the first modifier that is among `choices`. Empty if there is none.
  std::string_view take_any(std::initializer_list<std::string_view> choices);
  /// Takes every modifier that starts with one of `prefixes`.
  void ignore(std::initializer_list<std::string_view> prefixes);
  Type take_type();
  Space take_space();
  void require_all_taken() const;
  [[noreturn]] static void refuse();
  static void require(bool condition);

  [[nodiscard]] std::size_t operand_count() const { return statement_.operands.size(); }
  [[nodiscard]] const Operand& operand(std::size_t index) const;
  Register source(std::size_t index, const Type& type) { return value_of(operand(index), type); }
  Register source(std::size_t index, std::string_view type = "b32");
  Register value_of(const Operand& operand, const Type& type);
  /// The items of a list, or the one operand.
  Registers sources(std::size_t index, const Type& type);
  Register target(std::size_t index = 0);
  Registers targets(std::size_t index = 0);
  Location location(std::size_t index, Space space);
  /// For a name and an offset that are one item of a list.
  Location location_at(const Operand& address, Space space);
  Location location_of(const std::string& name, Space space);
  /// A special register, or "%carry": the thread's carry flag.
  Register special(const std::string& name) { return scopes_.find(name).value; }
  bool is_predicate(std::size_t index);

  Register constant(std::uint64_t bits, bool wide = false) { return draft_.constant(bits, wide); }
  Register temporary(bool wide = false) { return draft_.add(wide, Draft::Life::temporary); }
  /// `value`, cut or zero-extended to that width.
  Register resized(Register value, bool wide);
  /// target = value, extended if the target is wider.
  void copy(Register target, Register value, bool is_signed = false);

  /// The reference holds until the next step is added.
  Step& emit(Handler handler, const Registers& outputs, const Registers& inputs);

  /// target = function(inputs...), in every lane.
  template <class Function, class... Inputs>
  void assign(Register target, Function /*function*/, Inputs... inputs) {
    using Form = LanewiseOf<Function>;
    static_assert(sizeof...(Inputs) == Form::wide_arguments.size());
    emit_lanewise(Form::run, target, Form::wide_result, Form::signed_result, {inputs...},
                  Form::wide_arguments);
  }

  /// The same, into a new register.
  template <class Function, class... Inputs>
  Register apply(Function function, Inputs... inputs) {
    const Register result = temporary(LanewiseOf<Function>::wide_result);
    assign(result, function, inputs...);
    return result;
  }

  [[nodiscard]] Draft& draft() { return draft_; }
  [[nodiscard]] Program& program() { return draft_.program; }
  [[nodiscard]] Step& last_step() { return draft_.program.steps.back(); }
  /// Takes ".ftz", and has the steps that follow flush fp32 subnormals if it was there.
  bool take_flush();
  /// Has the accesses that follow count as atomic or volatile.
  void make_strong() { blank_.is_strong = true; }

 private:
  Register read_clock(bool wide);
  Register target_of(const Operand& operand);
  void emit_lanewise(Handler handler, Register target, bool wide, bool is_signed, Registers inputs,
                     std::span<const bool> wide_inputs);

  Draft& draft_;
  Scopes& scopes_;
  const Options& options_;
  const Statement& statement_;
  std::string opcode_;
  std::vector<std::string> modifiers_;
  Step blank_;
};

/// Calls `body` with a value of the C++ type for a 16, 32 or 64-bit integer type.
template <class Body>
void with_integer(const Type& type, Body body) {
  Lowering::require(!type.is_floating() && type.bits >= 16);
  if (type.bits == 16) {
    type.is_signed() ? body(std::int16_t{}) : body(std::uint16_t{});
  } else if (type.bits == 32) {
    type.is_signed() ? body(std::int32_t{}) : body(std::uint32_t{});
  } else {
    type.is_signed() ? body(std::int64_t{}) : body(std::uint64_t{});
  }
}

/// Calls `body` with a uint32_t or a uint64_t, for operations whose low bits depend on no others.
template <class Body>
void with_word(const Type& type, Body body) {
  type.is_wide() ? body(std::uint64_t{}) : body(std::uint32_t{});
}

/// Lowerings by opcode. Each file in instructions/ adds its own.
using Lower = void (*)(Lowering&);
using Opcodes = std::map<std::string_view, Lower>;

}  // namespace ulpgate::ptx
