#include "harness/verdict/rules/closeness.h"

#include <algorithm>
#include <cmath>

#include "harness/base/parallel.h"
#include "harness/verdict/rules/compare.h"

namespace ulpgate {
namespace {

constexpr Index elements_at_once = 1 << 16;

/// Long doubles, since the square of a double may overflow one.
struct SquareSums {
  long double expected = 0;
  long double actual = 0;
  long double error = 0;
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

}  // namespace

Closeness closeness_of(const StoredTensor& expected, const StoredTensor& actual) {
  std::vector<SquareSums> parts(
      static_cast<std::size_t>((actual.size() + elements_at_once - 1) / elements_at_once));
  parallel_for(parts.size(), [&](std::size_t number) {
    const Index first = static_cast<Index>(number) * elements_at_once;
    const std::vector<double> left = chunk_of(expected, first);
    const std::vector<double> right = chunk_of(actual, first);
    SquareSums sums;
    for (std::size_t i = 0; i < left.size(); ++i) {
      if (std::isfinite(left[i]) && std::isfinite(right[i])) {
        const long double a = left[i];
        const long double b = right[i];
        sums = {sums.expected + a * a, sums.actual + b * b, sums.error + (b - a) * (b - a)};
      }
    }
    parts[number] = sums;
  });
  SquareSums all;
  for (const SquareSums& part : parts) {
    all = {all.expected + part.expected, all.actual + part.actual, all.error + part.error};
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
