// What the matrix instructions share. Lanes form eight groups of four, and one register of every
// lane holds a tile of eight lines: rows of a, or columns of b. A group holds one line, and its
// four lanes take turns along the terms of the product.
#pragma once

#include <algorithm>

#include "harness/ptx/lower/lowering.h"

namespace ulpgate::ptx {

/// For a handler: faults unless all 32 lanes run it.
void require_whole_warp(Warp& warp);
/// Adds a step that waits for the whole warp. The lanes' mask becomes its last operand.
Step& emit_for_warp(Lowering& l, Handler handler, const Registers& outputs, Registers inputs);

/// d = c + a b on the tensor cores, with the registers of mma.sync's m16n8 shapes.
void emit_tile_product(Lowering& l, const Type& left, const Type& right, const Registers& d,
                       Registers a, const Registers& b, const Registers& c);

/// The type of a matrix's elements, which may be narrower than a byte.
struct Element {
  std::string_view name;
  unsigned bits = 0;

  /// How many terms of a line one register of its four lanes holds.
  [[nodiscard]] unsigned tile_terms() const { return 128 / std::clamp(bits, 1U, 32U); }
};
/// The next such type among the modifiers. Its name is empty if there is none.
Element take_element(Lowering& l);

struct Shape {
  unsigned m = 0;
  unsigned n = 0;
  unsigned k = 0;
};
Shape take_shape(Lowering& l);

/// The registers of a product. `a` is `tall` lines high, and `b` is `flat` lines wide.
///
/// Those of `a` go through blocks of 16 lines, then the terms, then the block's two tiles. Those of
/// `b` go through its tiles' lines, then the terms. Those of `c` and `d` go through the blocks of
/// `a`, then the lines of `b`, then the block's two tiles.
struct Product {
  unsigned tall = 0;
  unsigned flat = 0;
  Registers d;
  Registers a;
  Registers b;
  Registers c;
};

/// A product of integers, bits or fp64 values. It takes the modifiers that choose the arithmetic.
void emit_exact_product(Lowering& l, const Element& left, const Element& right,
                        const Product& product);
/// Lowers mma.sync if it is such a product, and returns whether it did.
bool lower_exact_mma(Lowering& l);

}  // namespace ulpgate::ptx
