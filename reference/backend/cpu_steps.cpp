// Each function has one vectorised loop over plain rows. An operand that is no such row is written
// out first, a tile at a time.
#include <span>
#include <utility>

#include "reference/backend/cpu.h"
#include "reference/backend/functions/list.h"
#include "reference/numbers/vectorise.h"

namespace ulpgate {
namespace {

constexpr Index tile_size = Step::max_lanes;

using Inputs = std::array<const double*, Step::max_operands>;
using Outputs = std::array<double*, Step::max_results>;

template <class Function, std::size_t... In, std::size_t... Out>
void over_elements(const Function& function, const Inputs in, Index first, const Outputs out,
                   Index count, std::index_sequence<In...> /*operands*/,
                   std::index_sequence<Out...> /*results*/) {
  constexpr functions::Signature signature = functions::signature_of<Function>;
#ifndef __clang__
#pragma GCC ivdep
#endif
  for (Index i = 0; i < count; ++i) {
    const auto results = functions::as_results(function(in[In][first + i]...));
    if constexpr (signature.is_reduction) {
      ((out[Out][i] = functions::combined(Out < signature.maxima, out[Out][i], results[Out])), ...);
    } else {
      ((out[Out][i] = results[Out]), ...);
    }
  }
}

/// A reduction's outputs are its lanes.
template <class Function>
ULPGATE_VECTORISED void loop_of(const Step& step, const Inputs& in, const Outputs& out,
                                Index count) {
  constexpr functions::Signature signature = functions::signature_of<Function>;
  const auto function = functions::function_of<Function>(step);
  const Index run = signature.is_reduction ? step.lanes() : count;
  for (Index first = 0; first < count; first += run) {
    over_elements(function, in, first, out, std::min(run, count - first),
                  std::make_index_sequence<signature.operands>(),
                  std::make_index_sequence<signature.results>());
  }
}

template <class... All>
constexpr auto loops_of(const std::tuple<All...>* /*list*/) {
  return std::array{loop_of<All>...};
}

constexpr auto loops = loops_of(static_cast<const functions::List*>(nullptr));

struct Tile {
  Index row;
  Index col;
  Index rows;
  Index cols;
};

ULPGATE_VECTORISED void write_out(const Operand operand, const Tile tile, double* values) {
  const auto cols = static_cast<int>(tile.cols);
  for (Index i = 0; i < tile.rows; ++i, values += cols) {
    const double first = operand.at(tile.row + i, tile.col);
    if (operand.col_step == 0) {
      std::fill_n(values, cols, first);
    } else if (operand.data != nullptr) {
      std::copy_n(operand.data + (tile.row + i) * operand.row_step + tile.col, cols, values);
    } else {
      for (int j = 0; j < cols; ++j) {
        values[j] = first + j;
      }
    }
  }
}

ULPGATE_VECTORISED double joined(bool is_maximum, double* lanes, int count) {
  for (int half = count / 2; half > 0; half /= 2) {
    for (int lane = 0; lane < half; ++lane) {
      lanes[lane] = functions::combined(is_maximum, lanes[lane], lanes[lane + half]);
    }
  }
  return lanes[0];
}

class TiledStep {
 public:
  explicit TiledStep(const Step& step)
      : step_(step), signature_(functions::signatures.at(step.function)) {
    written_from_.fill(-1);
  }

  void run() {
    const auto operands = std::span(step_.operands).first(signature_.operands);
    const auto all_are_plain = [&](Index rows) {
      return std::ranges::all_of(operands,
                                 [&](const Operand& each) { return is_plain(each, rows); });
    };
    const bool is_whole = all_are_plain(step_.rows);
    const Index width = all_are_plain(1) ? step_.cols : std::min(step_.cols, tile_size);
    const Index height =
        is_whole ? step_.rows : std::max<Index>(tile_size / std::max<Index>(width, 1), 1);
    for (Index row = 0; row < step_.rows; row += height) {
      Index col = 0;
      do {
        run_tile({row, col, std::min(height, step_.rows - row), std::min(width, step_.cols - col)});
        col += width;
      } while (col < step_.cols);
    }
  }

 private:
  /// Whether that many of its rows lie in memory as they are.
  [[nodiscard]] bool is_plain(const Operand& operand, Index rows) const {
    return operand.data != nullptr && (step_.cols == 1 || operand.col_step == 1) &&
           (rows == 1 || operand.row_step == step_.cols);
  }

  const double* values_of(std::size_t number, const Tile& tile) {
    const Operand& operand = step_.operands[number];
    const Index offset = tile.row * operand.row_step + tile.col * operand.col_step;
    if (is_plain(operand, tile.rows)) {
      return operand.data + offset;
    }
    // The first tile of an offset is its largest.
    if (std::exchange(written_from_[number], offset) != offset ||
        (operand.row_step != 0 && operand.col_step != 0)) {
      write_out(operand, tile, tiles_[number].data());
    }
    return tiles_[number].data();
  }

  void run_tile(const Tile& tile) {
    Inputs in{};
    for (std::size_t i = 0; i < signature_.operands; ++i) {
      in[i] = values_of(i, tile);
    }
    if (signature_.is_reduction) {
      reduce_tile(tile, in);
      return;
    }
    Outputs out{};
    for (std::size_t i = 0; i < signature_.results; ++i) {
      out[i] = step_.results[i] + tile.row * step_.cols + tile.col;
    }
    loops[step_.function](step_, in, out, tile.rows * tile.cols);
  }

  void reduce_tile(const Tile& tile, Inputs in) {
    const int lanes = step_.lanes();
    Outputs out{};
    for (Index row = tile.row; row < tile.row + tile.rows; ++row) {
      for (std::size_t i = 0; i < signature_.results; ++i) {
        out[i] = lanes_[i].data();
        std::fill_n(out[i], tile.col == 0 ? lanes : 0,
                    functions::lane_start(i < signature_.maxima));
      }
      loops[step_.function](step_, in, out, tile.cols);
      for (std::size_t i = 0; i < signature_.results && tile.col + tile.cols == step_.cols; ++i) {
        step_.results[i][row] = joined(i < signature_.maxima, out[i], lanes);
      }
      for (std::size_t i = 0; i < signature_.operands; ++i) {
        in[i] += tile.cols;
      }
    }
  }

  const Step& step_;
  const functions::Signature& signature_;
  std::array<Index, Step::max_operands> written_from_;
  alignas(64) std::array<std::array<double, tile_size>, Step::max_operands> tiles_;
  alignas(64) std::array<std::array<double, tile_size>, Step::max_results> lanes_;
};

}  // namespace

void run_on_cpu(const Step& work) {
  TiledStep(work).run();
}

}  // namespace ulpgate
