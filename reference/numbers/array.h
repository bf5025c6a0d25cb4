// The fp64 matrix that formulas are written in. Its operators are exact: they add no noise.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "reference/numbers/portable.h"

namespace ulpgate {

class Backend;

/// Row-major. Copies share their values, so write only to an array that you have just made.
///
/// It lies in the host's memory, or in a backend's. A function runs where its operands lie, and
/// takes those of the host along.
class Array {
 public:
  Array() = default;
  /// The values start unset.
  Array(Index rows, Index cols) : Array(nullptr, rows, cols) {}
  /// `backend` is null for the host, and must outlive this.
  Array(Backend* backend, Index rows, Index cols);
  Array(Index rows, Index cols, double value);
  /// A scalar, which broadcasts against any shape.
  Array(double value) : Array(1, 1, value) {}  // NOLINT(google-explicit-constructor)

  [[nodiscard]] Index rows() const { return rows_; }
  [[nodiscard]] Index cols() const { return cols_; }
  [[nodiscard]] Index size() const { return rows_ * cols_; }
  [[nodiscard]] Backend* backend() const { return backend_; }
  /// In its backend's memory.
  [[nodiscard]] double* address() const { return values_.get(); }
  /// A copy, unless it lies there already.
  [[nodiscard]] Array on(Backend* backend) const;
  [[nodiscard]] Array on_host() const { return on(nullptr); }
  /// The same values, shared.
  [[nodiscard]] Array reshaped(Index rows, Index cols) const;

  // These throw a BackendError unless it lies on the host.
  [[nodiscard]] double* data() { return host_address(); }
  [[nodiscard]] const double* data() const { return host_address(); }
  [[nodiscard]] std::span<double> row(Index i) { return {data() + i * cols_, width()}; }
  [[nodiscard]] std::span<const double> row(Index i) const { return {data() + i * cols_, width()}; }
  double& operator[](Index i) { return data()[i]; }
  double operator[](Index i) const { return data()[i]; }
  double& operator()(Index i, Index j) { return (*this)[i * cols_ + j]; }
  double operator()(Index i, Index j) const { return (*this)[i * cols_ + j]; }

  /// Whether both are copies of one array, which is cheaper to know than equal values.
  [[nodiscard]] bool is(const Array& other) const {
    return values_ == other.values_ && rows_ == other.rows_;
  }

 private:
  friend Array row_range(const Array& a, Index first, Index count);

  [[nodiscard]] std::size_t width() const { return static_cast<std::size_t>(cols_); }
  [[noreturn]] static void refuse_access();
  [[nodiscard]] double* host_address() const {
    if (backend_ != nullptr) {
      refuse_access();
    }
    return address();
  }

  Index rows_ = 0;
  Index cols_ = 0;
  Backend* backend_ = nullptr;
  std::shared_ptr<double> values_;
};

// A dimension of size 1 broadcasts.
Array operator+(const Array& a, const Array& b);
Array operator-(const Array& a, const Array& b);
Array operator*(const Array& a, const Array& b);
Array operator/(const Array& a, const Array& b);
/// 1 where they are equal, and 0 elsewhere.
Array equal(const Array& a, const Array& b);
/// `a`, with `otherwise` wherever `keep` is zero.
Array where(const Array& keep, const Array& a, const Array& otherwise);

/// Within 1 ULP of the correctly rounded value.
Array exp(const Array& a);
Array log(const Array& a);
Array sqrt(const Array& a);
/// Within 2^-47 of the value.
Array tanh(const Array& a);
Array erfc(const Array& a);
Array abs(const Array& a);
/// One column. A NaN in a row is that row's maximum.
Array row_max(const Array& a);
/// One column.
Array row_totals(const Array& a);
bool are_finite(const Array& a);

/// One row of these numbers.
Array as_row(std::span<const Index> numbers);
/// One row of the numbers from 0 to `count` - 1.
Array numbers_below(Index count);
Array transposed(const Array& a);
Array rows_at(const Array& a, std::span<const Index> rows);
/// `cols` holds their numbers.
Array columns_at(const Array& a, const Array& cols);
/// `count` rows from `first` on, which share their values with `a`.
Array row_range(const Array& a, Index first, Index count);
Array column_range(const Array& a, Index first, Index count);
/// There is at least one part.
Array side_by_side(const std::vector<Array>& parts);
Array stacked(std::vector<Array> parts);

/// Applies `function` to each element, on the host.
template <class Function>
Array map(const Array& a, Function function) {
  const Array source = a.on_host();
  Array result(a.rows(), a.cols());
  const double* in = source.data();
  double* out = result.data();
  for (Index i = 0, size = a.size(); i < size; ++i) {
    out[i] = function(in[i]);
  }
  return result;
}

}  // namespace ulpgate
