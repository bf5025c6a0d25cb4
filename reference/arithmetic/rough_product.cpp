// A CPU multiplies twice as fast in fp32.
#include "reference/arithmetic/rough_product.h"

#include <Eigen/Core>
#include <functional>

#include "reference/numbers/vectorise.h"

namespace ulpgate {
namespace {

using Floats = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Doubles = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// Values, or their squares, over a scale at which their products and sums are normal in fp32.
struct Scaled {
  Floats values;
  double scale = 0;  ///< not finite if a value is not
};

ULPGATE_VECTORISED void write_scaled(const double* values, Index count, bool squares, double factor,
                                     float* out) {
  for (Index i = 0; i < count; ++i) {
    const double value = values[i] * (squares ? values[i] : 1) * factor;
    out[i] = static_cast<float>(std::abs(value) < 0x1p-62 ? 0 : value);
  }
}

Scaled scaled(const Array& a, bool squares) {
  // The sum bounds each square, and is cheaper than the largest.
  const double total =
      std::max(Eigen::Map<const Eigen::VectorXd>(a.data(), a.size()).squaredNorm(), 0x1p-400);
  Scaled result{Floats(a.rows(), a.cols()), (squares ? total : std::sqrt(total)) * 0x1p-50};
  write_scaled(a.data(), a.size(), squares, 1 / result.scale, result.values.data());
  return result;
}

/// With the rows of the second factor from `first` on. Empty if a value is not finite.
Array in_fp32(const Scaled& left, const Scaled& right, Terms terms, Index first) {
  if (!std::isfinite(left.scale * right.scale)) {
    return {};
  }
  const Floats sums =
      terms == Terms::along_rows
          ? Floats(left.values * right.values.transpose())
          : Floats(left.values.middleCols(first, right.values.rows()) * right.values);
  Array result(sums.rows(), sums.cols());
  Eigen::Map<Doubles>(result.data(), sums.rows(), sums.cols()) =
      sums.cast<double>() * (left.scale * right.scale);
  return result;
}

/// A band of `b` at a time, since weights can be huge. Empty if the product with one is.
Array by_bands(const Array& b, Terms terms,
               const std::function<Array(const Array& band, Index first)>& multiply) {
  const Index band_rows = std::max<Index>((1 << 18) / std::max<Index>(b.cols(), 1), 128);
  std::vector<Array> parts;
  for (Index first = 0; first < b.rows(); first += band_rows) {
    const Array part = multiply(row_range(b, first, std::min(band_rows, b.rows() - first)), first);
    if (part.size() == 0) {
      return {};
    }
    if (terms == Terms::along_rows || parts.empty()) {
      parts.push_back(part);
    } else {
      parts.front() = parts.front() + part;
    }
  }
  return side_by_side(parts);
}

Array rough_product(const Array& a, const Array& b, Terms terms, bool squares) {
  const Scaled left = scaled(a, squares);
  return by_bands(b, terms, [&](const Array& band, Index first) {
    return in_fp32(left, scaled(band, squares), terms, first);
  });
}

bool are_on_host(const Array& a, const Array& b) {
  return a.backend() == nullptr && b.backend() == nullptr;
}

}  // namespace

Array sums_of_squares(const Array& a, const Array& b, Terms terms, bool is_rough) {
  if (!are_on_host(a, b)) {
    return product(a * a, b * b, terms);
  }
  if (Array rough = is_rough ? rough_product(a, b, terms, /*squares=*/true) : Array();
      rough.size() > 0) {
    return rough;
  }
  const Array squared = a * a;
  return by_bands(b, terms, [&](const Array& band, Index first) {
    const bool is_whole = terms == Terms::along_rows || band.rows() == b.rows();
    return product(is_whole ? squared : column_range(squared, first, band.rows()), band * band,
                   terms);
  });
}

Array disturbed_product(const Array& a, const Array& b, Terms terms, const Array& original,
                        const Array& exact) {
  // Only with a large second factor does it pay for the passes over the first.
  if (are_on_host(a, b) && std::min(b.rows(), b.cols()) >= 1024) {
    if (const Array change = rough_product(a - original, b, terms, /*squares=*/false);
        change.size() > 0) {
      return exact + change;
    }
  }
  return product(a, b, terms);
}

}  // namespace ulpgate
