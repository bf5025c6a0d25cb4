#include "harness/verdict/budget/row_flags.h"

#include "reference/backend/elementwise.h"

namespace ulpgate {
namespace {

constexpr Index run_length = 32;

template <class Function>
Array over_runs(const Function& function, const Array& scores) {
  const Index runs = scores.rows() / run_length;
  const Index rest = scores.rows() % run_length;
  std::vector<Array> parts;
  if (runs > 0) {
    parts.push_back(reduce_rows(function,
                                row_range(scores, 0, runs * run_length).reshaped(runs, run_length),
                                places_in(1, run_length)));
  }
  if (rest > 0) {
    parts.push_back(reduce_rows(function,
                                row_range(scores, runs * run_length, rest).reshaped(1, rest),
                                places_in(1, rest)));
  }
  return side_by_side(parts).on_host();
}

}  // namespace

Rows rows_above(const Rows& block, const Array& scores, double limit) {
  const Array flags = over_runs(functions::Above{limit}, scores);
  Rows rows;
  for (Index place = 0; const Index row : block) {
    if ((static_cast<std::uint64_t>(flags[place / run_length]) >>
             static_cast<unsigned>(place % run_length) &
         1U) != 0) {
      rows.push_back(row);
    }
    ++place;
  }
  return rows;
}

std::vector<std::pair<double, Index>> worst_of_runs(const Rows& block, const Array& scores) {
  const Array worst = over_runs(functions::Worst(), scores);
  std::vector<std::pair<double, Index>> ranked;
  for (Index run = 0; run < worst.size(); ++run) {
    const Index place = run * run_length + functions::Worst::place_in(worst[run]);
    // In fp32 the bits that held the place are gone, and equal scores are equal again.
    ranked.emplace_back(round_to(Format::fp32, worst[run]),
                        block.at(static_cast<std::size_t>(place)));
  }
  return ranked;
}

}  // namespace ulpgate
