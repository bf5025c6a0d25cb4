#include "harness/verdict/budget/replays.h"

#include <algorithm>
#include <iterator>

#include "harness/verdict/budget/statistics.h"

namespace ulpgate {
namespace {

Points common(const Points& a, const Points& b) {
  Points result;
  std::ranges::set_intersection(a, b, std::inserter(result, result.end()));
  return result;
}

/// The reference, and then each replay's result.
std::vector<Array> run_block(const Op& op, const Slicer& slicer, const Rows& block,
                             std::span<const Replay> replays, const RowStatistics* given) {
  const RowStatistics statistics =
      given == nullptr ? row_statistics(op, slicer, slicer.group_of(block), replays) : *given;
  std::vector<std::vector<Array>> parts(1 + replays.size(), std::vector<Array>(slicer.parts()));
  for_each_on(slicer.backend(), slicer.parts(), [&](std::size_t part) {
    const BlockRun run(op.formula, slice_for(op, slicer, block, part, statistics, replays.empty()),
                       replays.empty() ? std::nullopt : std::optional(Care::full),
                       block.front() + static_cast<Index>(part));
    parts.front()[part] = run.reference();
    for_each_on(slicer.backend(), replays.size(), [&](std::size_t i) {
      parts[i + 1][part] = run.replay(replays[i], "row_statistics", statistics.of(replays[i]));
    });
  });
  std::vector<Array> results;
  std::ranges::transform(parts, std::back_inserter(results), side_by_side);
  return results;
}

}  // namespace

std::vector<Points> permitted_orders(const Op& op, const Points& allowed) {
  Points extra = allowed;
  const Points usual = default_points(op);
  std::erase_if(extra, [&](const std::string& point) { return usual.contains(point); });
  std::set<Points> orders = {Points()};
  for (const Recipe& recipe : op.recipes) {
    Points order = common(recipe.points, allowed);
    orders.insert(order);
    order.insert(extra.begin(), extra.end());
    orders.insert(order);
  }
  return {orders.begin(), orders.end()};
}

Roundings noisiest_roundings(const Op& op, Format storage, const Points& allowed) {
  Roundings roundings{storage, allowed};
  for (const Point& point : op.points) {
    if (allowed.contains(point.instead_of)) {
      roundings.points.erase(point.name);
    }
  }
  return roundings;
}

ReplayPlan::ReplayPlan(const Problem& problem, const Points& allowed, bool is_rounding_noisy) {
  const Op& op = *problem.op;
  const Format storage = storage_format(problem);
  const Roundings noisiest =
      noisiest_roundings(op, storage, is_rounding_noisy ? allowed : Points());
  const Points tf32 = {std::string(tf32_point)};
  std::set<Replay> distinct;
  const auto add = [&](ReplayKind kind, std::uint64_t number, const Points& points) {
    // In fp32 the other points round nothing.
    const Points kept = storage == Format::fp32
                            ? common(points, {*tf32.begin(), std::string(short_accumulator_point),
                                              approximate_tanh_point})
                            : points;
    return *distinct.insert({kind, number, {storage, kept}}).first;
  };
  for (std::uint64_t number = 0; number < noise_replays; ++number) {
    noisy.push_back(add(ReplayKind::noisy, number, noisiest.points));
  }
  for (std::uint64_t number = 0; number < drift_replays; ++number) {
    drifted.push_back(add(ReplayKind::drifted, number, common(allowed, tf32)));
  }
  for (const Points& order : permitted_orders(op, allowed)) {
    permitted.push_back(add(ReplayKind::permitted, 0, order));
  }
  for (const Recipe& recipe : op.recipes) {
    named.push_back(recipe.name.empty()
                        ? std::nullopt
                        : std::optional(add(ReplayKind::permitted, 0, recipe.points)));
  }
  if (allowed.contains(short_accumulator_point)) {
    lossy = add(ReplayKind::lossy, 0, {});
  }
  all = {distinct.begin(), distinct.end()};
}

Replays ReplayPlan::collect(Array reference, const std::function<Array(const Replay&)>& run) const {
  const auto result_of = [&](const std::optional<Replay>& each) {
    return each ? run(*each) : Array();
  };
  Replays replays;
  replays.reference = std::move(reference);
  std::ranges::transform(noisy, std::back_inserter(replays.noisy), run);
  std::ranges::transform(drifted, std::back_inserter(replays.drifted), run);
  std::ranges::transform(permitted, std::back_inserter(replays.permitted), run);
  std::ranges::transform(named, std::back_inserter(replays.named), result_of);
  replays.lossy = result_of(lossy);
  return replays;
}

Slice slice_for(const Op& op, const Slicer& slicer, const Rows& block, std::size_t part,
                const RowStatistics& statistics, bool is_trimmed) {
  Slice slice = slicer.slice(block, part);
  if (statistics.exact.size() > 0) {
    slice.inputs["row_statistics"] = statistics.exact;
  }
  if (is_trimmed && op.trim != nullptr && op.output_role == Role::per_row) {
    op.trim(slice);
  }
  return slice;
}

Replays replay(const Op& op, const Slicer& slicer, const Rows& block, const ReplayPlan& plan,
               const RowStatistics* statistics) {
  const std::vector<Array> results = run_block(op, slicer, block, plan.all, statistics);
  return plan.collect(results.front(), [&](const Replay& each) {
    return results.at(
        1 + static_cast<std::size_t>(std::ranges::lower_bound(plan.all, each) - plan.all.begin()));
  });
}

Array run_exactly(const Op& op, const Slicer& slicer, const Rows& block,
                  const RowStatistics* statistics) {
  return run_block(op, slicer, block, {}, statistics).front();
}

Array run_exactly(const Slicer& slicer) {
  const Op& op = *slicer.problem().op;
  require_memory(op, slicer.problem().sizes,
                 8 * static_cast<double>(slicer.rows()) * static_cast<double>(slicer.cols()));
  Array whole(slicer.rows(), slicer.cols(), 0);  // some rows may be in no group
  for_each_on(slicer.backend(), static_cast<std::size_t>(slicer.groups().count()),
              [&](std::size_t number) {
                const auto group = static_cast<Index>(number);
                const RowStatistics statistics = row_statistics(op, slicer, group, {});
                const std::vector<Rows> blocks = slicer.blocks(slicer.groups().rows_of(group, 1));
                for_each_on(slicer.backend(), blocks.size(), [&](std::size_t i) {
                  const Array part = run_exactly(op, slicer, blocks[i], &statistics).on_host();
                  for (Index place = 0; const Index row : blocks[i]) {
                    std::ranges::copy(part.row(place++), whole.row(row).begin());
                  }
                });
              });
  return whole;
}

}  // namespace ulpgate
