#include "harness/verdict/budget/replay_source.h"

#include <algorithm>
#include <set>

namespace ulpgate {

RowSample sample_rows(Index rows, Index width, Index group) {
  const Index wanted = std::clamp<Index>((1 << 17) / width, 48, 512);
  if (rows <= 2 * wanted) {
    return {rows_from(0, rows), {}};
  }
  // One row from each of `wanted` equal parts.
  RowSample sample;
  for (Index i = 0; i < wanted; ++i) {
    const Index first = i * rows / wanted;
    const auto length = static_cast<std::uint64_t>((i + 1) * rows / wanted - first);
    sample.random.push_back(
        first + static_cast<Index>(random_bits(0, static_cast<std::uint64_t>(i)) % length));
  }
  for (const Index row : std::set<Index>{0, 1, group - 1, rows - group, rows - 2, rows - 1}) {
    if (!std::ranges::binary_search(sample.random, row)) {
      sample.edges.push_back(row);
    }
  }
  return sample;
}

}  // namespace ulpgate
