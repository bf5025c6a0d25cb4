// The interface that an op's formula is written against.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <string_view>

#include "reference/arithmetic/product.h"
#include "reference/numbers/array.h"
#include "reference/numbers/format.h"

namespace ulpgate {

/// Names of rounding points.
using Points = std::set<std::string, std::less<>>;

/// The point at which a tanh may be the GPU's own, which is specified to 11 bits in any dtype.
inline constexpr const char* approximate_tanh_point = "approximate_tanh";

/// Whether a kernel holds the very value that the formula stores, or some multiple of it (as
/// online softmax does, whose running maximum sets the scale).
enum class Scale : std::uint8_t { known, unknown };

/// The error of a correct fp32 step, in half-ULPs. Traced PyTorch functions take these too.
namespace half_ulps {
inline constexpr double basic = 1;      ///< an addition, subtraction or multiplication
inline constexpr double function = 4;   ///< a division or an elementary function, good to 2 ULP
inline constexpr double composite = 8;  ///< one that kernels build from two of those
/// Fast exponentials and sines first scale their argument by a constant, which rounds it.
inline constexpr double argument = 2;
}  // namespace half_ulps

/// A formula calls these for every step that a kernel computes in fp32 or may round further.
/// This class is the exact arithmetic, which gives the fp64 reference; others override what they
/// disturb. A formula must make the same calls in the same order whatever the values are.
class Arithmetic {
 public:
  Arithmetic() = default;
  Arithmetic(const Arithmetic&) = delete;
  Arithmetic& operator=(const Arithmetic&) = delete;
  virtual ~Arithmetic() = default;

  /// A named point at which a kernel may round `z` to the storage dtype.
  Array store(std::string_view point, const Array& z, Scale scale = Scale::known) {
    return stored(point, z, scale);
  }
  /// Names a value that is no rounding point, so that a known mistake can change it.
  virtual Array mark(std::string_view name, const Array& z);
  /// The result of fp32 steps that together are good to `units` half-ULPs.
  virtual Array fp32(const Array& z, double units);
  /// a bᵀ, accumulated in any order. Its factors are the point "tf32".
  Array dot(const Array& a, const Array& b) { return multiplied(a, b, Terms::along_rows); }
  /// a b, in the same way.
  Array matmul(const Array& a, const Array& b) { return multiplied(a, b, Terms::down_columns); }
  /// a bᵀ of fp8 factors, which tensor cores may sum with 13 fraction bits, `span` terms at a time.
  virtual Array short_dot(const Array& a, const Array& b, Index /*span*/) { return dot(a, b); }
  virtual Array row_sum(const Array& a);

  Array row_mean(const Array& a) { return row_sum(a) / static_cast<double>(a.cols()); }
  /// One row.
  Array column_sum(const Array& a) { return transposed(row_sum(transposed(a))); }
  Array add(const Array& a, const Array& b) { return fp32(a + b, half_ulps::basic); }
  Array sub(const Array& a, const Array& b) { return fp32(a - b, half_ulps::basic); }
  Array mul(const Array& a, const Array& b) { return fp32(a * b, half_ulps::basic); }
  Array div(const Array& a, const Array& b) { return fp32(a / b, half_ulps::function); }
  /// Covers the steps that lead to its argument too, such as a mean and an epsilon.
  Array rsqrt(const Array& z) { return fp32(1 / sqrt(z), half_ulps::composite); }
  Array exp(const Array& z) {
    return fp32(ulpgate::exp(fp32(z, half_ulps::argument)), half_ulps::function);
  }
  Array log(const Array& z) { return fp32(ulpgate::log(z), half_ulps::function); }
  Array sigmoid(const Array& z) {
    return fp32(1 / (1 + ulpgate::exp(0 - fp32(z, half_ulps::argument))), half_ulps::composite);
  }
  /// Kernels often take it from exponentials, which leaves the error of a number near 1 at any z.
  Array tanh(const Array& z) {
    const Array exact = ulpgate::tanh(fp32(z, half_ulps::argument));
    const Array lifted = exact + 2;
    return store(approximate_tanh_point, exact) + (fp32(lifted, half_ulps::function) - lifted);
  }

 protected:
  virtual Array multiplied(const Array& a, const Array& b, Terms terms);
  virtual Array stored(std::string_view point, const Array& z, Scale scale);
};

}  // namespace ulpgate
