#include "harness/verdict/budget/accuracy.h"

#include "reference/backend/elementwise.h"

namespace ulpgate {
namespace {

/// One long row suits the host, and many rows a GPU.
Array for_totals(const Array& a) {
  return a.backend() == nullptr ? a.reshaped(1, a.size()) : a;
}

}  // namespace

UlpCounts& UlpCounts::operator+=(const UlpCounts& other) {
  accuracy += other.accuracy;
  beyond += other.beyond;
  overflows += other.overflows;
  worst.merge(other.worst);
  return *this;
}

Array distances_of(Format dtype, const Array& values, const Array& expected,
                   const Array& reference) {
  return dtype == Format::fp64
             ? elementwise(functions::Distance<true>{layout(dtype)}, values, expected, reference)
             : elementwise(functions::Distance<false>{layout(dtype)}, values, expected, reference);
}

void offer_each(const Rows& block, const Array& badness, double limit, WorstElements& worst) {
  for (Index place = 0; const Index row : block) {
    for (Index flat = row * badness.cols(); const double value : badness.row(place++)) {
      worst.offer(flat++, value > limit ? value : 0);
    }
  }
}

UlpCounts compare_block(Format dtype, const Rows& block, const Array& values, const Array& expected,
                        const Array& reference, double allowed_ulp) {
  using functions::Measure;
  const Layout format = layout(dtype);
  const Array distances = distances_of(dtype, values, expected, reference);
  const Array sums =
      reduce_all(Measure{format}, for_totals(distances), for_totals(values), for_totals(expected));
  const double largest = sums[Measure::max_ulp];
  const auto count_up_to = [&](double limit) {
    if (limit >= largest) {
      return values.size();
    }
    if (limit == 0 || limit == 1) {
      return static_cast<Index>(sums[limit == 0 ? Measure::up_to_zero : Measure::up_to_one]);
    }
    return static_cast<Index>(reduce_all(functions::CountUpTo{limit}, for_totals(distances))[0]);
  };
  UlpCounts result;
  result.overflows = static_cast<Index>(sums[Measure::missing]);
  Accuracy& accuracy = result.accuracy;
  accuracy.elements = values.size() - result.overflows;
  Index binned = result.overflows;
  for (std::size_t bin = 0; bin < ulp_bin_limits.size(); ++bin) {
    accuracy.histogram.at(bin) = count_up_to(ulp_bin_limits.at(bin)) - binned;
    binned += accuracy.histogram.at(bin);
  }
  accuracy.correctly_rounded = accuracy.histogram[0];
  accuracy.max_ulp = std::max(largest, 0.0);
  accuracy.non_finite = values.size() - count_up_to(std::numeric_limits<double>::max());
  accuracy.outward_error = sums[Measure::outward];
  accuracy.ulps = sums[Measure::ulps];
  result.beyond = values.size() - count_up_to(allowed_ulp);
  if (result.beyond > 0 && distances.backend() == nullptr) {
    offer_each(block, distances, allowed_ulp, result.worst);
  }
  return result;
}

}  // namespace ulpgate
