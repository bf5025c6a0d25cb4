// wmma and movmatrix.
//
// The ISA leaves the layout of wmma's fragments open, but programs index them. These are the
// layouts in the machine code that ptxas makes: those of mma.sync, out of which it builds wmma. It
// computes m8n32k16 as the transpose of m32n8k16, and repeats the registers of fp16 factors until
// there are eight.
#include <fmt/format.h>

#include <algorithm>

#include "harness/ptx/instructions/access.h"
#include "harness/ptx/instructions/all.h"
#include "harness/ptx/instructions/matrix.h"

namespace ulpgate::ptx {
namespace {

using U32 = std::uint32_t;

constexpr std::size_t fp16_factor_registers = 8;

bool is_transposed(const Shape& shape) {
  return shape.n > shape.m;
}

/// Where a tile starts. An accumulator's terms are the lines of the flat factor.
struct Tile {
  unsigned line;
  unsigned term;
};

struct Fragment {
  Element element;
  unsigned lines = 0;
  unsigned terms = 0;
  unsigned lane_terms = 0;    ///< that one lane holds of each tile
  bool terms_adjoin = false;  ///< in memory, where otherwise the lines do
  std::vector<Tile> tiles{};

  [[nodiscard]] std::size_t tile_registers() const { return element.bits < 32 ? 1 : lane_terms; }
  [[nodiscard]] std::size_t registers() const { return tiles.size() * tile_registers(); }
  [[nodiscard]] Type word() const { return type_named(element.bits == 64 ? "b64" : "b32"); }
};

/// `matrix` is "a", "b", "c" or "d".
Fragment fragment_of(std::string_view matrix, const Shape& shape, const Element& element,
                     bool is_row_major) {
  Fragment fragment{element};
  unsigned block = 16;
  if (matrix == "a" || matrix == "b") {
    const bool is_a = matrix == "a";
    fragment.lines = is_a ? shape.m : shape.n;
    fragment.terms = shape.k;
    fragment.lane_terms = element.tile_terms() / 4;
    fragment.terms_adjoin = is_a == is_row_major;
    block = is_a == is_transposed(shape) ? 8 : block;
  } else {
    fragment.lines = std::max(shape.m, shape.n);
    fragment.terms = std::min(shape.m, shape.n);
    fragment.lane_terms = 2;
    fragment.terms_adjoin = is_row_major != is_transposed(shape);
    Lowering::require(element.bits >= 16);
  }
  block = std::min(block, fragment.lines);
  for (unsigned first = 0; first < fragment.lines; first += block) {
    for (unsigned term = 0; term < fragment.terms; term += 4 * fragment.lane_terms) {
      for (unsigned line = first; line < first + block; line += 8) {
        fragment.tiles.push_back({line, term});
      }
    }
  }
  Lowering::require(fragment.terms_adjoin || element.bits >= 8);
  return fragment;
}

/// The operands are the address and the bytes between rows. `immediate` must divide both.
void check_alignment(Warp& warp, const Step& step) {
  require_whole_warp(warp);
  const auto alignment = static_cast<Address>(step.immediate);
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    const Address start = warp.lanes<Address>(step.operands[0])[lane];
    const Address pitch = warp.lanes<Address>(step.operands[1])[lane];
    if ((start | pitch) % alignment != 0) {
      warp.fault(
          lane, Fault::Kind::misaligned_address,
          fmt::format("misaligned wmma matrix: it starts {} bytes past a multiple of {}, and "
                      "its stride is {} bytes, which must be such a multiple too",
                      start % alignment, alignment, pitch));
    }
  }
}

/// The warp runs these instructions as one, so its lanes' accesses do not race with them.
void emit_warp_sync(Lowering& l) {
  l.emit(nullptr, {}, {l.constant(all_lanes)}).flow = Flow::warp_sync;
}

/// The addresses of each lane's part of a matrix in memory.
class Storage {
 public:
  Storage(Lowering& l, const Fragment& fragment, const Location& where)
      : l_(l), fragment_(fragment), space_(where.space) {
    const unsigned bits = fragment.element.bits;
    const unsigned leading = fragment.terms_adjoin ? fragment.terms : fragment.lines;
    pitch_ = l.apply([](U32 stride, U32 width) { return Address{stride} * width / 8; },
                     l.operand_count() > 2 ? l.source(2) : l.constant(leading), l.constant(bits));
    const Register start =
        l.apply([](Address base, Address offset) { return base + offset; }, where.base,
                l.constant(static_cast<Address>(where.offset), true));
    Step& check = emit_for_warp(l, check_alignment, {}, {start, pitch_});
    check.immediate = std::min(16U, leading * bits / 8);
    check.is_once = true;

    const Register lane = l.special("%laneid");
    const Register line = l.apply([](U32 x) { return x / 4; }, lane);
    const Register term = l.apply([](U32 x, U32 each) { return x % 4 * each; }, lane,
                                  l.constant(fragment.lane_terms));
    const auto place = [](Address base, Address pitch, U32 major, U32 minor, U32 width) {
      return base + major * pitch + Address{minor} * width / 8;
    };
    starts_[0] = l.apply(place, start, pitch_, fragment.terms_adjoin ? line : term,
                         fragment.terms_adjoin ? term : line, l.constant(bits));
  }

