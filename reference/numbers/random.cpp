#include "reference/numbers/random.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace ulpgate {
namespace {

using Words = std::array<std::uint32_t, 4>;

/// Philox4x32-10 (Salmon et al., 2011). conda-forge has no library of it.
Words philox(std::uint64_t key, std::uint64_t counter, std::uint32_t stream) {
  const auto low = [](std::uint64_t x) { return static_cast<std::uint32_t>(x); };
  const auto high = [](std::uint64_t x) { return static_cast<std::uint32_t>(x >> 32U); };
  Words words = {low(counter), high(counter), stream, 0};
  for (std::uint32_t round = 0; round < 10; ++round) {
    const std::uint64_t first = std::uint64_t{0xd2511f53} * words[0];
    const std::uint64_t second = std::uint64_t{0xcd9e8d57} * words[2];
    words = {high(second) ^ words[1] ^ (low(key) + round * 0x9e3779b9U), low(second),
             high(first) ^ words[3] ^ (high(key) + round * 0xbb67ae85U), low(first)};
  }
  return words;
}

Words philox(const Draw& draw, std::uint32_t stream) {
  return philox(draw.key, static_cast<std::uint64_t>(draw.row * draw.cols + draw.col), stream);
}

double to_unit_interval(std::uint32_t word) {
  return (word + 0.5) * 0x1p-32;
}

/// ln(x) to about 1e-12, from the operations that IEEE 754 fixes. libm's differs by platform.
double portable_log(double x) {
  int exponent = 0;
  const double centred = std::frexp(x, &exponent) * std::numbers::sqrt2;
  const double t = (centred - 1) / (centred + 1);
  double series = 0;
  for (const double term : {1.0 / 13, 1.0 / 11, 1.0 / 9, 1.0 / 7, 1.0 / 5, 1.0 / 3, 1.0}) {
    series = series * (t * t) + term;
  }
  return 2 * t * series + (exponent - 0.5) * std::numbers::ln2;
}

}  // namespace

std::uint64_t random_bits(std::uint64_t key, std::uint64_t counter) {
  const Words words = philox(key, counter, 0);
  return words[0] | (std::uint64_t{words[1]} << 32U);
}

std::uint64_t derive_key(std::uint64_t key, std::string_view name) {
  for (const char letter : name) {
    key = random_bits(key, static_cast<unsigned char>(letter));
  }
  return random_bits(key, 0);
}

Draw Draw::at(Index other_row, Index other_col) const {
  return {key, other_row, other_col, rows, cols, other_row % length, length, sizes};
}

double Draw::uniform() const {
  return to_unit_interval(philox(*this, 0)[0]);
}

double Draw::normal() const {
  // Marsaglia's polar method.
  for (std::uint32_t attempt = 1;; ++attempt) {
    const Words words = philox(*this, attempt);
    for (const std::size_t first : {0U, 2U}) {
      const double x = 2 * to_unit_interval(words[first]) - 1;
      const double y = 2 * to_unit_interval(words[first + 1]) - 1;
      const double radius_squared = x * x + y * y;
      if (radius_squared < 1) {
        return x * std::sqrt(-2 * portable_log(radius_squared) / radius_squared);
      }
    }
  }
}

double Draw::heavy_tailed(double limit) const {
  return std::clamp(normal() / uniform(), -limit, limit);
}

double Draw::ascending() const {
  return 2 * (static_cast<double>(col) + uniform()) / static_cast<double>(cols) - 1;
}

double Draw::fan_in_scale() const {
  return 1 / std::sqrt(static_cast<double>(cols));
}

}  // namespace ulpgate
