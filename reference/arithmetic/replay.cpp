#include "reference/arithmetic/replay.h"

#include <utility>

#include "reference/arithmetic/rough_product.h"
#include "reference/backend/elementwise.h"
#include "reference/numbers/random.h"

namespace ulpgate {
namespace {

/// The scale of the values is not known.
Array with_scaled_store_noise(const Array& z, const Layout& format, std::uint64_t key) {
  const auto cut =
      static_cast<std::uint32_t>(random_bits(key, 0) % static_cast<std::uint64_t>(z.cols()));
  return elementwise(functions::ScaledStoreNoise{format, key, cut}, z, places_in(1, z.cols()));
}

}  // namespace

Array ExactRun::multiplied(const Array& a, const Array& b, Terms terms) {
  // A backward pass may compute a product of the forward pass again.
  const auto same = std::ranges::find_if(sites_, [&](const Site& site) {
    return site.a.is(a) && site.b.is(b) && site.terms == terms;
  });
  Sums sums = same == sites_.end() ? analyse_product(a, b, terms, care_) : same->sums;
  return sites_.emplace_back(Site{a, b, std::move(sums), {}, terms}).sums.exact;
}

Array ExactRun::stored(std::string_view point, const Array& z, Scale /*scale*/) {
  points_.emplace(point);
  return z;
}

Array ExactRun::short_dot(const Array& a, const Array& b, Index span) {
  Array exact = dot(a, b);
  sites_.back().short_sums = analyse_short_dot(a, b, span);
  return exact;
}

Array ExactRun::row_sum(const Array& a) {
  return sites_.emplace_back(Site{a, Array(), analyse_row_sum(a, care_)}).sums.exact;
}

Rounded::Rounded(const ExactRun& exact_run, Roundings roundings)
    : exact_run_(exact_run), roundings_(std::move(roundings)) {}

Array Rounded::stored(std::string_view point, const Array& z, Scale scale) {
  if (point == approximate_tanh_point) {
    return roundings_.points.contains(point) ? cast(z, tf32_layout, Scale::unknown) : z;
  }
  return rounds_at(point) ? cast(z, storage(), scale) : z;
}

Array Rounded::cast(const Array& z, const Layout& format, Scale /*scale*/) {
  return elementwise(functions::Round{format}, z);
}

Array Rounded::as_tf32(const Array& z) {
  return elementwise(functions::Round{tf32_layout}, z);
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
  if (!b.is(site.b)) {
    return accumulated(product(a, b, terms), site.sums);
  }
  const Array& exact = site.sums.exact;
  return accumulated(a.is(site.a) ? exact : disturbed_product(a, b, terms, site.a, exact),
                     site.sums);
}

bool Rounded::repeats_first_factor() const {
  const ExactRun::Site& site = exact_run_.sites().at(next_site_ - 1);
  return next_site_ > 1 && site.b.size() > 0 && site.a.is(exact_run_.sites().front().a);
}

Array Rounded::cut_short(const Array& total, const Sums& /*sums*/) {
  return total;
}

Array Rounded::short_dot(const Array& a, const Array& b, Index /*span*/) {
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
    : Rounded(exact_run, std::move(roundings)),
      seed_(seed),
      place_(place),
      has_fp32_errors_(exact_run.care() != Care::none) {}

std::uint64_t Noise::next_key() {
  return random_bits(seed_, static_cast<std::uint64_t>(next_step()));
}

Array Noise::fp32(const Array& z, double units) {
  return has_fp32_errors_ ? elementwise(functions::Fp32Noise{units * fp32_unit, next_key()}, z) : z;
}

Array Noise::cast(const Array& z, const Layout& format, Scale scale) {
  return scale == Scale::known ? elementwise(functions::StoreNoise{format, next_key()}, z)
                               : with_scaled_store_noise(z, format, next_key());
}

Array Noise::as_tf32(const Array& z) {
  return with_scaled_store_noise(z, tf32_layout, next_key());
}

Array Noise::with_noise(const Array& total, const Sums& sums, double widths) {
  const std::uint64_t key = next_key();
  return elementwise(functions::SumNoise{widths, key, random_bits(key, place_)}, total, sums.exact,
                     sums.noise, places_in(total.rows(), total.cols()));
}

Array Noise::accumulated(const Array& total, const Sums& sums) {
  if (!has_fp32_errors_) {
    return total;
  }
  if (!rounds_at(partial_sums_point)) {
    return with_noise(total, sums, 1);
  }
  // An fp32 accumulator rounds once for each term, and a tree of partial sums once for each level.
  const double terms = std::max(static_cast<double>(sums.terms), 1.0);
  const double coarseness =
      power_of_two(layout(Format::fp32).fraction_bits - storage().fraction_bits);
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
  return elementwise(functions::Push{units * fp32_unit, next_direction()}, z);
}

Array Drift::as_tf32(const Array& z) {
  // Tensor cores cut off the low bits of factors that a kernel has not rounded.
  return elementwise(functions::Push{power_of_two(-tf32_layout.fraction_bits), next_direction()},
                     z);
}

Array Drift::accumulated(const Array& total, const Sums& sums) {
  // A backward pass that computes its scores again loses what the forward pass lost, and the two
  // cancel. So such a product goes the way of step 0.
  const double own = next_direction();
  const double of_first = (directions_ & 1U) != 0 ? -1 : 1;
  return elementwise(functions::PushSum{repeats_first_factor() ? of_first : own, noise_widths_},
                     total, sums.drift, sums.noise);
}

}  // namespace ulpgate
