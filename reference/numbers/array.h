// The fp64 matrix that formulas are written in. Its operators are exact: they add no noise.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

namespace ulpgate {

using Index = std::int64_t;

/// Row-major. Copies share their values, so write only to an array that you have just made.
class Array {
 public:
  Array() = default;
  /// The values start unset.
  Array(Index rows, Index cols);
  Array(Index rows, Index cols, double value);
  /// A scalar, which broadcasts against any shape.
  Array(double value) : Array(1, 1, value) {}  // NOLINT(google-explicit-constructor)

  [[nodiscard]] Index rows() const { return rows_; }
  [[nodiscard]] Index cols() const { return cols_; }
  [[nodiscard]] Index size() const { return rows_ * cols_; }
  [[nodiscard]] double* data() { return values_.get(); }
  [[nodiscard]] const double* data() const { return values_.get(); }
  [[nodiscard]] std::span<double> row(Index i) { return {data() + i * cols_, width()}; }
  [[nodiscard]] std::span<const double> row(Index i) const { return {data() + i * cols_, width()}; }
  double& operator[](Index i) { return values_.get()[i]; }
  double operator[](Index i) const { return values_.get()[i]; }
  double& operator()(Index i, Index j) { return (*this)[i * cols_ + j]; }
  double operator()(Index i, Index j) const { return (*this)[i * cols_ + j]; }

  /// Whether both are copies of one array, which is cheaper to know than equal values.
  [[nodiscard]] bool is(const Array& other) const {
    return values_ == other.values_ && rows_ == other.rows_;
  }

 private:
  friend Array row_range(const Array& a, Index first, Index count);

  [[nodiscard]] std::size_t width() const { return static_cast<std::size_t>(cols_); }

  Index rows_ = 0;
  Index cols_ = 0;
  std::shared_ptr<double[]> values_;  // NOLINT(modernize-avoid-c-arrays)
};

// A dimension of size 1 broadcasts.
Array operator+(const Array& a, const Array& b);
Array operator-(const Array& a, const Array& b);
Array operator*(const Array& a, const Array& b);
Array operator/(const Array& a, const Array& b);

Array exp(const Array& a);
Array log(const Array& a);
Array sqrt(const Array& a);
Array transposed(const Array& a);
/// One column. A NaN in a row is that row's maximum.
Array row_max(const Array& a);
/// One column.
Array row_totals(const Array& a);
Array rows_at(const Array& a, std::span<const Index> rows);
Array columns_at(const Array& a, std::span<const Index> cols);
/// `count` rows from `first` on, which share their values with `a`.
Array row_range(const Array& a, Index first, Index count);
/// `a`, with `otherwise` wherever `keep` is zero. `keep` broadcasts.
Array where(const Array& keep, const Array& a, double otherwise);

/// Applies `function` to each element. Inline it into an ULPGATE_VECTORISED caller.
template <class Function>
Array map(const Array& a, Function function) {
  Array result(a.rows(), a.cols());
  const double* in = a.data();
  double* out = result.data();
  for (Index i = 0, size = a.size(); i < size; ++i) {
    out[i] = function(in[i]);
  }
  return result;
}

}  // namespace ulpgate