  /// Of the lane's term number `index` in the tile.
  Location locate(const Tile& tile, unsigned index) {
    const unsigned major = fragment_.terms_adjoin ? tile.line : tile.term + index;
    const unsigned minor = fragment_.terms_adjoin ? tile.term + index : tile.line;
    if (!starts_.contains(major)) {
      starts_[major] =
          l_.apply([](Address base, Address pitch, Address n) { return base + n * pitch; },
                   starts_[0], pitch_, l_.constant(major, true));
    }
    return {starts_[major], minor * fragment_.element.bits / 8, space_};
  }

 private:
  Lowering& l_;
  const Fragment& fragment_;
  Space space_;
  Register pitch_;
  std::map<unsigned, Register> starts_;  ///< by how many strides they lie from the first
};

Type unsigned_type(unsigned bits) {
  return type_named("u" + std::to_string(bits));
}

void load_tile(Lowering& l, const Fragment& fragment, Storage& storage, const Tile& tile,
               const Registers& held) {
  if (fragment.terms_adjoin) {
    emit_load(l, fragment.word(), held, storage.locate(tile, 0));
    return;
  }
  const unsigned bits = fragment.element.bits;
  Registers elements;
  for (unsigned index = 0; index < fragment.lane_terms; ++index) {
    elements.push_back(bits < 32 ? l.temporary() : held[index]);
    emit_load(l, unsigned_type(bits), {elements.back()}, storage.locate(tile, index));
  }
  if (bits == 8) {
    elements = {pack(l, elements[0], elements[1], 8), pack(l, elements[2], elements[3], 8)};
  }
  if (bits < 32) {
    pack_into(l, held[0], elements[0], elements[1], 16);
  }
}

void store_tile(Lowering& l, const Fragment& fragment, Storage& storage, const Tile& tile,
                const Registers& held) {
  if (fragment.terms_adjoin) {
    emit_store(l, fragment.word(), held, storage.locate(tile, 0));
    return;
  }
  const unsigned bits = fragment.element.bits;
  const Registers elements = bits == 16 ? unpack(l, held[0], 16) : held;
  for (unsigned index = 0; index < fragment.lane_terms; ++index) {
    emit_store(l, unsigned_type(bits), {elements[index]}, storage.locate(tile, index));
  }
}

Registers slice(const Registers& all, std::size_t first, std::size_t count) {
  Lowering::require(first + count <= all.size());
  const auto part = std::span(all).subspan(first, count);
  return {part.begin(), part.end()};
}

void transfer(Lowering& l, bool loads) {
  const std::string_view matrix = loads ? l.take_any({"a", "b", "c"}) : l.take_any({"d"});
  const std::string_view order = l.take_any({"row", "col"});
  const Element element = take_element(l);
  Lowering::require(!matrix.empty() && !order.empty() && element.bits != 0);
  const Fragment fragment = fragment_of(matrix, take_shape(l), element, order == "row");
  const Registers held = loads ? l.targets() : l.sources(1, type_named(element.name));
  const bool repeats = element.name == "f16" && (matrix == "a" || matrix == "b");
  Lowering::require(held.size() == (repeats ? fp16_factor_registers : fragment.registers()));

  Storage storage(l, fragment, l.location(loads ? 1 : 0, l.take_space()));
  emit_warp_sync(l);
  const std::size_t each = fragment.tile_registers();
  for (std::size_t i = 0; i < fragment.tiles.size(); ++i) {
    const Registers part = slice(held, i * each, each);
    if (loads) {
      load_tile(l, fragment, storage, fragment.tiles[i], part);
    } else {
      store_tile(l, fragment, storage, fragment.tiles[i], part);
    }
  }
  emit_warp_sync(l);
  for (std::size_t i = fragment.registers(); i < held.size(); ++i) {
    l.copy(held[i], held[i % fragment.registers()]);
  }
}

/// fp16 accumulators as fp32 ones.
Registers widened(Lowering& l, const Registers& pairs) {
  Registers singles;
  for (const Register pair : pairs) {
    for (unsigned index = 0; index < 2; ++index) {
      singles.push_back(l.temporary());
      widen_half(l, singles.back(), pair, Format::fp16, index);
    }
  }
  return singles;
}

/// Out of m16n8 products. If c or d is fp32, so are the sums.
void emit_rounded_product(Lowering& l, const Type& input, Product product) {
  constexpr std::size_t tiles = 2;  // along the terms, in all these shapes
  const std::size_t cols = product.flat / 8;
  const std::size_t products = product.tall / 16 * cols;
  if (products == 0) {
    Lowering::refuse();
  }
  if (product.c.size() < product.d.size()) {
    product.c = widened(l, product.c);
  }
  const std::size_t each = product.c.size() / products;
  // tf32 takes two instructions of four terms, which on sm_90 round differently from one of eight.
  const std::size_t at_once = input.name == "tf32" ? 1 : tiles;
  Registers sums;
  for (std::size_t i = 0; i < products; ++i) {
    Registers part = slice(product.c, i * each, each);
    for (std::size_t tile = 0; tile < tiles; tile += at_once) {
      Registers next(each);
      std::ranges::generate(next, [&] { return l.temporary(); });
      emit_tile_product(l, input, input, next,
                        slice(product.a, 2 * (i / cols * tiles + tile), 2 * at_once),
                        slice(product.b, i % cols * tiles + tile, at_once), part);
      part = next;
    }
    sums.insert(sums.end(), part.begin(), part.end());
  }
  for (std::size_t i = 0; i < product.d.size(); ++i) {
    if (sums.size() == product.d.size()) {
      l.copy(product.d[i], sums[i]);
    } else {
      narrow_to_halves(l, product.d[i], slice(sums, 2 * i, 2), Format::fp16);
    }
  }
}

void multiply_fragments(Lowering& l) {
  // A fragment's registers are the same whichever way its matrix was stored.
  Lowering::require(!l.take_any({"row", "col"}).empty() && !l.take_any({"row", "col"}).empty());
  const Shape shape = take_shape(l);
  std::vector<Element> types;
  for (Element next = take_element(l); next.bits != 0; next = take_element(l)) {
    types.push_back(next);
  }
  if (types.size() == 2) {
    types.insert(types.begin() + 1, 2, {"f16", 16});
  }
  Lowering::require(types.size() == 4);
  const Type addend = type_named(types[3].name);
  const Type factor = type_named(addend.is_wide() ? "f64" : "b32");
  Product product = {shape.m,
                     shape.n,
                     l.targets(),
                     l.sources(1, factor),
                     l.sources(2, factor),
                     l.sources(3, addend)};
  Lowering::require(product.d.size() == fragment_of("d", shape, types[0], true).registers() &&
                    product.c.size() == fragment_of("c", shape, types[3], true).registers());
  if (is_transposed(shape)) {
    std::swap(product.tall, product.flat);
    std::swap(product.a, product.b);
    std::swap(types[1], types[2]);
  }
  if (addend.name == "s32" || addend.is_wide()) {
    emit_exact_product(l, types[1], types[2], product);
    return;
  }
  Lowering::require(types[1].name == types[2].name && shape.k == 2 * types[1].tile_terms());
  emit_rounded_product(l, type_named(types[1].name), product);
}

void lower_wmma(Lowering& l) {
  const std::string_view operation = l.take_any({"load", "store", "mma"});
  Lowering::require(!operation.empty() && l.take("sync"));
  l.take("aligned");
  if (operation == "mma") {
    multiply_fragments(l);
  } else {
    transfer(l, operation == "load");
  }
}

void transpose_lanes(Warp& warp, const Step& step) {
  require_whole_warp(warp);
  const Lanes<U32> before = warp.read<U32>(step.operands[1]);
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    const unsigned col = lane / 4;
    const auto element = [&](unsigned row) {
      return before[4 * row + col / 2] >> (col % 2 * 16) & 0xffffU;
    };
    warp.lanes<U32>(step.operands[0])[lane] = element(lane % 4 * 2) | element(lane % 4 * 2 + 1)
                                                                          << 16U;
  }
}

