#include "harness/trace/distance.h"

#include <algorithm>
#include <cmath>

namespace ulpgate::trace {
namespace {

// docs/trace.md says how these were measured.
/// How many times a module may amplify a difference, forward and backward.
constexpr double forward_gain = 6;
constexpr double backward_gain = 12;
/// Rounding errors have no direction, so they change a norm by far less than they change elements.
constexpr double scale_gain = 3;
/// Large differences are amplified more than small ones.
constexpr double nonlinearity = 20;
constexpr double min_count = 16;

double ratio(double part, double whole) {
  return part == 0 ? 0 : part / whole;
}

double at(const Summary* tensor, std::size_t place) {
  const double value = tensor == nullptr ? 0 : tensor->sketch[place];
  return std::isfinite(value) ? value : 0;
}

double share_unequal(const Summary* good, const Summary* bad) {
  if (good == nullptr || bad == nullptr || good->sample.size() != bad->sample.size()) {
    return 1;
  }
  double unequal = 0;
  for (std::size_t place = 0; place < good->sample.size(); ++place) {
    unequal += good->sample[place] == bad->sample[place] ? 0 : 1;
  }
  return ratio(unequal, static_cast<double>(good->sample.size()));
}

/// The distance that `count` decisions may make, if each turns with about the chance `noise`.
double by_flips(double count, double noise) {
  constexpr double negligible = 1e-4;
  return 3 * std::sqrt(noise) + (count * noise < negligible ? 0 : 2 / std::sqrt(count));
}

bool has_nan(const Summary* tensor) {
  return tensor != nullptr && tensor->nans > 0;
}

}  // namespace

Distance& Distance::operator|=(const Distance& other) {
  differs |= other.differs;
  whole = std::max(whole, other.whole);
  typical = std::max(typical, other.typical);
  scale = std::max(std::abs(scale), std::abs(other.scale));
  residue = std::max(residue, other.residue);
  makes_nan |= other.makes_nan;
  return *this;
}

bool are_comparable(const Summary& good, const Summary& bad) {
  return good.elements == bad.elements && good.sketch.size() == bad.sketch.size() &&
         good.is_real() == bad.is_real();
}

double median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return values.empty() ? 0 : *middle;
}

Distance distance_of_norms(double good, double bad) {
  const double scale = ratio(bad - good, std::max(good, bad));
  return {good != bad, std::abs(scale), std::abs(scale), scale, scale};
}

double distance_of_elements(const Summary* good, const Summary* bad) {
  if (good == nullptr || bad == nullptr || good->sample.size() != bad->sample.size()) {
    return good == bad ? 0 : 1;
  }
  std::vector<double> shares;
  for (std::size_t place = 0; place < good->sample.size(); ++place) {
    const double first = good->sample[place];
    const double second = bad->sample[place];
    if (const double size = std::max(std::abs(first), std::abs(second));
        size > 0 && std::isfinite(first - second)) {
      shares.push_back(std::abs(second - first) / size);
    }
  }
  return median(shares);
}

Distance distance(const Summary* good, const Summary* bad, double min_norm) {
  const Summary* either = good == nullptr ? bad : good;
  if (either == nullptr || (good != nullptr && bad != nullptr && good->hash == bad->hash)) {
    return {};
  }
  double of_good = 0;
  double of_bad = 0;
  double of_difference = 0;
  double unequal = 0;
  std::vector<double> sizes;
  std::vector<double> differences;
  std::vector<double> scales;
  for (std::size_t place = 0; place < either->sketch.size(); ++place) {
    const double first = at(good, place);
    const double second = at(bad, place);
    of_good += first * first;
    of_bad += second * second;
    of_difference += (second - first) * (second - first);
    unequal += first == second ? 0 : 1;
    if (first != 0 || second != 0) {
      sizes.push_back(std::max(std::abs(first), std::abs(second)));
      differences.push_back(std::abs(second - first));
      scales.push_back((std::abs(second) - std::abs(first)) / sizes.back());
    }
  }
  Distance found{.differs = (good != nullptr && bad != nullptr) || of_difference > 0};
  const auto count = static_cast<double>(either->sketch.size());
  if (!either->is_real()) {
    found.whole = ratio(unequal, count);
    found.typical = share_unequal(good, bad);
    found.count = count;
    return found;
  }
  const double norm = std::max(std::sqrt(std::max(of_good, of_bad)), min_norm);
  // A median far below the mean is that of elements which hardly count.
  const double min_size = norm / std::sqrt(count) / 32;
  found.whole = ratio(std::sqrt(of_difference), norm);
  found.typical =
      ratio(median(differences), std::max({median(sizes), min_size, min_norm / std::sqrt(count)}));
  found.scale = ratio(std::sqrt(of_bad) - std::sqrt(of_good), norm);
  found.typical_scale = median(scales);
  found.count = static_cast<double>(scales.size());
  found.residue = std::sqrt(std::max(found.whole * found.whole - found.scale * found.scale, 0.0));
  found.makes_nan = has_nan(good) != has_nan(bad);
  return found;
}

double unit_of(const std::string& format) {
  static const std::map<std::string, double> units = {
      {"float64", 0x1p-53},        {"float32", 0x1p-24},    {"tf32", 0x1p-11},
      {"float16", 0x1p-11},        {"bfloat16", 0x1p-8},    {"float8_e4m3fn", 0x1p-4},
      {"float8_e4m3fnuz", 0x1p-4}, {"float8_e5m2", 0x1p-3}, {"float8_e5m2fnuz", 0x1p-3}};
  const auto found = units.find(format);
  return found == units.end() ? 0 : found->second;
}

double unit_of_sums(double terms) {
  return std::clamp(terms / 4, 16.0, 512.0) * unit_of("float32");
}

Excess excess(const Distance& result, const Distance& sources, const Sensitivity& sensitivity) {
  const double given = sources.makes_nan ? 1 : std::max(sources.whole, sources.typical);
  const double noise =
      (given * (1 + nonlinearity * given) + sensitivity.unit) * std::sqrt(sensitivity.layers);
  const double explained = (sensitivity.is_backward ? backward_gain : forward_gain) * noise;
  if (result.makes_nan && !sources.makes_nan) {
    return {1, std::min(explained, 0.5), false};
  }
  const double by_kinks = sensitivity.has_kinks && sensitivity.is_backward
                              ? 2 * by_flips(sensitivity.elements, sensitivity.flip_noise)
                              : 0;
  const double by_choices =
      sensitivity.has_choices ? by_flips(sensitivity.rows, sensitivity.flip_noise) : 0;
  // A few rows, or a few elements, change the norm by chance.
  const double chance =
      (by_kinks + by_choices > 0 ? 1.25 : 0.25) + 6 / std::sqrt(std::max(result.count, 1.0));
  // Where a norm is that of a few outliers, or of one number, it errs as an element does.
  const double scale = result.count < min_count
                           ? 0
                           : std::min(std::abs(result.scale), std::abs(result.typical_scale));
  return std::ranges::max(
      {Excess{result.whole, explained + by_kinks + by_choices, false},
       Excess{result.typical, explained + by_kinks, false},
       Excess{scale, scale_gain * std::abs(sources.scale) + noise + chance * result.residue, true}},
      {}, &Excess::ratio);
}

}  // namespace ulpgate::trace
