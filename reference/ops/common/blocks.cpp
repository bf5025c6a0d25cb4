#include "reference/ops/common/blocks.h"

namespace ulpgate {

Array spread(const Array& scales, IntegerPair block, const Array& rows, Index cols) {
  const auto blocks_of = [](const Array& places, Index extent) {
    std::vector<Index> blocks;
    for (const double place : places.row(0)) {
      blocks.push_back(extent < 0 ? 0 : static_cast<Index>(place) / extent);
    }
    return blocks;
  };
  return columns_at(rows_at(scales, blocks_of(rows, block[0])),
                    as_row(blocks_of(numbers_below(cols), block[1])));
}

Array with_pairs_swapped(const Array& values) {
  const Index last = values.cols() - 1;
  return columns_at(values, map(numbers_below(values.cols()), [=](double col) {
                      const auto own = static_cast<Index>(col);
                      return static_cast<double>(std::min(own + 1 - own % 2 * 2, last));
                    }));
}

}  // namespace ulpgate
