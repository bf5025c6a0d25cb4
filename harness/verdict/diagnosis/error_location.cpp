#include <algorithm>
#include <numeric>

#include "harness/verdict/diagnosis/diagnosis.h"

namespace ulpgate {
namespace {

/// The coordinates of wrong elements along one axis.
struct Reach {
  Index first = -1;
  Index last = -1;
  Index step = 0;

  void add(Index coordinate) {
    if (first < 0) {
      first = last = coordinate;
    }
    step = step == 1 ? 1 : std::gcd(step, coordinate - first);
    first = std::min(first, coordinate);
    last = std::max(last, coordinate);
  }
  /// A few coordinates share a step by chance.
  [[nodiscard]] Index pattern() const { return step > 1 && (last - first) / step >= 7 ? step : 1; }
  [[nodiscard]] double places() const {
    const Index count = (last - first) / pattern() + 1;
    return static_cast<double>(count);
  }
};

/// A GPU's own NaN has no sign bit, so this one is from the fill.
bool is_unwritten(const Tensor& out, Index flat) {
  const std::size_t width = bytes_of(out.format());
  return std::ranges::all_of(out.bytes().subspan(static_cast<std::size_t>(flat) * width, width),
                             [](std::byte byte) { return byte == std::byte{0xff}; });
}

/// How many wrong elements are wrong in each pattern, from the most telling one on.
using Tally = std::array<Index, static_cast<std::size_t>(ErrorPattern::mixed)>;

void add_manners(double value, double reference, bool is_fill, Tally& tally) {
  const std::array<std::pair<ErrorPattern, bool>, 7> holds = {{
      {ErrorPattern::unwritten, is_fill},
      {ErrorPattern::non_finite, !std::isfinite(value)},
      {ErrorPattern::zero, value == 0},
      {ErrorPattern::too_small, std::abs(value) < std::abs(reference)},
      {ErrorPattern::too_large, std::abs(value) > std::abs(reference)},
      {ErrorPattern::too_low, value < reference},
      {ErrorPattern::too_high, value > reference},
  }};
  for (const auto& [pattern, is_so] : holds) {
    tally.at(static_cast<std::size_t>(pattern)) += is_so ? 1 : 0;
  }
}

ErrorPattern shared_manner(const Tally& tally, Index wrong) {
  constexpr Index fewest_for_a_side = 16;
  for (std::size_t number = 0; const Index count : tally) {
    const auto pattern = static_cast<ErrorPattern>(number++);
    if (count == wrong && (pattern < ErrorPattern::too_small || wrong >= fewest_for_a_side)) {
      return pattern;
    }
  }
  return ErrorPattern::mixed;
}

}  // namespace

ErrorLocation locate_errors(const OutputForm& form, const WrongRows& visit_wrong_rows,
                            const Tensor& out, bool was_filled) {
  const Tensor shaped = out.reshaped(form.shape);
  const Shape& shape = shaped.shape();
  ErrorLocation found;
  std::vector<Reach> reaches(shape.size());
  Tally tally{};
  Index gross = 0;
  visit_wrong_rows([&](Index row, auto values, auto reference, auto shares) {
    const Index before = found.elements;
    for (std::size_t j = 0; j < values.size(); ++j) {
      if (const auto col = static_cast<Index>(j); shares[j] > 1) {
        ++found.elements;
        gross += shares[j] > 3 ? 1 : 0;
        reaches.back().add(col);
        add_manners(values[j], reference[j],
                    was_filled && is_unwritten(out, row * shaped.cols() + col), tally);
      }
    }
    const Shape place = found.elements > before ? shaped.coordinates(row * shaped.cols()) : Shape();
    for (std::size_t axis = 0; axis + 1 < place.size(); ++axis) {
      reaches[axis].add(place[axis]);
    }
  });
  // Where most are just beyond their bounds, they are the tail of an error that is everywhere.
  if (2 * gross <= found.elements) {
    return {};
  }
  found.pattern = shared_manner(tally, found.elements);
  double box = 1;
  for (const Reach& reach : reaches) {
    box *= reach.places();
  }
  const bool is_dense = 2 * static_cast<double>(found.elements) >= box;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Reach& reach = reaches[axis];
    const double share = reach.places() / static_cast<double>(shape[axis]);
    if (share <= 0.5 || (share < 1 && is_dense)) {
      found.ranges.push_back(
          {form.dimensions[axis], reach.first, reach.last, reach.pattern(), shape[axis]});
    }
  }
  return found;
}

}  // namespace ulpgate
