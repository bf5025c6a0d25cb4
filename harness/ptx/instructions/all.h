// The families of instructions. To add an instruction, lower it in its family's file.
#pragma once

#include "harness/ptx/lowering.h"

namespace ulpgate::ptx {

Opcodes arithmetic_opcodes();
Opcodes bit_opcodes();
Opcodes comparison_opcodes();
Opcodes conversion_opcodes();
Opcodes transfer_opcodes();
Opcodes atomic_opcodes();
Opcodes async_copy_opcodes();
Opcodes mbarrier_opcodes();
Opcodes collective_opcodes();
Opcodes matrix_opcodes();

/// A call of a function that has no body in the PTX, such as vprintf.
void lower_library_call(Lowering& l, const std::string& name, const std::vector<Operand>& results,
                        const std::vector<Operand>& arguments);
/// The arrival of cp.async.mbarrier.arrive, once the thread's copies have landed.
void arrive_for_copies(Lowering& l);

// Arithmetic opcodes are shared, and go to one of these by their type.
void lower_integer(Lowering& l, const Type& type);
void lower_floating(Lowering& l, const Type& type);
void lower_half(Lowering& l, const Type& type);

/// The .approx form of the instruction, of one fp32 value.
Register approximate(Lowering& l, Register x);
/// div.approx, or div.full.
Register approximate_quotient(Lowering& l, Register a, Register b, bool full_range);

/// An element of a 16-bit or 8-bit floating-point type as a double. `index` picks one of a pair.
Register widen(Lowering& l, Register value, Format format, unsigned index = 0);
/// The bits of a double that is rounded to nearest in such a format.
Register narrow(Lowering& l, Register value, Format format);
/// Two elements of `bits` bits each, side by side.
Register pack(Lowering& l, Register low, Register high, unsigned bits);
/// Applies .sat or .relu to a double.
Register clamp(Lowering& l, Register value, std::string_view modifier);

/// While it lives, the steps that are added round in the direction given by "rz", "rm" or "rp".
class DirectedRounding {
 public:
  DirectedRounding(Lowering& l, std::string_view mode);
  DirectedRounding(const DirectedRounding&) = delete;
  DirectedRounding& operator=(const DirectedRounding&) = delete;
  ~DirectedRounding();

 private:
  Lowering* lowering_ = nullptr;
};

}  // namespace ulpgate::ptx
