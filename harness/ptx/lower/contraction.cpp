// The rewritings by which ptxas changes a kernel's bits. The rules were read off the machine code
// that ptxas 13.0 gives for small programs.
#include <algorithm>

#include "harness/ptx/instructions/all.h"
#include "harness/ptx/lower/dataflow.h"

namespace ulpgate::ptx {
namespace {

/// Whether ptxas expands the instruction into code with a branch, or treats it as if it had one.
bool ends_machine_block(std::string_view name) {
  constexpr std::array starts = {"div.r",   "rcp.r",   "sqrt.r", "div.s", "rem.s",
                                 "div.u64", "rem.u64", "membar", "fence", "rsqrt.approx.f64"};
  return std::ranges::any_of(starts, [&](const char* start) { return name.starts_with(start); });
}

/// For each step, the number of its basic block as ptxas has them when it contracts. It has then
/// put a branch around each guarded instruction that does more than compute.
std::vector<std::uint32_t> machine_blocks(const Program& program, const Dataflow& flow) {
  std::vector<std::uint32_t> blocks = basic_blocks(program.steps);
  std::uint32_t splits = 0;
  std::uint32_t origin = 0;
  for (std::size_t at = 0; at < program.steps.size(); ++at) {
    const Step& step = program.steps[at];
    // By origins, since an instruction may have no step.
    for (; origin <= step.origin; ++origin) {
      splits += ends_machine_block(program.origins[origin].text) ? 1 : 0;
    }
    splits += flow.has_fixed_guard(at) || only_computes(step) ? 0 : 1;
    blocks[at] += splits;
  }
  return blocks;
}

template <class T, bool NegatesProduct, bool NegatesAddend>
struct SignedFma {
  T operator()(T a, T b, T c) const {
    return std::fma(NegatesProduct ? -a : a, b, NegatesAddend ? -c : c);
  }
};

template <class T>
Handler signed_fma_handler(bool negates_product, bool negates_addend) {
  if (negates_product) {
    return negates_addend ? LanewiseOf<SignedFma<T, true, true>>::run
                          : LanewiseOf<SignedFma<T, true, false>>::run;
  }
  return negates_addend ? LanewiseOf<SignedFma<T, false, true>>::run
                        : LanewiseOf<SignedFma<T, false, false>>::run;
}

template <class T>
struct Identity {
  T operator()(T x) const { return x; }
};

/// Chooses the sums that take in a product, and rewrites them.
class Contraction {
 public:
  Contraction(Draft& draft, const Dataflow& flow)
      : draft_(draft),
        steps_(draft.program.steps),
        flow_(flow),
        blocks_(machine_blocks(draft.program, flow)) {}

  void run() {
    for (std::size_t at = 0; at < steps_.size(); ++at) {
      if (steps_[at].fusion == Fusion::multiply) {
        offer(at);
      }
    }
    choose(true);
    choose(false);
    insert_copies();
  }

 private:
  struct Product {
    std::size_t uses = 0;
    /// A sum has fused its other operand, so this one must be computed anyway.
    bool is_addend = false;
  };
  /// An operand of a sum that is a product.
  struct Term {
    std::size_t product;
    std::size_t side;  ///< 1 or 2
    bool is_negated;
  };
  using SumTerms = std::vector<std::pair<std::size_t, Term>>;

  /// Offers the product to the sums that read it, if nothing else does.
  void offer(std::size_t product) {
    const auto [earlier, later] =
        std::minmax({flow_.known({product, 1}), flow_.known({product, 2})});
    // A constant or a parameter needs no register, so its product may move to another block. A
    // recursive call would not save the copy of the other factor.
    const bool may_move = earlier != Known::at_run_time && draft_.program.routines.empty();
    SumTerms found;
    if (later == Known::at_compile_time || !find_sums(product, product, false, may_move, found)) {
      return;
    }
    products_[product].uses = found.size();
    for (const auto& [sum, term] : found) {
      terms_[sum].push_back(term);
    }
  }

  /// Follows `value`, which is the product or a copy of it. False if it has any other use.
  bool find_sums(std::size_t product, std::size_t value, bool is_negated, bool may_move,
                 SumTerms& found) const {
    const Step& multiply = steps_[product];
    const auto is_fusible = [&](Dataflow::Read read) {
      const Step& user = steps_[read.step];
      const bool is_near = blocks_[read.step] == blocks_[product];
      const bool negates = user.fusion == Fusion::negate && multiply.immediate == 0 &&
                           (multiply.flush || !user.flush);
      if (user.fusion == Fusion::copy || negates) {
        return is_near && find_sums(product, read.step, is_negated != negates, may_move, found);
      }
      const bool is_sum = user.fusion == Fusion::add || user.fusion == Fusion::subtract;
      const bool is_doubled =
          std::ranges::count(found, read.step, &SumTerms::value_type::first) > 0;
      found.push_back({read.step, {product, read.operand, is_negated}});
      return is_sum && !is_doubled && (is_near || may_move) && user.flush == multiply.flush &&
             user.immediate == multiply.immediate;
    };
    return steps_[value].guard == Step::unguarded && !flow_.escapes(value) &&
           std::ranges::all_of(flow_.reads_of(value), is_fusible);
  }

