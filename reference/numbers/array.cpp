#include "reference/numbers/array.h"

#include <sys/mman.h>

#include <algorithm>
#include <numeric>

#include "reference/backend/elementwise.h"

namespace ulpgate {
namespace {

/// Longer arrays start on a cache line, and the longest ask for huge pages: faulting small ones in
/// takes longer than most formulas do.
std::shared_ptr<double> allocate(Index count) {
  constexpr std::size_t cache_line = 64;
  constexpr std::size_t huge_page = 2 << 20;
  const std::size_t bytes = static_cast<std::size_t>(count) * sizeof(double);
  const std::size_t usual = bytes < 64 * cache_line ? sizeof(double) : cache_line;
  const std::size_t alignment = bytes < 4 * huge_page ? usual : huge_page;
  std::size_t room = bytes + alignment;
  // NOLINTNEXTLINE(modernize-avoid-c-arrays)
  auto whole = std::make_shared_for_overwrite<double[]>(room / sizeof(double));
  void* start = whole.get();
  std::align(alignment, bytes, start, room);
  if (alignment == huge_page) {
    ::madvise(start, bytes, MADV_HUGEPAGE);
  }
  return {std::move(whole), static_cast<double*>(start)};
}

Gather all_of(const Array& a) {
  return {a.address(), Format::fp64, a.rows(), a.cols(), a.cols(), 1};
}

}  // namespace

Array::Array(Backend* backend, Index rows, Index cols)
    : rows_(rows),
      cols_(cols),
      backend_(backend),
      values_(backend == nullptr ? allocate(size()) : backend->allocate_for<double>(size())) {}

Array::Array(Index rows, Index cols, double value) : Array(rows, cols) {
  std::fill_n(data(), size(), value);
}

void Array::refuse_access() {
  throw BackendError("the op's formula reads single elements");
}

Array Array::on(Backend* backend) const {
  if (backend == backend_) {
    return *this;
  }
  Array copy(backend, rows_, cols_);
  move_bytes(backend_, address(), backend, copy.address(),
             static_cast<std::size_t>(size()) * sizeof(double));
  return copy;
}

Array Array::reshaped(Index rows, Index cols) const {
  if (rows * cols != size()) {
    throw std::logic_error("an array is given a shape of another size");
  }
  Array result = *this;
  result.rows_ = rows;
  result.cols_ = cols;
  return result;
}

Array operator+(const Array& a, const Array& b) {
  return elementwise(functions::Add(), a, b);
}

Array operator-(const Array& a, const Array& b) {
  return elementwise(functions::Subtract(), a, b);
}

Array operator*(const Array& a, const Array& b) {
  return elementwise(functions::Multiply(), a, b);
}

Array operator/(const Array& a, const Array& b) {
  return elementwise(functions::Divide(), a, b);
}

Array equal(const Array& a, const Array& b) {
  return elementwise(functions::Equal(), a, b);
}

Array where(const Array& keep, const Array& a, const Array& otherwise) {
  return elementwise(functions::Where(), keep, a, otherwise);
}

Array exp(const Array& a) {
  return elementwise(functions::Exp(), a);
}

Array log(const Array& a) {
  return elementwise(functions::Log(), a);
}

Array sqrt(const Array& a) {
  return elementwise(functions::Sqrt(), a);
}

Array tanh(const Array& a) {
  return elementwise(functions::Tanh(), a);
}

Array erfc(const Array& a) {
  return elementwise(functions::Erfc(), a);
}

Array abs(const Array& a) {
  return elementwise(functions::Abs(), a);
}

Array row_max(const Array& a) {
  return column_of(reduce_rows(functions::Largest(), a), 0);
}

Array row_totals(const Array& a) {
  return column_of(reduce_rows(functions::Total(), a), 0);
}

bool are_finite(const Array& a) {
  return reduce_all(functions::NonFinite(), a)[0] == 0;
}

Array as_row(std::span<const Index> numbers) {
  Array result(1, std::ssize(numbers));
  std::ranges::transform(numbers, result.data(), [](Index i) { return static_cast<double>(i); });
  return result;
}

Array numbers_below(Index count) {
  Array result(1, count);
  std::iota(result.data(), result.data() + count, 0.0);
  return result;
}

Array transposed(const Array& a) {
  if (a.rows() == 1 || a.cols() == 1) {
    return a.reshaped(a.cols(), a.rows());
  }
  return gathered(a.backend(), {a.address(), Format::fp64, a.cols(), a.rows(), 1, a.cols()});
}

Array rows_at(const Array& a, std::span<const Index> rows) {
  return gathered_rows(a.backend(), all_of(a), rows);
}

Array columns_at(const Array& a, const Array& cols) {
  const Array numbers = cols.on(a.backend());
  Gather gather = all_of(a);
  gather.cols = numbers.size();
  gather.col_numbers = numbers.address();
  return gathered(a.backend(), gather);
}

Array row_range(const Array& a, Index first, Index count) {
  Array result = a;
  result.rows_ = count;
  result.values_ = {a.values_, a.address() + first * a.cols()};
  return result;
}

Array column_range(const Array& a, Index first, Index count) {
  return gathered(a.backend(), {a.address() + first, Format::fp64, a.rows(), count, a.cols(), 1});
}

Array side_by_side(const std::vector<Array>& parts) {
  if (parts.size() == 1) {
    return parts.front();
  }
  Backend* backend = nullptr;
  Index cols = 0;
  for (const Array& part : parts) {
    backend = backend == nullptr ? part.backend() : backend;
    cols += part.cols();
  }
  Array result(backend, parts.front().rows(), cols);
  for (Index first = 0; const Array& given : parts) {
    if (given.rows() != result.rows()) {
      throw std::logic_error("a formula joins arrays whose rows differ in number");
    }
    const Array part = given.on(backend);
    Gather gather = all_of(part);
    gather.out = result.address() + first;
    gather.out_row_step = cols;
    run(backend, gather);
    first += part.cols();
  }
  return result;
}

Array stacked(std::vector<Array> parts) {
  const Index cols = parts.front().cols();
  for (Array& part : parts) {
    part = part.reshaped(1, part.size());
  }
  const Array all = side_by_side(parts);
  return all.reshaped(all.size() / cols, cols);
}

}  // namespace ulpgate
