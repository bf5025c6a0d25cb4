#include "harness/verdict/budget/row_statistics.h"

#include "harness/verdict/budget/statistics.h"
#include "reference/backend/elementwise.h"

namespace ulpgate {
namespace {

/// Of the costly part: how many noisy and how many drifting replays are enough to run.
constexpr std::uint64_t few_replays = 4;
/// Multiples of 64, at which the directions of a drift start over.
constexpr int forward_step = 1 << 10;
constexpr int statistics_step = 1 << 11;

/// The costly part's result in each arithmetic, from few runs. A later noisy replay takes an
/// earlier one's errors, and reverses those of half of the rows. A gradient sums over many rows, so
/// its variance is still well estimated.
class ForwardPass {
 public:
  ForwardPass(const Formula& formula, const Slice& slice, std::optional<Care> care, Index place,
              Format storage, std::uint64_t real_replays)
      : run_(formula, slice, care, place, forward_step),
        labels_(column_range(run_.reference(), 0, 1)),
        storage_(storage),
        real_replays_(real_replays) {}

  [[nodiscard]] const Array& reference() const { return run_.reference(); }

  Array of(const Replay& wanted) {
    Replay real = wanted;
    real.number %= real_replays_;
    std::erase_if(real.roundings.points, [&](const std::string& point) {
      return point != tf32_point && point != partial_sums_point && !run_.points().contains(point);
    });
    const auto [known, is_new] = results_.try_emplace(real);
    if (is_new) {
      known->second = run_.replay(real);
    }
    if (wanted.kind != ReplayKind::noisy || wanted.number < real_replays_) {
      return known->second;
    }
    return elementwise(
        functions::Reverse{layout(storage_), random_bits(wanted.number, forward_step - 1)},
        known->second, reference(), labels_);
  }

 private:
  BlockRun run_;
  Array labels_;  ///< equal rows must go the same way
  Format storage_;
  std::uint64_t real_replays_;
  std::map<Replay, Array> results_;
};

/// The exact ones, and then each replay's.
std::vector<Array> statistics_of_block(const Op& op, const Statistics& statistics,
                                       const Slicer& summed, const Rows& block,
                                       std::span<const Replay> replays,
                                       std::uint64_t real_replays) {
  Slice slice = summed.slice(block);
  if (op.trim != nullptr) {
    op.trim(slice);
  }
  const std::optional<Care> care = replays.empty() ? std::nullopt : std::optional(Care::full);
  std::optional<ForwardPass> forward;
  if (statistics.forward) {
    forward.emplace(statistics.forward, slice, care, block.front(),
                    storage_format(summed.problem()), real_replays);
    slice.inputs["forward"] = forward->reference();
  }
  const BlockRun run(statistics.formula, slice, care, block.front(), statistics_step);
  std::vector<Array> results = {run.reference()};
  for (const Replay& replay : replays) {
    results.push_back(run.replay(replay, "forward", forward ? forward->of(replay) : Array()));
  }
  return results;
}

}  // namespace

RowStatistics row_statistics(const Op& op, const Slicer& slicer, Index group,
                             std::span<const Replay> replays) {
  const Slicer* summed = slicer.summed();
  if (summed == nullptr || !op.statistics || !op.statistics->formula) {
    return {};
  }
  const Statistics& statistics = *op.statistics;
  const Index matrices = summed->groups().count() / slicer.groups().count();
  const Rows rows = summed->groups().rows_of(group * matrices, matrices);
  if (rows.empty()) {
    return {};
  }
  const std::vector<Rows> blocks = summed->blocks(rows);
  // Each element of a vector, such as a head's sink, sums over its own share of the rows.
  const Index summed_rows = std::ssize(rows) / (op.output_role == Role::shared ? slicer.cols() : 1);
  const std::uint64_t real_replays = summed_rows < min_summed_rows ? noise_replays : few_replays;
  std::vector<std::vector<Array>> by_replay(1 + replays.size(), std::vector<Array>(blocks.size()));
  for_each_on(slicer.backend(), blocks.size(), [&](std::size_t number) {
    for (std::size_t i = 0; const Array& result : statistics_of_block(
                                op, statistics, *summed, blocks[number], replays, real_replays)) {
      by_replay[i++][number] = result;
    }
  });
  RowStatistics result{stacked(by_replay.front()), {}};
  for (std::size_t i = 0; i < replays.size(); ++i) {
    result.replayed[replays[i]] = stacked(by_replay[i + 1]);
  }
  return result;
}

void SharedStatistics::prepare(const Slicer& slicer, const std::vector<Replay>& replays) {
  if (replays == replays_) {
    return;
  }
  groups_.assign(static_cast<std::size_t>(slicer.groups().count()), {});
  for_each_on(slicer.backend(), groups_.size(), [&](std::size_t group) {
    groups_[group] =
        row_statistics(*slicer.problem().op, slicer, static_cast<Index>(group), replays);
  });
  replays_ = replays;
}

}  // namespace ulpgate
