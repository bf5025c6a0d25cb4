#include "harness/verdict/rules/recipe.h"

#include "harness/verdict/budget/accuracy.h"
#include "reference/arithmetic/replay.h"
#include "reference/backend/elementwise.h"

namespace ulpgate {
namespace {

// Nine standard deviations of a left-to-right sum, which is the noisiest order.
constexpr double accumulator_noise_widths = 3;
constexpr int max_steps_tried = 8;

Departures departures_in_block(const Slicer& slicer, const Recipe& recipe, const Rows& block,
                               const Tensor& out) {
  const Problem& problem = slicer.problem();
  const Layout format = layout(problem.dtype);
  const Roundings roundings{storage_format(problem), recipe.points};
  const Slice slice = slicer.slice(block);
  const Array actual = out.gather(block);
  ExactRun survey(Care::full);
  const Array reference = problem.op->formula(survey, slice);
  Rounded rounded(survey, roundings);
  const Array noiseless = problem.op->formula(rounded, slice);

  auto [low, is_outside] = elementwise(functions::FirstReach{format}, actual, noiseless, reference);
  Array high = low;
  Departures departures;
  // The result is monotonic in the error of each step, so its extremes lie at the corners.
  std::uint64_t corners = 1;
  for (std::uint64_t corner = 0;; ++corner) {
    departures.count = static_cast<Index>(reduce_all(functions::Total(), is_outside)[0]);
    if (departures.count == 0 || corner == corners) {
      break;
    }
    Drift drift(survey, roundings, corner, accumulator_noise_widths);
    std::tie(low, high, is_outside) =
        std::tuple_cat(elementwise(functions::Reach{format}, actual,
                                   problem.op->formula(drift, slice), low, high, is_outside));
    corners = 1ULL << static_cast<unsigned>(std::min(drift.steps(), max_steps_tried));
  }
  if (departures.count > 0 && out.backend() == nullptr) {
    const Array distances = distances_of(problem.dtype, actual, noiseless, reference);
    offer_each(block, where(is_outside, distances, 0), 0, departures.worst);
  }
  return departures;
}

}  // namespace

Departures find_departures(const Slicer& slicer, const Recipe& recipe, const Rows& rows,
                           const Tensor& out) {
  const std::vector<Rows> blocks = slicer.blocks(rows);
  std::vector<Departures> parts(blocks.size());
  for_each_on(slicer.backend(), blocks.size(), [&](std::size_t number) {
    parts[number] = departures_in_block(slicer, recipe, blocks[number], out);
  });
  Departures all;
  for (const Departures& part : parts) {
    all.count += part.count;
    all.worst.merge(part.worst);
  }
  return all;
}

}  // namespace ulpgate
