// wgmma: a product of 64 rows by the four warps of a warpgroup, 16 rows each. And setmaxnreg.
//
// The four warps meet at each product, and one warp's wait covers the whole of it: CUTLASS lets a
// single thread release a stage for its warpgroup. The result is computed at once, and its
// registers are tagged until the wait (see accumulators.h).
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "harness/ptx/hopper/accumulators.h"
#include "harness/ptx/hopper/opcodes.h"
#include "harness/ptx/hopper/shared_factor.h"
#include "harness/ptx/instructions/matrix.h"
#include "harness/ptx/sanitize/taint.h"

namespace ulpgate::ptx {
namespace {

/// The `immediate` of a product's step, whose operands are the descriptor of B, and whether
/// the accumulator counts.
struct alignas(8) ProductForm {
  WideArithmetic arithmetic;
  std::uint8_t tiles = 0;  ///< of eight columns
  bool is_a_in_registers : 1 = false;
  bool transposes_a : 1 = false;
  bool transposes_b : 1 = false;
  bool negates_a : 1 = false;
  bool negates_b : 1 = false;
};
static_assert(sizeof(ProductForm) == sizeof(Step::immediate));

Warpgroup& warpgroup_of(const Warp& warp) {
  return warp.block->async->warpgroups[warp.number / warpgroup_warps];
}

void fence_products(Warp& warp, const Step& /*step*/) {
  require_whole_warp(warp);
  WarpProducts& products = async_of(warp).products;
  ++products.fences;
  products.has_fence_since_wait = true;
}

void commit_products(Warp& warp, const Step& /*step*/) {
  require_whole_warp(warp);
  WarpProducts& products = async_of(warp).products;
  products.groups.push_back({products.started, warpgroup_of(warp).clock});
  products.committed = products.started;
}

void wait_for_products(Warp& warp, const Step& step) {
  require_whole_warp(warp);
  WarpProducts& products = async_of(warp).products;
  for (; std::ssize(products.groups) > step.immediate; products.groups.pop_front()) {
    products.complete = products.groups.front().last;
    products.has_fence_since_wait = false;
    warp.block->ordering->acquire(warp.in_cluster, products.groups.front().clock);
  }
}

/// The compilers move instructions past the fence in PTX, and ptxas moves them back. So a write
/// counts as unfenced only if it is computed, and no fence at all has followed the last wait.
void check_fenced(Warp& warp, WarpProducts& products) {
  const std::optional<std::uint32_t> write = std::exchange(products.unfenced_write, std::nullopt);
  if (products.fences == 0) {
    warp.fault(0, Fault::Kind::race,
               "a missing wgmma.fence: none comes before the warp's first wgmma");
  }
  if (write && !products.has_fence_since_wait) {
    warp.fault(0, Fault::Kind::race,
               fmt::format("a missing wgmma.fence: none lies between the write of a register at {} "
                           "and this wgmma",
                           warp.block->program->origins[*write].place()));
  }
}

/// Its operand is the descriptor of A.
void join_product(Warp& warp, const Step& step) {
  require_whole_warp(warp);
  if ((warp.number | (warpgroup_warps - 1)) >= warp.block->warps.size()) {
    warp.fault(0, Fault::Kind::illegal_instruction, "wgmma needs all 128 threads of a warpgroup");
  }
  WarpProducts& products = async_of(warp).products;
  if (warp.block->options->finds_races) {
    check_fenced(warp, products);
  }
  products.a_descriptor = operand_of<std::uint64_t>(warp, step, 0, 0);
  ++products.started;
  ++warpgroup_of(warp).arrivals;
  ++warp.block->cluster->events;
}

void wait_for_warpgroup(Warp& warp, const Step& /*step*/) {
  warp.must_wait = warpgroup_of(warp).arrivals < warpgroup_warps * async_of(warp).products.started;
}

class WarpProduct {
 public:
  WarpProduct(Warp& warp, const Step& step)
      : warp_(warp),
        step_(step),
        products_(async_of(warp).products),
        group_(warpgroup_of(warp)),
        had_shadow_(warp.shadow != nullptr) {
    std::memcpy(static_cast<void*>(&form_), &step.immediate, sizeof form_);
  }

  void run() {
    if (group_.started < products_.started) {
      start_for_all();
    }
    auto& [values, shadows] = products_.staged;
    const SharedFactor& a = products_.a;
    if (a.is_tainted || group_.shadow_b) {
      start_shadow(warp_, step_, 0, "shared memory");
    }
    if (warp_.shadow != nullptr && !had_shadow_) {
      shadows = values;
    }
    const bool differs =
        warp_.shadow != nullptr && (a.is_tainted || group_.shadow_b || shadows != values);
    multiply(a.payload.bytes, group_.b, values);
    if (differs) {
      multiply(shadow_of(a), group_.shadow_b ? *group_.shadow_b : group_.b, shadows);
    } else if (warp_.shadow != nullptr) {
      shadows = values;
    }
  }

