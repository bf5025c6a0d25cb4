// The operations of atomics and of reducing copies.
#pragma once

#include <optional>

#include "harness/ptx/parse/type.h"

namespace ulpgate::ptx {

struct AtomicForm {
  /// The new value from the old one and the operands, which are zero-extended bits.
  using Update = std::uint64_t (*)(std::uint64_t old, std::uint64_t b, std::uint64_t c);

  std::string_view operation;
  std::string_view type;  ///< empty for any that is not floating-point
  Update update;
  Update in_global_memory = update;
};

/// The form's number, for an operation such as "add".
std::optional<unsigned> find_atomic_form(std::string_view operation, const Type& type);
const AtomicForm& atomic_form(unsigned number);

}  // namespace ulpgate::ptx
