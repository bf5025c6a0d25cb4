#include "harness/verdict/rules/recipe.h"

#include "harness/base/parallel.h"
#include "reference/arithmetic/replay.h"

namespace ulpgate {
namespace {

// Nine standard deviations of a left-to-right sum, which is the noisiest order.
constexpr double accumulator_noise_widths = 3;
constexpr int max_steps_tried = 8;

/// An element that differs from the noiseless value, and the range that noise has reached so far.
struct OpenElement {
  Index place;
  double noiseless;
  double low;
  double high;
};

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

  std::vector<OpenElement> open;
  for (Index i = 0; i < actual.size(); ++i) {
    const double value = round_to(format, noiseless[i]);
    const bool overflows = std::isnan(value) && std::isfinite(reference[i]);
    if (!overflows && ulp_distance(format, actual[i], value) != 0) {
      open.push_back({i, value, value, value});
    }
  }
  // The result is monotonic in the error of each step, so its extremes lie at the corners.
  std::uint64_t corners = 1;
  for (std::uint64_t corner = 0; corner < corners && !open.empty(); ++corner) {
    Drift drift(survey, roundings, corner, accumulator_noise_widths);
    const Array pushed = problem.op->formula(drift, slice);
    corners = 1ULL << static_cast<unsigned>(std::min(drift.steps(), max_steps_tried));
    for (OpenElement& element : open) {
      element.low = std::min(element.low, round_to(format, pushed[element.place]));
      element.high = std::max(element.high, round_to(format, pushed[element.place]));
    }
    std::erase_if(open, [&](const OpenElement& element) {
      return element.low <= actual[element.place] && actual[element.place] <= element.high;
    });
  }

  Departures departures{std::ssize(open), {}};
  for (const OpenElement& element : open) {
    const Index row = block[static_cast<std::size_t>(element.place / actual.cols())];
    departures.worst.offer(row * actual.cols() + element.place % actual.cols(),
                           ulp_distance(format, actual[element.place], element.noiseless));
  }
  return departures;
}

}  // namespace

Array run_recipe(const Slicer& slicer, const Recipe& recipe) {
  const Problem& problem = slicer.problem();
  return slicer.sweep([&](const Slice& slice, Index /*first_row*/) {
    ExactRun survey(Care::rough);
    problem.op->formula(survey, slice);
    Rounded rounded(survey, {storage_format(problem), recipe.points});
    return problem.op->formula(rounded, slice);
  });
}

Departures find_departures(const Slicer& slicer, const Recipe& recipe, const Rows& rows,
                           const Tensor& out) {
  const std::vector<Rows> blocks = slicer.blocks(rows);
  std::vector<Departures> parts(blocks.size());
  parallel_for(blocks.size(), [&](std::size_t number) {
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