 private:
  /// By the first warp to go on, while the other three still stand at this product.
  void start_for_all() {
    Ordering& ordering = *warp_.block->ordering;
    group_.queue = group_.queue ? *group_.queue : ordering.add_queue();
    group_.started = products_.started;
    const Starter starter{warp_, step_, 0};
    AsyncTouch touch{.number = group_.started,
                     .origin = step_.origin,
                     .queue = static_cast<std::uint16_t>(*group_.queue),
                     .thread = static_cast<std::uint16_t>(first_warp() * warp_size),
                     .wait = AsyncTouch::Wait::wgmma};
    const MatrixDescriptor of_b(operand_of<std::uint64_t>(warp_, step_, 0, 0), form_.transposes_b);
    const SharedFactor b = read_columns(starter, touch, of_b, form_.tiles * tile_cols);
    for (unsigned warp = 0; warp < warpgroup_warps; ++warp, touch.thread += warp_size) {
      WarpProducts& own =
          warp_.block->async->warps[warp_.number / warpgroup_warps * warpgroup_warps + warp]
              .products;
      own.a =
          form_.is_a_in_registers
              ? SharedFactor()
              : read_rows(starter, touch, {own.a_descriptor, form_.transposes_a}, warp * tile_rows);
    }
    group_.b.assign(form_.arithmetic, b.payload.bytes, form_.negates_b);
    group_.shadow_b.reset();
    if (b.is_tainted) {
      group_.shadow_b.emplace().assign(form_.arithmetic, shadow_of(b), form_.negates_b);
    }
    for (unsigned warp = 0; warp < warpgroup_warps; ++warp) {
      ordering.release(first_warp() + warp, group_.clock);
    }
    ordering.mark_complete(group_.clock, *group_.queue, group_.started);
  }

  [[nodiscard]] unsigned first_warp() const {
    return warp_.in_cluster - warp_.number % warpgroup_warps;
  }

  void multiply(std::span<const std::byte> shared_a, const WideFactor& b,
                std::vector<std::uint32_t>& staged) const {
    WarpRows a;
    if (form_.is_a_in_registers) {
      // Lanes form eight groups of four, as for mma.sync.
      for (std::size_t i = 0; i < factor_registers; ++i) {
        for (std::size_t group = 0; group < 8; ++group) {
          std::memcpy(&a[(i % 2 * 8 + group) * line_term_bytes + i / 2 * 16],
                      &staged[i * warp_size + 4 * group], 16);
        }
      }
    } else {
      std::ranges::copy(shared_a, a.begin());
    }
    const std::span<std::uint32_t> sums = std::span(staged).subspan(factor_registers * warp_size);
    if ((operand_of<std::uint32_t>(warp_, step_, 1, 0) & 1U) == 0) {
      std::ranges::fill(sums, 0);
    }
    multiply_wide(form_.arithmetic, a, form_.negates_a, b, sums.data());
  }