void transpose(Lowering& l) {
  Lowering::require(l.take("sync") && l.take("aligned") && l.take("m8n8") && l.take("trans") &&
                    l.take("b16"));
  emit_for_warp(l, transpose_lanes, {l.target()}, {l.source(1)});
}

}  // namespace

Element take_element(Lowering& l) {
  const std::string_view name =
      l.take_any({"f64", "f32", "tf32", "f16", "bf16", "s32", "s8", "u8", "s4", "u4", "b1"});
  unsigned bits = 0;
  for (const char digit : name.substr(std::min(name.find_first_of("123468"), name.size()))) {
    bits = 10 * bits + static_cast<unsigned>(digit - '0');
  }
  return {name, bits};
}

Shape take_shape(Lowering& l) {
  for (const auto& [m, n] : {std::pair(8U, 8U), {16, 8}, {16, 16}, {32, 8}, {8, 32}}) {
    for (unsigned k = 4; k <= 256; k *= 2) {
      if (l.take(fmt::format("m{}n{}k{}", m, n, k))) {
        return {m, n, k};
      }
    }
  }
  Lowering::refuse();
}

Opcodes wmma_opcodes() {
  return {{"wmma", lower_wmma}, {"movmatrix", transpose}};
}

}  // namespace ulpgate::ptx
