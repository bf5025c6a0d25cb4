#include "harness/verdict/budget/replays.h"

#include <algorithm>
#include <iterator>

#include "harness/base/parallel.h"
#include "harness/verdict/budget/statistics.h"

namespace ulpgate {
namespace {

Points common(const Points& a, const Points& b) {
  Points result;
  std::ranges::set_intersection(a, b, std::inserter(result, result.end()));
  return result;
}

/// Each recipe without its forbidden points, and again with the points that were allowed on top.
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

}  // namespace

std::uint64_t drift_directions(std::size_t replay) {
  // Rows of a Hadamard matrix, repeated every 8 steps and then with the second 8 reversed: any two
  // nearby steps are pushed together in some replay and apart in another.
  constexpr std::array<std::uint64_t, drift_replays> rows = {0x0000, 0x55aa, 0xcccc, 0x9966,
                                                             0x0ff0, 0x5a5a, 0xc33c, 0x9696};
  return rows.at(replay) * 0x0001000100010001;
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

Replays replay(const Op& op, const Slicer& slicer, const Rows& block, const Points& allowed,
               bool is_rounding_noisy) {
  const Slice slice = slicer.slice(block);
  const Roundings noisiest =
      noisiest_roundings(*slicer.problem().op, storage_format(slicer.problem()),
                         is_rounding_noisy ? allowed : Points());
  const Format storage = noisiest.storage;
  ExactRun survey(Care::full);
  Replays replays;
  replays.reference = op.formula(survey, slice);

  // A permitted order is often a recipe too, and is run once.
  const std::vector<Points> permitted = permitted_orders(op, allowed);
  std::map<Points, Array> by_order;
  for (const Points& order : permitted) {
    by_order.try_emplace(order);
  }
  for (const Recipe& recipe : op.recipes) {
    by_order.try_emplace(recipe.points);
  }
  std::vector<std::pair<std::unique_ptr<Arithmetic>, Array*>> runs;
  runs.reserve(by_order.size() + noise_replays + drift_replays);
  for (auto& [order, result] : by_order) {
    runs.emplace_back(std::make_unique<Rounded>(survey, Roundings{storage, order}), &result);
  }
  replays.noisy.resize(noise_replays);
  for (std::size_t i = 0; i < replays.noisy.size(); ++i) {
    const auto place = static_cast<std::uint64_t>(block.front());
    runs.emplace_back(std::make_unique<Noise>(survey, noisiest, i, place), &replays.noisy[i]);
  }
  replays.drifted.resize(drift_replays);
  const Roundings of_products{storage, common(allowed, {std::string(tf32_point)})};
  for (std::size_t i = 0; i < replays.drifted.size(); ++i) {
    runs.emplace_back(std::make_unique<Drift>(survey, of_products, drift_directions(i)),
                      &replays.drifted[i]);
  }
  if (allowed.contains(short_accumulator_point)) {
    runs.emplace_back(std::make_unique<ShortAccumulator>(survey), &replays.lossy);
  }
  parallel_for(runs.size(),
               [&](std::size_t i) { *runs[i].second = op.formula(*runs[i].first, slice); });

  for (const Points& order : permitted) {
    replays.permitted.push_back(by_order.at(order));
  }
  for (const Recipe& recipe : op.recipes) {
    replays.named.push_back(by_order.at(recipe.points));
  }
  return replays;
}

void replay_until(const Slicer& slicer, const Rows& block, const Points& allowed,
                  const ReplayVisitor& is_enough) {
  constexpr std::uint64_t max_noisy = 12;
  const Op& op = *slicer.problem().op;
  Slice slice = slicer.slice(block);
  if (op.trim != nullptr && op.output_role == Role::per_row) {
    op.trim(slice);
  }
  const Roundings noisiest =
      noisiest_roundings(*slicer.problem().op, storage_format(slicer.problem()), allowed);
  ExactRun survey(Care::rough);
  op.formula(survey, slice);
  if (op.recipes_fix_bits && noisiest.storage != Format::fp32) {
    for (const Points& order : permitted_orders(op, allowed)) {
      Rounded rounded(survey, {noisiest.storage, order});
      if (!order.empty() && is_enough(op.formula(rounded, slice), false)) {
        return;
      }
    }
  }
  for (std::uint64_t seed = 1; seed <= max_noisy; ++seed) {
    Noise noise(survey, noisiest, seed, static_cast<std::uint64_t>(block.front()));
    if (is_enough(op.formula(noise, slice), true)) {
      return;
    }
  }
}

}  // namespace ulpgate
