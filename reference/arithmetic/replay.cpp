#include "reference/arithmetic/replay.h"

#include <numbers>
#include <utility>

#include "reference/numbers/random.h"
#include "reference/numbers/vectorise.h"

namespace ulpgate {
namespace {

constexpr Layout fp32_layout = layout(Format::fp32);
constexpr double root_half = std::numbers::sqrt2 / 2;

/// A uniform number in (-1, 1) from 32-bit arithmetic alone, which every vector unit has.
double hash_to_uniform(std::uint32_t value, std::uint64_t key) {
  std::uint32_t h = (value ^ static_cast<std::uint32_t>(key)) * 0x9e3779b1U;
  h = ((h ^ (h >> 16U)) + static_cast<std::uint32_t>(key >> 32U)) * 0x85ebca6bU;
  h = (h ^ (h >> 13U)) * 0xc2b2ae35U;
  return static_cast<std::int32_t>((h ^ (h >> 16U)) | 1U) * 0x1p-31;
}

double noise_for(double z, const Layout& format, std::uint64_t key, std::uint32_t salt = 0) {
  constexpr int cell_bits = 5;
  const double magnitude = std::abs(z);
  const double smallest_normal = power_of_two(format.min_exponent);
  // Subnormals are evenly spaced: lift them into a binade, so that their cells are too.
  const double lifted = magnitude + (magnitude < smallest_normal ? smallest_normal : 0.0);
  const auto dropped = static_cast<unsigned>(std::max(52 - format.fraction_bits - cell_bits, 0));
  const std::uint64_t cell = std::bit_cast<std::uint64_t>(lifted) >> dropped;
  const auto folded = static_cast<std::uint32_t>(cell ^ (cell >> 32U << 7U));
  return hash_to_uniform(folded + salt * 0x2545f491U, key) * std::copysign(1.0, z);
}

double mark_overflow(double z, double largest) {
  return std::abs(z) > largest && std::abs(z) != infinity ? not_a_number : z;
}

/// z moved by `share` of its allowed error, or flushed if it is too small for a normal fp32.
double disturb(double z, double relative_error, double share) {
  const double size = std::abs(z) < 0x1p-126 ? 1.0 : relative_error;
  return mark_overflow(z * (1 + size * share), fp32_layout.largest);
}

ULPGATE_VECTORISED Array round_all(const Array& z, Layout format) {
  return map(z, [format](double x) {
    const double rounded = round_to(format, x);
    return std::abs(rounded) == infinity && rounded != x ? not_a_number : rounded;
  });
}

ULPGATE_VECTORISED Array add_fp32_noise(const Array& z, double relative_error, std::uint64_t key) {
  return map(z, [=](double x) {
    return disturb(x, relative_error, noise_for(std::abs(x), fp32_layout, key));
  });
}

ULPGATE_VECTORISED Array push_all(const Array& z, double relative_error, double direction) {
  return map(z, [=](double x) { return disturb(x, relative_error, direction); });
}

/// x moved by `share` of half an ULP, which is taken to be at least `min_relative` of x.
double perturb(double x, const Layout& format, double min_relative, double share) {
  const double magnitude = std::min(std::abs(x), format.largest);
  const double half_ulp = std::max(ulp_at(format, magnitude) / 2, magnitude * min_relative);
  return mark_overflow(x + std::min(half_ulp, magnitude) * share, format.largest);
}

ULPGATE_VECTORISED Array add_store_noise(const Array& z, Layout format, std::uint64_t key) {
  return map(z, [=](double x) { return perturb(x, format, 0, noise_for(x, format, key)); });
}

/// The scale may put a value at the worst place in a binade, and may change anywhere along a row,
/// after which equal values no longer round alike. So half of the variance is each column's own,
/// and half is shared on either side of a random cut.
ULPGATE_VECTORISED Array add_scaled_store_noise(const Array& z, Layout format, std::uint64_t key) {
  const double worst_relative = power_of_two(-format.fraction_bits - 1);
  const Index cols = z.cols();
  const auto cut =
      static_cast<std::uint32_t>(random_bits(key, 0) % static_cast<std::uint64_t>(cols));
  Array result(z.rows(), cols);
  for (Index i = 0; i < z.rows(); ++i) {
    const double* in = z.row(i).data();
    double* out = result.row(i).data();
    for (Index col = 0; col < cols; ++col) {
      const auto place = static_cast<std::uint32_t>(col);
      const double share = noise_for(in[col], format, key, place < cut ? 0 : 1) +
                           noise_for(in[col], format, key, place + 2);
      out[col] = perturb(in[col], format, worst_relative, share * root_half);
    }
  }
  return result;
}

/// Equal sums may err alike, or differently if a kernel orders them differently (as in the last
/// tile), so half of the variance goes by value and half by place.
ULPGATE_VECTORISED Array add_sum_noise(const Array& total, const Sums& sums, double widths,
                                       std::uint64_t value_key, std::uint64_t place_key) {
  Array result(total.rows(), total.cols());
  const double* in = total.data();
  const double* exact = sums.exact.data();
  const double* width = sums.noise.data();
  double* out = result.data();
  for (Index i = 0, size = total.size(); i < size; ++i) {
    const double share = noise_for(exact[i], fp32_layout, value_key) +
                         hash_to_uniform(static_cast<std::uint32_t>(i), place_key);
    out[i] = mark_overflow(in[i] + widths * width[i] * share * root_half, fp32_layout.largest);
  }
  return result;
}

}  // namespace

ULPGATE_VECTORISED Array rounding_noise(const Array& z, const Layout& format, std::uint64_t key) {
  return map(z, [format, key](double x) { return noise_for(x, format, key); });
}

Array ExactRun::multiplied(const Array& a, const Array& b, Terms terms) {
  return sites_.emplace_back(Site{a, b, analyse_product(a, b, terms, care_)}).sums.exact;
}

Array ExactRun::short_dot(const Array& a, const Array& b) {
  Array exact = dot(a, b);
  sites_.back().short_sums = analyse_short_dot(a, b);
  return exact;
}

Array ExactRun::row_sum(const Array& a) {
  return sites_.emplace_back(Site{a, Array(), analyse_row_sum(a, care_)}).sums.exact;
}

Rounded::Rounded(const ExactRun& exact_run, Roundings roundings)
    : exact_run_(exact_run), roundings_(std::move(roundings)) {}

Array Rounded::stored(std::string_view point, const Array& z, Scale scale) {
  return rounds_at(point) ? cast(z, storage(), scale) : z;
}

Array Rounded::cast(const Array& z, const Layout& format, Scale /*scale*/) {
  return round_all(z, format);
}

Array Rounded::as_tf32(const Array& z) {
  return round_all(z, tf32_layout);
}

Array Rounded::accumulated(const Array& total, const Sums& /*sums*/) {
  return total;
}

Array Rounded::multiplied(const Array& a, const Array& b, Terms terms) {
  const ExactRun::Site& site = exact_run_.sites().at(next_site_++);
  if (storage().bits >= 32 && roundings_.points.contains(tf32_point)) {
    const Array left = as_tf32(a);
    const Array right = as_tf32(b);
    return accumulated(product(left, right, terms), site.sums);
  }
  const bool undisturbed = a.is(site.a) && b.is(site.b);
  return accumulated(undisturbed ? site.sums.exact : product(a, b, terms), site.sums);
}

Array Rounded::cut_short(const Array& total, const Sums& /*sums*/) {
  return total;
}

Array Rounded::short_dot(const Array& a, const Array& b) {
  const Sums& short_sums = exact_run_.sites().at(next_site_).short_sums;
  const Array total = dot(a, b);
  return roundings_.points.contains(short_accumulator_point) ? cut_short(total, short_sums) : total;
}

Array Rounded::row_sum(const Array& a) {
  const ExactRun::Site& site = exact_run_.sites().at(next_site_++);
  return accumulated(a.is(site.a) ? site.sums.exact : Arithmetic::row_sum(a), site.sums);
}

Noise::Noise(const ExactRun& exact_run, Roundings roundings, std::uint64_t seed,
             std::uint64_t place)
    : Rounded(exact_run, std::move(roundings)), seed_(seed), place_(place) {}

std::uint64_t Noise::next_key() {
  return random_bits(seed_, static_cast<std::uint64_t>(next_step()));
}

Array Noise::fp32(const Array& z, double units) {
  return add_fp32_noise(z, units * fp32_unit, next_key());
}

Array Noise::cast(const Array& z, const Layout& format, Scale scale) {
  return scale == Scale::known ? add_store_noise(z, format, next_key())
                               : add_scaled_store_noise(z, format, next_key());
}

Array Noise::as_tf32(const Array& z) {
  return add_scaled_store_noise(z, tf32_layout, next_key());
}

Array Noise::with_noise(const Array& total, const Sums& sums, double widths) {
  const std::uint64_t key = next_key();
  return add_sum_noise(total, sums, widths, key, random_bits(key, place_));
}

Array Noise::accumulated(const Array& total, const Sums& sums) {
  if (!rounds_at(partial_sums_point)) {
    return with_noise(total, sums, 1);
  }
  // An fp32 accumulator rounds once for each term, and a tree of partial sums once for each level.
  const double terms = std::max(static_cast<double>(sums.terms), 1.0);
  const double coarseness = power_of_two(fp32_layout.fraction_bits - storage().fraction_bits);
  return with_noise(total, sums, 1 + coarseness * std::sqrt((1 + std::log2(terms)) / terms));
}

Array Noise::cut_short(const Array& total, const Sums& sums) {
  return with_noise(total, sums, 1);
}

Drift::Drift(const ExactRun& exact_run, Roundings roundings, std::uint64_t directions,
             double noise_widths)
    : Rounded(exact_run, std::move(roundings)),
      directions_(directions),
      noise_widths_(noise_widths) {}

double Drift::next_direction() {
  return (std::rotr(directions_, next_step()) & 1U) != 0 ? -1 : 1;
}

Array Drift::fp32(const Array& z, double units) {
  return push_all(z, units * fp32_unit, next_direction());
}

Array Drift::as_tf32(const Array& z) {
  // Tensor cores cut off the low bits of factors that a kernel has not rounded.
  return push_all(z, power_of_two(-tf32_layout.fraction_bits), next_direction());
}

Array Drift::accumulated(const Array& total, const Sums& sums) {
  const double direction = next_direction();
  Array result(total.rows(), total.cols());
  for (Index i = 0; i < total.size(); ++i) {
    const double push = sums.drift[i] + std::copysign(noise_widths_ * sums.noise[i], sums.drift[i]);
    result[i] = mark_overflow(total[i] + direction * push, fp32_layout.largest);
  }
  return result;
}

}  // namespace ulpgate
