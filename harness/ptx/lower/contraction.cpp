#include <algorithm>

#include "harness/ptx/instructions/all.h"
#include "harness/ptx/lower/draft.h"

namespace ulpgate::ptx {
namespace {

struct Usage {
  int writes = 0;
  int reads = 0;
  std::size_t writer = 0;
};

std::vector<Usage> count_usage(const Draft& draft) {
  std::vector<Usage> usage(draft.slots.size());
  for (std::size_t at = 0; at < draft.program.steps.size(); ++at) {
    const Step& step = draft.program.steps[at];
    for (std::size_t i = 0; i < step.count; ++i) {
      Usage& use = usage[step.operands.at(i)];
      ++(i < step.outputs ? use.writes : use.reads);
      use.writer = i < step.outputs ? at : use.writer;
    }
  }
  return usage;
}

/// Whether a step between the product and its use changes a factor.
bool changes_factors(const std::vector<Step>& steps, std::size_t product, std::size_t use) {
  for (std::size_t at = product + 1; at < use; ++at) {
    for (std::size_t i = 0; i < steps[at].outputs; ++i) {
      const std::uint32_t written = steps[at].operands.at(i);
      if (written == steps[product].operands[1] || written == steps[product].operands[2]) {
        return true;
      }
    }
  }
  return false;
}

template <class T>
Handler fused_handler(Fusion sum, bool product_first) {
  const auto plus = [](T a, T b, T c) { return std::fma(a, b, c); };
  const auto minus = [](T a, T b, T c) { return std::fma(a, b, -c); };
  const auto from = [](T a, T b, T c) { return std::fma(-a, b, c); };
  if (sum == Fusion::add) {
    return LanewiseOf<std::remove_const_t<decltype(plus)>>::run;
  }
  return product_first ? LanewiseOf<std::remove_const_t<decltype(minus)>>::run
                       : LanewiseOf<std::remove_const_t<decltype(from)>>::run;
}

/// A step on 16-bit values names its type in `immediate`, which is otherwise 0.
Handler fused_handler(const Draft& draft, const Step& sum, bool product_first) {
  if (sum.immediate != 0) {
    return fused_half_handler(sum, product_first);
  }
  return draft.slots[sum.operands[0]].wide ? fused_handler<double>(sum.fusion, product_first)
                                           : fused_handler<float>(sum.fusion, product_first);
}

}  // namespace

void contract(Draft& draft) {
  std::vector<Step>& steps = draft.program.steps;
  const std::vector<std::uint32_t> blocks = basic_blocks(steps);
  const std::vector<Usage> usage = count_usage(draft);
  for (std::size_t at = 0; at < steps.size(); ++at) {
    Step& sum = steps[at];
    for (std::size_t side = 1; side <= 2 && sum.fusion >= Fusion::add; ++side) {
      const Usage& use = usage[sum.operands.at(side)];
      const Step& product = steps[use.writer];
      if (use.writes != 1 || use.reads != 1 || product.fusion != Fusion::multiply ||
          product.guard != Step::unguarded || product.flush != sum.flush ||
          product.immediate != sum.immediate || use.writer > at ||
          blocks[use.writer] != blocks[at] || changes_factors(steps, use.writer, at)) {
        continue;
      }
      sum.handler = fused_handler(draft, sum, side == 1);
      sum.operands = {sum.operands[0], product.operands[1], product.operands[2],
                      sum.operands.at(3 - side)};
      sum.count = 4;
      sum.fusion = Fusion::none;
    }
  }
}

}  // namespace ulpgate::ptx
