#include "harness/verdict/rules/closeness.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "harness/base/parallel.h"
#include "harness/tensor/convert.h"
#include "harness/verdict/rules/compare.h"
#include "reference/numbers/vectorise.h"

namespace ulpgate {
namespace {

constexpr Index elements_at_once = 1 << 16;

/// Long doubles, since the square of a double may overflow one.
struct SquareSums {
  long double expected = 0;
  long double actual = 0;
  long double error = 0;

  SquareSums& operator+=(const SquareSums& other) {
    expected += other.expected;
    actual += other.actual;
    error += other.error;
    return *this;
  }
};

std::vector<double> chunk_of(const StoredTensor& tensor, Index first) {
  const Index count = std::min(elements_at_once, tensor.size() - first);
  std::vector<std::byte> scratch;
  const std::shared_ptr<std::byte> borrowed(
      std::shared_ptr<std::byte>(),
      const_cast<std::byte*>(tensor.bytes(first, count, scratch).data()));
  std::vector<double> values(static_cast<std::size_t>(count));
  Tensor(tensor.dtype.format, {count}, borrowed).read(0, values);
  return values;
}

SquareSums sums_in_fp64(const StoredTensor& expected, const StoredTensor& actual, Index first) {
  const std::vector<double> left = chunk_of(expected, first);
  const std::vector<double> right = chunk_of(actual, first);
  SquareSums sums;
  for (std::size_t i = 0; i < left.size(); ++i) {
    if (std::isfinite(left[i]) && std::isfinite(right[i])) {
      const long double a = left[i];
      const long double b = right[i];
      sums += {a * a, b * b, (b - a) * (b - a)};
    }
  }
  return sums;
}

/// Small enough for the fastest cache.
using Piece = std::array<float, 2048>;

ULPGATE_VECTORISED SquareSums sums_of(const Piece& left, const Piece& right) {
  constexpr std::size_t lanes = 16;
  std::array<std::array<double, lanes>, 3> sums{};
  for (std::size_t first = 0; first < left.size(); first += lanes) {
#pragma GCC unroll 1
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      const float x = left[first + lane];
      const float y = right[first + lane];
      const bool are_finite = (x - x) + (y - y) == 0;  // NOLINT(misc-redundant-expression)
      const double a = are_finite ? x : 0;
      const double b = are_finite ? y : 0;
      sums[0][lane] += a * a;
      sums[1][lane] += b * b;
      sums[2][lane] += (b - a) * (b - a);
    }
  }
  const auto total = [&](std::size_t i) { return std::reduce(sums[i].begin(), sums[i].end()); };
  return {total(0), total(1), total(2)};
}

SquareSums sums_in_fp32(const StoredTensor& expected, const StoredTensor& actual, Index start) {
  const Index end = std::min(start + elements_at_once, actual.size());
  std::vector<std::byte> scratch;
  std::array<Piece, 2> pieces{};
  SquareSums sums;
  for (Index first = start; first < end; first += std::ssize(pieces[0])) {
    const Index count = std::min(std::ssize(pieces[0]), end - first);
    for (std::size_t side = 0; const StoredTensor* tensor : {&expected, &actual}) {
      Piece& piece = pieces.at(side++);
      convert(tensor->dtype.format, tensor->bytes(first, count, scratch), Format::fp32,
              std::as_writable_bytes(std::span(piece)).data());
      std::fill(piece.begin() + count, piece.end(), 0);
    }
    sums += sums_of(pieces[0], pieces[1]);
  }
  return sums;
}

}  // namespace

Closeness closeness_of(const StoredTensor& expected, const StoredTensor& actual) {
  std::vector<SquareSums> parts(
      static_cast<std::size_t>((actual.size() + elements_at_once - 1) / elements_at_once));
  parallel_for(parts.size(), [&](std::size_t number) {
    const Index first = static_cast<Index>(number) * elements_at_once;
    const bool has_fp64 =
        expected.dtype.format == Format::fp64 || actual.dtype.format == Format::fp64;
    parts[number] =
        has_fp64 ? sums_in_fp64(expected, actual, first) : sums_in_fp32(expected, actual, first);
  });
  SquareSums all;
  for (const SquareSums& part : parts) {
    all += part;
  }
  if (all.error == 0) {
    return {};
  }
  const long double product = (all.expected + all.actual - all.error) / 2;
  const long double lengths = std::sqrt(all.expected) * std::sqrt(all.actual);
  return {
      static_cast<double>(std::sqrt(all.error / all.expected)),
      lengths == 0 ? std::nan("") : std::clamp(static_cast<double>(product / lengths), -1.0, 1.0)};
}

bool is_all_nan(const StoredTensor& tensor) {
  if (tensor.size() == 0 || !std::isnan(value_at(tensor, 0))) {
    return false;
  }
  for (Index first = 0; first < tensor.size(); first += elements_at_once) {
    if (!std::ranges::all_of(chunk_of(tensor, first), [](double x) { return std::isnan(x); })) {
      return false;
    }
  }
  return true;
}

}  // namespace ulpgate
