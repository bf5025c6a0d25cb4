// What names mean at one place in a function.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/ptx/lower/draft.h"
#include "harness/ptx/parse/syntax.h"

namespace ulpgate::ptx {

/// The addresses of a module's .global and .const variables.
using Globals = std::map<std::string, Region, std::less<>>;

struct Symbol {
  enum class Kind : std::uint8_t {
    value,
    variable,
    in_frame,  ///< a variable of a routine, at `offset` from the address that `value` holds
    dynamic_shared,
    label
  };
  Kind kind = Kind::value;
  Register value{};
  bool is_predicate = false;
  Space space = Space::generic;
  std::uint64_t offset = 0;  ///< a variable's address within its space, or a label's number
  std::uint64_t bytes = 0;
};

/// Functions have addresses only to be told apart by.
Address function_address(const Source& source, const std::string& name);

/// Puts a variable at the end of a space of `used` bytes, and returns its offset.
std::uint64_t append(const Declaration& variable, std::uint64_t& used);

constexpr std::uint64_t rounded_up(std::uint64_t size, std::uint64_t alignment) {
  return (size + alignment - 1) / alignment * alignment;
}

class Scopes {
 public:
  Scopes(Draft& draft, const Source& source, const Globals& globals);

  void open() { scopes_.emplace_back(); }
  void close() { scopes_.pop_back(); }
  void bind(const std::string& name, const Symbol& symbol) { scopes_.back().names[name] = symbol; }
  void declare(const Declaration& declaration);
  /// Lays out one parameter of the kernel.
  void declare_parameter(const Declaration& declaration);
  /// From now on local variables lie in a frame, whose start `pointer` holds.
  void start_frame(Register pointer) {
    frame_pointer_ = pointer;
    frame_bytes_ = 0;
  }
  [[nodiscard]] std::uint64_t frame_bytes() const { return frame_bytes_; }
  /// Throws an unsupported Fault for a name that means nothing here.
  Symbol find(const std::string& name);

  /// The start of dynamic shared memory, which is known only when the last name has been used.
  Register dynamic_shared(bool wide);
  void finish();

 private:
  struct Scope {
    std::map<std::string, Symbol, std::less<>> names;
    std::map<std::string, Declaration, std::less<>> families;
  };

  Symbol symbol_for(const Declaration& declaration);
  std::optional<Symbol> find_special(const std::string& name);
  Symbol find_outside(const std::string& name);

  Draft& draft_;
  const Source& source_;
  const Globals& globals_;
  std::vector<Scope> scopes_;
  std::array<Register, 2> dynamic_shared_;
  std::uint64_t dynamic_alignment_ = 1;
  std::optional<Register> frame_pointer_;
  std::uint64_t frame_bytes_ = 0;
};

}  // namespace ulpgate::ptx
