#include "reference/backend/cpu.h"
#include "reference/numbers/vectorise.h"

namespace ulpgate {
namespace {

/// The loop vectorises only with the format as a constant.
template <Format Of>
ULPGATE_VECTORISED void copy_rows(const Gather& work) {
  const Gather source{work.source, Of};
  for (Index row = 0; row < work.rows; ++row) {
    const Index first = Gather::chosen(work.row_numbers, row) * work.row_step;
    double* out = work.out + row * work.out_row_step;
    for (Index col = 0, cols = work.cols; col < cols; ++col) {
      out[col] = source.value_at(first + col);
    }
  }
}

constexpr auto row_copiers = []<std::size_t... Number>(std::index_sequence<Number...>) {
  return std::array{copy_rows<static_cast<Format>(Number)>...};
}(std::make_index_sequence<format_count>());

/// In bands, so that each cache line is read and written whole.
void transpose(const Gather& work) {
  constexpr Index band = 8;
  const auto* source = static_cast<const double*>(work.source);
  for (Index first = 0; first < work.cols; first += band) {
    const Index end = std::min(first + band, work.cols);
    for (Index row = 0; row < work.rows; ++row) {
      for (Index col = first; col < end; ++col) {
        work.out[row * work.out_row_step + col] = source[col * work.col_step + row];
      }
    }
  }
}

}  // namespace

void run_on_cpu(const Gather& work) {
  if (work.col_step == 1 && work.col_numbers == nullptr) {
    row_copiers.at(static_cast<std::size_t>(work.format))(work);
  } else if (work.format == Format::fp64 && work.row_step == 1 && work.col_numbers == nullptr &&
             work.row_numbers == nullptr) {
    transpose(work);
  } else {
    for (Index row = 0; row < work.rows; ++row) {
      for (Index col = 0; col < work.cols; ++col) {
        work.out[row * work.out_row_step + col] = work.at(row, col);
      }
    }
  }
}

}  // namespace ulpgate
