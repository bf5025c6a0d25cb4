// mma.sync, ldmatrix and stmatrix: where each lane's registers lie in a matrix.
//
// Lanes form eight groups of four. A group holds a row of a and of d (and the row 8 below it), and
// a column of b. Its four lanes take turns along the other dimension, one register at a time.
#include "harness/ptx/instructions/matrix.h"

#include <algorithm>
#include <cstring>

#include "harness/ptx/instructions/all.h"
#include "harness/ptx/instructions/warp_access.h"
#include "harness/ptx/numerics/quick_product.h"

namespace ulpgate::ptx {
namespace {

using U32 = std::uint32_t;

void make_collective(Step& step) {
  step.flow = Flow::collective;
}

/// Spreads one register over the [term][Lines] layout, from its first term and line on.
template <unsigned PerRegister, unsigned Lines>
void unpack(const U32* words, U32* first) {
  constexpr unsigned bits = 32 / PerRegister;
  for (std::size_t turn = 0; turn < 4; ++turn) {
    for (std::size_t element = 0; element < PerRegister; ++element) {
      for (std::size_t group = 0; group < 8; ++group) {
        first[(turn * PerRegister + element) * Lines + group] =
            words[4 * group + turn] >> (element * bits) & (~U32{0} >> (32 - bits));
      }
    }
  }
}

Fragments fragments_of(const Warp& warp, const Step& step, unsigned b_registers) {
  Fragments fragments{b_registers};
  const U32* operand = step.operands.data();
  const auto next = [&] { return warp.lanes<U32>(*operand++); };
  std::ranges::generate(fragments.d, next);
  std::generate_n(fragments.a.begin(), 2 * b_registers, next);
  std::generate_n(fragments.b.begin(), b_registers, next);
  std::ranges::generate(fragments.c, next);
  return fragments;
}

/// A lane's two columns are two fp32 registers, or the halves of one.
void load_sums(const Warp& warp, const U32* operand, bool half_sums, TileProduct& tile) {
  for (std::size_t half = 0; half < 2; ++half) {
    const U32* left = warp.lanes<U32>(operand[half_sums ? half : 2 * half]);
    const U32* right = warp.lanes<U32>(operand[half_sums ? half : 2 * half + 1]);
    U32* sums = &tile.sums[half * 2 * warp_size];
    for (std::size_t lane = 0; lane < warp_size; ++lane) {
      sums[2 * lane] = half_sums ? left[lane] & 0xffffU : left[lane];
      sums[2 * lane + 1] = half_sums ? right[lane] >> 16U : right[lane];
    }
  }
}

void store_sums(Warp& warp, const Step& step, bool half_sums, const TileProduct& tile) {
  for (std::size_t i = 0; i < step.outputs; ++i) {
    U32* target = warp.lanes<U32>(step.operands[i]);
    const U32* sums = &tile.sums[half_sums ? i * 2 * warp_size : i / 2 * 2 * warp_size + i % 2];
    for (std::size_t lane = 0; lane < warp_size; ++lane) {
      target[lane] = half_sums ? sums[2 * lane] | sums[2 * lane + 1] << 16U : sums[2 * lane];
    }
  }
}

/// The operands are d, a, b, c and the lanes' mask. `immediate` is the arch.
template <Format Input, Format Right = Input>
void multiply_lanes(Warp& warp, const Step& step) {
  require_whole_warp(warp);
  constexpr unsigned per_register = 4 / bytes_of(Input);
  constexpr std::size_t register_terms = std::size_t{4} * per_register;
  constexpr unsigned rows = TileProduct::rows;
  constexpr unsigned cols = TileProduct::cols;
  const bool half_sums = step.outputs == 2;
  const unsigned b_registers = (step.count - 1U - 2U * step.outputs) / 3;
  const U32* operand = &step.operands[step.outputs];
  TensorCore core =
      tensor_core(static_cast<int>(step.immediate), Input, half_sums ? Format::fp16 : Format::fp32);
  core.right = Right;
  if (!half_sums && multiply_quickly(core, fragments_of(warp, step, b_registers))) {
    return;
  }

  TileProduct tile;
  tile.terms = b_registers * register_terms;
  for (std::size_t i = 0; i < std::size_t{2} * b_registers; ++i) {
    unpack<per_register, rows>(warp.lanes<U32>(*operand++),
                               &tile.a[i / 2 * register_terms * rows + i % 2 * 8]);
  }
  for (std::size_t i = 0; i < b_registers; ++i) {
    unpack<per_register, cols>(warp.lanes<U32>(*operand++), &tile.b[i * register_terms * cols]);
  }
  load_sums(warp, operand, half_sums, tile);
  multiply(core, tile);
  store_sums(warp, step, half_sums, tile);
}

Handler multiplier_for(const Type& input, const Type& right) {
  if (input.name == "e4m3" && right.name == "e5m2") {
    return multiply_lanes<Format::e4m3, Format::e5m2>;
  }
  if (input.name == "e5m2" && right.name == "e4m3") {
    return multiply_lanes<Format::e5m2, Format::e4m3>;
  }
  Lowering::require(right.name == input.name);
  if (input.name == "tf32") {
    return multiply_lanes<Format::fp32>;
  }
  if (input.name == "e4m3" || input.name == "e5m2") {
    return input.name == "e4m3" ? multiply_lanes<Format::e4m3> : multiply_lanes<Format::e5m2>;
  }
  Lowering::require(input.name == "f16" || input.name == "bf16");
  return input.name == "f16" ? multiply_lanes<Format::fp16> : multiply_lanes<Format::bf16>;
}

void multiply_add(Lowering& l) {
  Lowering::require(l.take("sync") && l.take("aligned") && l.take_any({"row", "col"}) == "row" &&
                    l.take("col"));
  if (lower_exact_mma(l)) {
    return;
  }
  const Type output = l.take_type();
  const Type input = l.take_type();
  const Type right = l.take_type();
  Lowering::require(l.take_type().name == output.name);
  const Type word = type_named("b32");
  const Registers d = l.targets();
  const Registers a = l.sources(1, word);
  const Registers b = l.sources(2, word);
  const Registers c = l.sources(3, output);
  const std::size_t terms = b.size() * 128 / input.bits;
  Lowering::require(l.take("m16n8k" + std::to_string(terms)) && b.size() <= 2 &&
                    a.size() == 2 * b.size() && d.size() == output.bits / 8 &&
                    c.size() == d.size() && (output.name == "f32" || output.name == "f16"));
  emit_tile_product(l, input, right, d, a, b, c);
}

/// Lanes 8m to 8m + 7 give the rows of matrix m, which is one register of every lane.
using Rows = WarpAccess<16>;

void move_matrix(const void* from, void* to, bool is_transposed) {
  if (!is_transposed) {
    std::memcpy(to, from, 8 * sizeof(Rows::Item));
    return;
  }
  std::array<std::uint16_t, 64> turned;
  for (std::size_t row = 0; row < 8; ++row) {
    for (std::size_t col = 0; col < 8; ++col) {
      turned[8 * row + col] = static_cast<const std::uint16_t*>(from)[8 * col + row];
    }
  }
  std::memcpy(to, &turned, sizeof turned);
}

template <bool Transposed>
void load_matrices(Warp& warp, const Step& step) {
  require_whole_warp(warp);
  const auto unload = [&](const Rows& rows, std::byte* registers) {
    for (std::size_t matrix = 0; matrix < step.outputs; ++matrix) {
      move_matrix(&rows.values[8 * matrix], registers + step.operands[matrix], Transposed);
    }
  };
  Rows rows;
  warp.active = all_lanes >> (warp_size - 8 * step.outputs);
  load_warp(warp, step, rows);
  warp.active = all_lanes;
  unload(rows, warp.registers);
  if (warp.shadow != nullptr) {
    rows.take_shadow_values();
    unload(rows, warp.shadow);
  }
}

template <bool Transposed>
void store_matrices(Warp& warp, const Step& step) {
  require_whole_warp(warp);
  const unsigned matrices = step.count - 2U;
  Rows rows{};
  for (std::size_t matrix = 0; matrix < matrices; ++matrix) {
    const std::uint32_t held = step.operands[matrix + 1];
    move_matrix(warp.lanes<U32>(held), &rows.values[8 * matrix], Transposed);
    move_matrix(warp.shadow_lanes<U32>(held), &rows.taints[8 * matrix], Transposed);
  }
  rows.compare_with_shadow();
  warp.active = all_lanes >> (warp_size - 8 * matrices);
  store_warp(warp, step, rows);
  warp.active = all_lanes;
}

void move_matrices(Lowering& l) {
  const bool loads = l.opcode() == "ldmatrix";
  const Registers held = loads ? l.targets() : l.sources(1, type_named("b32"));
  Lowering::require(l.take("sync") && l.take("aligned") && l.take("m8n8") && l.take("b16") &&
                    held.size() <= 4 && l.take("x" + std::to_string(held.size())));
  const bool is_transposed = l.take("trans");
  const Handler loader = is_transposed ? load_matrices<true> : load_matrices<false>;
  const Handler storer = is_transposed ? store_matrices<true> : store_matrices<false>;
  Registers inputs = loads ? Registers() : held;
  inputs.push_back(l.constant(all_lanes));
  make_collective(emit_access(l, loads ? loader : storer, loads ? held : Registers(),
                              l.location(loads ? 1 : 0, l.take_space()), inputs));
}

}  // namespace

void require_whole_warp(Warp& warp) {
  if (warp.active != all_lanes) {
    warp.fault(warp.first_lane(), Fault::Kind::illegal_instruction,
               "a matrix instruction needs all 32 lanes of the warp");
  }
}

Step& emit_for_warp(Lowering& l, Handler handler, const Registers& outputs, Registers inputs) {
  inputs.push_back(l.constant(all_lanes));
  Step& step = l.emit(handler, outputs, inputs);
  make_collective(step);
  return step;
}

void emit_tile_product(Lowering& l, const Type& left, const Type& right, const Registers& d,
                       Registers a, const Registers& b, const Registers& c) {
  a.insert(a.end(), b.begin(), b.end());
  a.insert(a.end(), c.begin(), c.end());
  emit_for_warp(l, multiplier_for(left, right), d, a).immediate = l.options().arch.number;
}

Opcodes matrix_opcodes() {
  return {{"mma", multiply_add}, {"ldmatrix", move_matrices}, {"stmatrix", move_matrices}};
}

}  // namespace ulpgate::ptx
