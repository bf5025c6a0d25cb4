// The families of instructions. To add an instruction, lower it in its family's file.
#pragma once

#include "harness/ptx/lower/lowering.h"

namespace ulpgate::ptx {

Opcodes arithmetic_opcodes();
Opcodes carry_opcodes();
Opcodes video_opcodes();
Opcodes bit_opcodes();
Opcodes comparison_opcodes();
Opcodes conversion_opcodes();
Opcodes transfer_opcodes();
Opcodes atomic_opcodes();
Opcodes async_copy_opcodes();
Opcodes collective_opcodes();
Opcodes matrix_opcodes();
Opcodes wmma_opcodes();

/// A call of a function that has no body in the PTX, such as vprintf.
void lower_library_call(Lowering& l, const std::string& name, const std::vector<Operand>& results,
                        const std::vector<Operand>& arguments);

// Arithmetic opcodes are shared, and go to one of these by their type.
void lower_integer(Lowering& l, const Type& type);
void lower_floating(Lowering& l, const Type& type);
void lower_half(Lowering& l, const Type& type);

/// Operands 1 and up.
Registers all_sources(Lowering& l, const Type& type);

/// How ptxas may contract an instruction of this opcode that carries no rounding.
Fusion fusion_of(std::string_view opcode);

/// The part of a product that .lo, .hi or .wide names.
void multiply_integers(Lowering& l, Register target, const Type& type, std::string_view part);
/// Lowers add, sub or mad if it carries .cc, and returns whether it did.
bool lower_carry_out(Lowering& l, const Type& type);
/// Lowers cvt if it names a 4-bit or 6-bit type or ue8m0, and returns whether it did.
bool lower_microscaling(Lowering& l);

/// Takes a comparison such as .le, as the set of outcomes for which it is true.
std::uint32_t take_comparison(Lowering& l);
/// Compares two integers, or two fp32 or fp64 values, and gives 0 or 1.
void compare(Lowering& l, Register result, const Type& type, Register a, Register b,
             std::uint32_t outcomes);

/// The modifiers of an fp32 or fp64 operation.
struct FloatingMode {
  std::string_view rounding;  ///< or "approx" or "full"
  bool flushes = false;
  bool saturates = false;
  bool keeps_nan = false;
  bool of_magnitudes = false;
  bool xors_signs = false;
  bool may_fuse = false;
};
FloatingMode take_floating_mode(Lowering& l);
/// The instruction's operation, in fp64 if `target` is wide and otherwise in fp32.
void compute_floating(Lowering& l, Register target, const Registers& inputs,
                      const FloatingMode& mode);
/// Clamps an fp32 value to [0, 1], and NaN to 0.
void saturate(Lowering& l, Register target, Register value);

/// The .approx form of the instruction, of one fp32 or fp64 value.
void approximate(Lowering& l, Register target, Register x, bool flushes);
/// The same for a 16-bit `format`, of a widened value. The result is still to be narrowed.
void approximate_half(Lowering& l, Register target, Register x, Format format);
/// div.approx, or div.full.
void approximate_quotient(Lowering& l, Register target, Register a, Register b,
                          const FloatingMode& mode);
/// What a step that is marked `Fusion::approximate` becomes when its argument is a constant.
Handler folded_handler(const Step& step);

/// An fp16 or bf16 element as fp32. `index` picks one of a pair.
void widen_half(Lowering& l, Register target, Register value, Format format, unsigned index = 0);
/// One fp32 value, or two of which the first goes to the low half, rounded to nearest.
void narrow_to_halves(Lowering& l, Register target, const Registers& values, Format format);
/// One fp16 value or a pair, with subnormals made zero.
Register flush_fp16(Lowering& l, Register value);
/// What a 16-bit addition or subtraction becomes when it takes in a product.
Handler fused_half_handler(const Step& sum, bool product_first);

/// Two elements of `bits` bits each, side by side.
void pack_into(Lowering& l, Register target, Register low, Register high, unsigned bits);
Register pack(Lowering& l, Register low, Register high, unsigned bits);
/// The low and the high element of such a pair.
Registers unpack(Lowering& l, Register pair, unsigned bits);

/// What fesetround takes for "rz", "rm" or "rp", and otherwise for rounding to nearest.
int host_rounding(std::string_view mode);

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