  /// Each sum in turn takes the product with fewer uses, or else its first operand.
  void choose(bool single_uses_only) {
    for (auto& [sum, terms] : terms_) {
      std::erase_if(terms, [&](const Term& term) { return products_[term.product].is_addend; });
      const auto best = std::ranges::min_element(terms, {}, [&](const Term& term) {
        return std::pair(products_[term.product].uses, term.side);
      });
      if (best == terms.end() || (single_uses_only && products_[best->product].uses > 1)) {
        continue;
      }
      fuse(sum, *best);
      for (const Term& term : terms) {
        products_[term.product].is_addend = term.product != best->product;
      }
      terms.clear();
    }
  }

  void fuse(std::size_t at, const Term& term) {
    Step& sum = steps_[at];
    const bool subtracts = sum.fusion == Fusion::subtract;
    const bool negates_product = term.is_negated != (subtracts && term.side == 2);
    const bool negates_addend = subtracts && term.side == 1;
    // A step on 16-bit values names its type in `immediate`, which is otherwise 0.
    if (sum.immediate != 0) {
      sum.handler = fused_half_handler(sum, term.side == 1);
    } else {
      sum.handler = sum.writes_wide ? signed_fma_handler<double>(negates_product, negates_addend)
                                    : signed_fma_handler<float>(negates_product, negates_addend);
    }
    sum.operands = {sum.operands[0], factor({term.product, 1}, at), factor({term.product, 2}, at),
                    sum.operands.at(3 - term.side)};
    sum.count = 4;
    sum.fusion = Fusion::none;
  }

  /// A register in which `sum` finds the factor as the product read it.
  std::uint32_t factor(Dataflow::Read read, std::size_t sum) {
    const std::uint32_t number = steps_[read.step].operands.at(read.operand);
    const auto writes_it = [&](const Step& step) {
      return std::count(step.operands.begin(), step.operands.begin() + step.outputs, number) > 0;
    };
    if (draft_.slots[number].life == Draft::Life::fixed ||
        (blocks_[read.step] == blocks_[sum] &&
         std::none_of(&steps_[read.step], &steps_[sum], writes_it))) {
      return number;
    }
    const bool wide = draft_.slots[number].wide;
    const Step copy = {.handler = wide ? LanewiseOf<Identity<std::uint64_t>>::run
                                       : LanewiseOf<Identity<std::uint32_t>>::run,
                       .operands = {draft_.add(wide, Draft::Life::declared).number, number},
                       .origin = steps_[read.step].origin,
                       .outputs = 1,
                       .count = 2,
                       .writes_wide = wide};
    copies_.emplace(read.step, copy);
    return copy.operands[0];
  }

  void insert_copies() {
    std::vector<Step> steps;
    std::vector<std::int64_t> moved_to;
    auto copy = copies_.begin();
    for (std::size_t at = 0; at < steps_.size(); ++at) {
      moved_to.push_back(std::ssize(steps));
      for (; copy != copies_.end() && copy->first == at; ++copy) {
        steps.push_back(copy->second);
      }
      steps.push_back(steps_[at]);
    }
    moved_to.push_back(std::ssize(steps));
    for (Step& step : steps) {
      if (step.flow == Flow::branch) {
        step.immediate = moved_to[static_cast<std::size_t>(step.immediate)];
      }
    }
    steps_ = std::move(steps);
  }

  Draft& draft_;
  std::vector<Step>& steps_;
  const Dataflow& flow_;
  std::vector<std::uint32_t> blocks_;
  std::map<std::size_t, Product> products_;         ///< by step
  std::map<std::size_t, std::vector<Term>> terms_;  ///< by the step of their sum
  std::multimap<std::size_t, Step> copies_;         ///< by the step that they go before
};

}  // namespace

void rewrite_as_ptxas(Draft& draft, bool contracts) {
  const Dataflow flow(draft);
  for (std::size_t at = 0; at < draft.program.steps.size(); ++at) {
    Step& step = draft.program.steps[at];
    if (step.fusion == Fusion::approximate && flow.known({at, 1}) == Known::at_compile_time) {
      step.handler = folded_handler(step);
    }
  }
  if (contracts) {
    Contraction(draft, flow).run();
  }
}

}  // namespace ulpgate::ptx
