// Matrix products whose arithmetic the ISA defines: of integers, of bits and in fp64.
#include <algorithm>
#include <cfenv>

#include "harness/ptx/instructions/all.h"
#include "harness/ptx/instructions/matrix.h"

namespace ulpgate::ptx {
namespace {

using U32 = std::uint32_t;

// Each step computes 8 x 8 sums, two in each lane. Its operands are the two of d, the two of c, the
// tiles of a, as many of b, and the lanes' mask.
constexpr std::size_t first_tile = 4;
constexpr std::size_t max_integer_tiles = 2;

std::size_t tiles_in(const Step& step) {
  return (step.count - first_tile - 1) / 2;
}

struct alignas(8) IntegerArithmetic {
  std::uint8_t bits;
  bool a_is_signed;
  bool b_is_signed;
  bool xors;
  bool saturates;
  std::array<bool, 3> unused{};
};

/// [line][term]
using Lines = std::array<std::array<std::int16_t, max_integer_tiles * 128>, 8>;

void read_lines(const Warp& warp, std::span<const U32> tiles, unsigned bits, bool is_signed,
                Lines& lines) {
  const U32 sign = is_signed ? 1U << (bits - 1) : 0;
  for (std::size_t line = 0; line < lines.size(); ++line) {
    std::int16_t* term = lines[line].data();
    for (const U32 tile : tiles) {
      for (const U32 word : std::span(warp.lanes<U32>(tile) + 4 * line, 4)) {
        for (unsigned shift = 0; shift < 32; shift += bits) {
          *term++ = static_cast<std::int16_t>(((word >> shift & ((1U << bits) - 1)) ^ sign) - sign);
        }
      }
    }
  }
}

void multiply_integer_tiles(Warp& warp, const Step& step) {
  require_whole_warp(warp);
  const auto arithmetic = std::bit_cast<IntegerArithmetic>(step.immediate);
  const std::size_t tiles = tiles_in(step);
  const std::size_t terms = tiles * 128 / arithmetic.bits;
  Lines a;
  Lines b;
  read_lines(warp, {&step.operands[first_tile], tiles}, arithmetic.bits, arithmetic.a_is_signed, a);
  read_lines(warp, {&step.operands[first_tile + tiles], tiles}, arithmetic.bits,
             arithmetic.b_is_signed, b);
  for (std::size_t half = 0; half < 2; ++half) {
    for (std::size_t lane = 0; lane < warp_size; ++lane) {
      const auto& row = a[lane / 4];
      const auto& col = b[lane % 4 * 2 + half];
      std::int32_t products = 0;
      for (std::size_t term = 0; term < terms; ++term) {
        products += arithmetic.xors ? row[term] ^ col[term] : row[term] * col[term];
      }
      const std::int64_t sum =
          std::int64_t{products} + warp.lanes<std::int32_t>(step.operands[2 + half])[lane];
      warp.lanes<U32>(step.operands[half])[lane] = static_cast<U32>(
          arithmetic.saturates ? std::clamp<std::int64_t>(sum, INT32_MIN, INT32_MAX) : sum);
    }
  }
}

/// One fused multiply-add after another, from c. `immediate` is the direction of rounding.
void multiply_double_tiles(Warp& warp, const Step& step) {
  require_whole_warp(warp);
  const std::size_t tiles = tiles_in(step);
  std::fesetround(static_cast<int>(step.immediate));
  for (std::size_t half = 0; half < 2; ++half) {
    for (std::size_t lane = 0; lane < warp_size; ++lane) {
      double sum = warp.lanes<double>(step.operands[2 + half])[lane];
      for (std::size_t tile = first_tile; tile < first_tile + tiles; ++tile) {
        const double* row = warp.lanes<double>(step.operands[tile]) + lane / 4 * 4;
        const double* col =
            warp.lanes<double>(step.operands[tile + tiles]) + (lane % 4 * 2 + half) * 4;
        for (std::size_t term = 0; term < 4; ++term) {
          sum = std::fma(row[term], col[term], sum);
        }
      }
      warp.lanes<double>(step.operands[half])[lane] = sum;
    }
  }
  std::fesetround(FE_TONEAREST);
}

std::int64_t take_integer_arithmetic(Lowering& l, const Element& left, const Element& right) {
  IntegerArithmetic arithmetic{static_cast<std::uint8_t>(left.bits), left.name.front() == 's',
                               right.name.front() == 's', false, false};
  if (left.bits == 1) {
    const std::string_view logic = l.take_any({"and", "xor"});
    Lowering::require(!logic.empty() && l.take("popc"));
    arithmetic.xors = logic == "xor";
  } else {
    arithmetic.saturates = l.take("satfinite");
  }
  return std::bit_cast<std::int64_t>(arithmetic);
}

}  // namespace

void emit_exact_product(Lowering& l, const Element& left, const Element& right,
                        const Product& product) {
  const bool is_double = left.bits == 64;
  const std::size_t rows = product.tall / 8;
  const std::size_t cols = product.flat / 8;
  const std::size_t block = std::min<std::size_t>(rows, 2);
  const std::size_t tiles = product.b.size() / cols;
  Lowering::require((is_double || left.bits <= 8) && left.bits == right.bits && tiles > 0 &&
                    (is_double || tiles <= max_integer_tiles) && product.a.size() == rows * tiles &&
                    product.c.size() == 2 * rows * cols && product.d.size() == product.c.size());
  const std::int64_t arithmetic = is_double ? host_rounding(l.take_any({"rn", "rz", "rm", "rp"}))
                                            : take_integer_arithmetic(l, left, right);
  Registers sums(product.d.size());
  for (std::size_t row = 0; row < rows; ++row) {
    for (std::size_t col = 0; col < cols; ++col) {
      const std::size_t first = 2 * ((row / block * cols + col) * block + row % block);
      Registers inputs = {product.c[first], product.c[first + 1]};
      for (std::size_t tile = 0; tile < tiles; ++tile) {
        inputs.push_back(product.a[(row / block * tiles + tile) * block + row % block]);
      }
      for (std::size_t tile = 0; tile < tiles; ++tile) {
        inputs.push_back(product.b[col * tiles + tile]);
      }
      for (Register& input : inputs) {
        input = l.resized(input, is_double);
      }
      sums[first] = l.temporary(is_double);
      sums[first + 1] = l.temporary(is_double);
      emit_for_warp(l, is_double ? multiply_double_tiles : multiply_integer_tiles,
                    {sums[first], sums[first + 1]}, inputs)
          .immediate = arithmetic;
    }
  }
  // Only now, since d may share registers with any input.
  for (std::size_t i = 0; i < sums.size(); ++i) {
    l.copy(product.d[i], sums[i]);
  }
}

bool lower_exact_mma(Lowering& l) {
  const std::string_view output = l.take_any({"s32", "f64"});
  if (output.empty()) {
    return false;
  }
  const Element left = take_element(l);
  const Element right = take_element(l);
  const Shape shape = take_shape(l);
  Lowering::require(left.bits != 0 && l.take(output) && (output == "f64") == (left.bits == 64));
  const Type type = type_named(output);
  const Product product = {
      shape.m, shape.n, l.targets(), l.sources(1, type), l.sources(2, type), l.sources(3, type)};
  Lowering::require(shape.n == 8 && product.b.size() * left.tile_terms() == shape.k);
  emit_exact_product(l, left, right, product);
  return true;
}

}  // namespace ulpgate::ptx