  Warp& warp_;
  const Step& step_;
  WarpProducts& products_;
  Warpgroup& group_;
  bool had_shadow_;
  ProductForm form_;
};

void run_product(Warp& warp, const Step& step) {
  WarpProduct(warp, step).run();
}

Step& emit_for_warpgroup(Lowering& l, Handler handler, const Registers& inputs = {}) {
  l.program().has_async_state = true;
  Step& step = emit_for_warp(l, handler, {}, inputs);
  step.is_once = true;
  return step;
}

Shape take_wide_shape(Lowering& l) {
  for (const unsigned k : {16, 8, 32, 256}) {
    for (unsigned n = 256; n > 0; n -= tile_cols) {
      if (l.take(fmt::format("m64n{}k{}", n, k))) {
        return {64, n, k};
      }
    }
  }
  Lowering::refuse();
}

WideArithmetic take_arithmetic(Lowering& l, unsigned terms) {
  using Kind = WideArithmetic::Kind;
  const std::string_view sum = l.take_any({"f32", "f16", "s32"});
  const auto take_input = [&] {
    return l.take_any({"f16", "bf16", "tf32", "e4m3", "e5m2", "s8", "u8", "b1"});
  };
  const std::string_view a = take_input();
  const std::string_view b = take_input();
  Lowering::require(!sum.empty() && !b.empty());
  WideArithmetic arithmetic;
  if (a == "b1") {
    Lowering::require(sum == "s32" && b == a && terms == 256 && l.take("and") && l.take("popc"));
    arithmetic.kind = Kind::bits;
    return arithmetic;
  }
  const Type left = type_named(a);
  const Type right = type_named(b);
  Lowering::require(std::size_t{terms} * left.bits == 8 * line_term_bytes &&
                    (left.bits == 8 ? right.bits == 8 : a == b) &&
                    left.is_floating() == right.is_floating() &&
                    left.is_floating() == (sum != "s32"));
  if (!left.is_floating()) {
    arithmetic.kind = l.take("satfinite") ? Kind::saturating : Kind::wrapping;
  }
  arithmetic.a = left.format;
  arithmetic.b = right.format;
  arithmetic.sum = sum == "f16" ? Format::fp16 : Format::fp32;
  arithmetic.is_a_signed = left.is_signed();
  arithmetic.is_b_signed = right.is_signed();
  return arithmetic;
}

/// The operands after scale-d: the signs of A and B, and for 16-bit terms whether to transpose.
void take_options(Lowering& l, unsigned terms, ProductForm& form) {
  constexpr std::uint64_t minus_one = UINT64_MAX;
  std::size_t next = 4;
  const auto is_next = [&](std::uint64_t value) {
    const Operand& option = l.operand(next++);
    Lowering::require(option.kind == Operand::Kind::integer);
    return option.bits == value;
  };
  if (form.arithmetic.kind == WideArithmetic::Kind::floating) {
    form.negates_a = is_next(minus_one);
    form.negates_b = is_next(minus_one);
  }
  if (terms == 16) {
    form.transposes_a = !form.is_a_in_registers && is_next(1);
    form.transposes_b = is_next(1);
  }
  Lowering::require(next == l.operand_count());
}

/// Calls `emit` with as many of the registers as a step takes, and the place of the first.
template <class Emit>
void in_batches(const Registers& registers, Emit emit) {
  constexpr std::int64_t batch = 14;
  Lowering::require(std::ranges::none_of(registers, &Register::wide));
  for (std::int64_t first = 0; first < std::ssize(registers); first += batch) {
    const auto start = registers.begin() + first;
    emit(Registers(start, start + std::min(batch, std::ssize(registers) - first))).immediate =
        first;
  }
}

void lower_product(Lowering& l) {
  const Shape shape = take_wide_shape(l);
  ProductForm form{.arithmetic = take_arithmetic(l, shape.k)};
  l.require_all_taken();
  const Registers sums = l.targets();
  form.tiles = static_cast<std::uint8_t>(shape.n / tile_cols);
  form.is_a_in_registers = l.operand(1).kind == Operand::Kind::list;
  Lowering::require(sums.size() == shape.n / (form.arithmetic.sum == Format::fp16 ? 4 : 2));
  take_options(l, shape.k, form);

  if (form.is_a_in_registers) {
    const Registers a = l.sources(1, type_named("b32"));
    Lowering::require(a.size() == factor_registers);
    in_batches(a, [&](const Registers& some) -> Step& {
      return emit_for_warpgroup(l, stage_factor, some);
    });
  }
  in_batches(sums, [&](const Registers& some) -> Step& {
    return emit_for_warpgroup(l, stage_accumulators, some);
  });
  emit_for_warpgroup(
      l, join_product,
      {form.is_a_in_registers ? l.constant(0, true) : l.resized(l.source(1, "b64"), true)});
  emit_async(l, wait_for_warpgroup, {}, {}).flow = Flow::wait;
  Step& step = emit_async(l, run_product, {},
                          {l.resized(l.source(2, "b64"), true), l.resized(l.source(3), false)});
  std::memcpy(&step.immediate, &form, sizeof form);
  in_batches(sums, [&](const Registers& some) -> Step& {
    return emit_async(l, unstage_accumulators, some, {});
  });
  l.program().has_async_proxy = true;
}

void warpgroup_product(Lowering& l) {
  require_hopper(l);
  Lowering::require(l.take("sync") && l.take("aligned"));
  if (l.take("fence")) {
    emit_for_warpgroup(l, fence_products);
  } else if (l.take("commit_group")) {
    emit_for_warpgroup(l, commit_products);
  } else if (l.take("wait_group")) {
    emit_for_warpgroup(l, wait_for_products).immediate =
        static_cast<std::int64_t>(l.operand(0).bits);
  } else if (l.take("sp")) {
    throw unsupported("it has no sparse products");
  } else {
    Lowering::require(l.take("mma_async"));
    lower_product(l);
  }
}

/// ptxas chooses what a warp starts with, so one that has not said counts as having the least.
void take_registers(Warp& warp, const Step& step) {
  constexpr std::uint32_t least = 24;
  constexpr std::uint32_t pool = 65536 / warp_size;
  auto wanted = static_cast<std::uint32_t>(step.immediate);
  for (const Warp* other : warp.block->warps) {
    wanted += other == &warp
                  ? 0
                  : std::max(async_of(*other).max_registers, least) * (other->living != 0 ? 1 : 0);
  }
  std::uint32_t& own = async_of(warp).max_registers;
  warp.must_wait = wanted > pool && std::cmp_greater(step.immediate, own);
  own = warp.must_wait ? own : static_cast<std::uint32_t>(step.immediate);
}

void set_max_registers(Lowering& l) {
  Lowering::require(!l.take_any({"inc", "dec"}).empty() && l.take("sync") && l.take("aligned") &&
                    l.take("u32"));
  Step& step = emit_async(l, take_registers, {}, {});
  step.flow = Flow::wait;
  step.immediate = static_cast<std::int64_t>(l.operand(0).bits);
}

}  // namespace

Opcodes warpgroup_opcodes() {
  return {{"wgmma", warpgroup_product}, {"setmaxnreg", set_max_registers}};
}

}  // namespace ulpgate::ptx
