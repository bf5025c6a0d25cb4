#include "reference/cases/bands.h"

#include <algorithm>

namespace ulpgate {
namespace {

/// Sizes above `low`, up to twice that: just past it, the power of two, just short of that, a
/// multiple of any tile, and twice an odd number. Each pair has an odd and an even one.
std::vector<Index> sizes_in_band(Index low) {
  if (low < 4) {
    return {low + 1, 2 * low, std::max(2 * low - 1, low + 1), 2 * low, 2 * low};
  }
  return {low + 1, 2 * low, 2 * low - 1, low + low / 2, low + low / 8 * 2 + (low == 8 ? 0 : 2)};
}

/// An odd and an even size near the bottom of the band, where cases are cheapest.
std::vector<Index> cheap_sizes_in_band(Index low) {
  return {low + 1, low + std::max<Index>(low / 8, 2)};
}

Case band_case(const Op& form, const SizeSweep& sweep, Case each, Sizes swept, const Sizes& plain) {
  each.purpose = Purpose::sizes;
  each.swept = sweep.dimension;
  each.name += sweep.dimension + std::to_string(swept.at(sweep.dimension));
  if (!sweep.partner.empty()) {
    each.name += "_" + sweep.partner + std::to_string(swept.at(sweep.partner));
  }
  // A size that the variant names does not follow the swept one.
  swept.merge(each.sizes);
  each.sizes = resized(form, plain, swept);
  return each;
}

void add_cases(const Op& op, const SizeSweep& sweep, const Sizes& plain, std::vector<Case>& cases) {
  constexpr Index last_partner_band = 2048;
  const SizeSweep::Reach reach = op.is_backward() ? sweep.backward : sweep.forward;
  std::size_t band = 0;
  for (Index low = sweep.first; low < reach.last; low *= 2, ++band) {
    const bool is_thorough = low < reach.thorough;
    const std::vector<Index> sizes = is_thorough ? sizes_in_band(low) : cheap_sizes_in_band(low);
    for (std::size_t kind = 0; kind < sizes.size(); ++kind) {
      // In a thorough band, each of two variants meets an odd and an even size.
      const std::size_t turn = band + (is_thorough ? kind / 2 : kind);
      Case each = sweep.variants[turn % sweep.variants.size()];
      if (op.is_backward()) {
        each.features.insert(backward_feature);
      }
      const Op* form = find_form(op, each.features);
      if (form == nullptr) {
        continue;
      }
      Sizes swept = {{sweep.dimension, sizes[kind]}};
      if (!sweep.partner.empty()) {
        const Index other = std::min(sweep.area / low, last_partner_band);
        swept[sweep.partner] = other == 0 ? 1 : sizes_in_band(other).at((kind + 2) % 5);
      }
      Sizes usual = plain;
      usual.insert(each.sizes.begin(), each.sizes.end());
      each = band_case(*form, sweep, std::move(each), swept, usual);
      if (std::ranges::count(cases, each.name, &Case::name) == 0) {
        cases.push_back(std::move(each));
      }
    }
  }
}

}  // namespace

std::vector<Case> band_cases(const Op& op, const Sizes& plain) {
  std::vector<Case> cases;
  for (const SizeSweep& sweep : op.sweeps) {
    add_cases(op, sweep, plain, cases);
  }
  return cases;
}

}  // namespace ulpgate
