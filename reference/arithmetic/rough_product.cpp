#include "reference/arithmetic/rough_product.h"

#include <Eigen/Core>

#include "reference/backend/cpu.h"
#include "reference/numbers/vectorise.h"

namespace ulpgate {
namespace {

using Floats = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Doubles = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// Squares over a power of two, such that their products and sums are normal in fp32.
struct ScaledSquares {
  Floats values;
  double scale = 0;  ///< not finite if a value is not
};

ULPGATE_VECTORISED void write_squares(const double* values, Index count, double factor,
                                      float* out) {
  for (Index i = 0; i < count; ++i) {
    const double square = values[i] * values[i] * factor;
    out[i] = static_cast<float>(square < 0x1p-62 ? 0 : square);
  }
}

ScaledSquares scaled_squares(const Array& a) {
  // The sum bounds each square, and is cheaper than the largest.
  const double total = Eigen::Map<const Eigen::VectorXd>(a.data(), a.size()).squaredNorm();
  ScaledSquares result{Floats(a.rows(), a.cols()), std::max(total, 0x1p-400) * 0x1p-50};
  write_squares(a.data(), a.size(), 1 / result.scale, result.values.data());
  return result;
}

/// A CPU multiplies twice as fast in fp32.
Array in_fp32(const ScaledSquares& left, const Array& b, Terms terms, Index first) {
  const ScaledSquares right = scaled_squares(b);
  if (!std::isfinite(left.scale * right.scale)) {
    return {};
  }
  const Floats sums = terms == Terms::along_rows
                          ? Floats(left.values * right.values.transpose())
                          : Floats(left.values.middleCols(first, b.rows()) * right.values);
  Array result(sums.rows(), sums.cols());
  Eigen::Map<Doubles>(result.data(), sums.rows(), sums.cols()) =
      sums.cast<double>() * (left.scale * right.scale);
  return result;
}

}  // namespace

Array sums_of_squares(const Array& a, const Array& b, Terms terms, bool is_rough) {
  if (a.backend() != nullptr || b.backend() != nullptr) {
    return product(a * a, b * b, terms);
  }
  // A band of `b` at a time, since weights can be huge.
  const Index band_rows = std::max<Index>((1 << 18) / std::max<Index>(b.cols(), 1), 256);
  const bool is_along = terms == Terms::along_rows;
  const ScaledSquares left = is_rough ? scaled_squares(a) : ScaledSquares();
  Array a_squared;
  std::vector<Array> parts;
  for (Index first = 0; first < b.rows(); first += band_rows) {
    const Array band = row_range(b, first, std::min(band_rows, b.rows() - first));
    Array part = is_rough ? in_fp32(left, band, terms, first) : Array();
    if (part.size() == 0) {
      a_squared = a_squared.size() == 0 ? a * a : a_squared;
      const bool is_whole = is_along || band.rows() == b.rows();
      part = product(is_whole ? a_squared : column_range(a_squared, first, band.rows()),
                     band * band, terms);
    }
    if (is_along || parts.empty()) {
      parts.push_back(part);
    } else {
      parts.front() = parts.front() + part;
    }
  }
  return side_by_side(parts);
}

}  // namespace ulpgate
