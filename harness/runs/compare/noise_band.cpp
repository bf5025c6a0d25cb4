#include "harness/runs/compare/noise_band.h"

#include <algorithm>
#include <cmath>

#include "harness/runs/statistics.h"

namespace ulpgate::runs {
namespace {

// The band comes from the runs' own scatter. These only bound it, and are what repeated runs of
// language models have been measured to differ by, relative to their loss.
constexpr double usual_rounding_gap = 1e-4;
constexpr double largest_rounding_gap = 1e-3;
constexpr double largest_seed_gap = 0.005;
constexpr double largest_chaotic_gap = 0.012;  // with one seed, where training blows rounding up
constexpr double largest_data_order_gap = 0.015;
constexpr double largest_seed_leap = 0.15;  // at one step
constexpr double min_spike = 0.05;

/// Fewer steps than this say little of their own scatter.
constexpr std::size_t enough_steps = 20;

double level_of(std::span<const double> losses) {
  double total = 0;
  for (const double loss : losses) {
    total += std::abs(loss);
  }
  return total / static_cast<double>(losses.size());
}

/// The last decimal place that is printed.
double resolution_of(const Aligned& aligned) {
  for (int decimals = 1; decimals < 8; ++decimals) {
    const double scale = std::pow(10.0, decimals);
    const auto fits = [&](double x) { return std::abs(x * scale - std::round(x * scale)) < 1e-6; };
    if (std::ranges::all_of(aligned.candidate, fits) &&
        std::ranges::all_of(aligned.baselines.front(), fits)) {
      return 1 / scale;
    }
  }
  return 0;
}

/// The window, or enough steps up to its end to measure a scatter on.
Window widened(Window window) {
  const std::size_t wanted = std::max(window.size(), std::min(enough_steps, (window.last + 1) / 2));
  return {window.last - wanted, window.last};
}

bool share_a_seed(const Aligned& aligned) {
  for (std::size_t place = 0; place < std::min<std::size_t>(aligned.size(), 3); ++place) {
    for (const Values& run : aligned.baselines) {
      if (std::abs(run[place] - aligned.baseline[place]) >
          usual_rounding_gap * std::abs(run[place])) {
        return false;
      }
    }
  }
  return true;
}

/// From step to step, between any two of them.
double scatter_between_baselines(const Aligned& aligned, Window window) {
  Values scatters;
  for (const Values& run : aligned.baselines) {
    Values gap(run.size());
    std::ranges::transform(run, aligned.baseline, gap.begin(), std::minus());
    scatters.push_back(scatter(widened(window).of(gap)));
  }
  // A run lies nearer to the mean that it is a part of than to another run.
  const auto runs = static_cast<double>(scatters.size());
  return median(scatters) * std::sqrt(2 * runs / (runs - 1));
}

/// From the baselines' own spread. Few of them give a poor estimate, so the scatter between two
/// counts as two more.
double deviation_between_baselines(const Aligned& aligned, Window window, double largest_gap) {
  Values means;
  for (const Values& run : aligned.baselines) {
    means.push_back(mean(window.of(run)));
  }
  const auto runs = static_cast<double>(means.size());
  const double between = scatter_between_baselines(aligned, window);
  const double expected = std::hypot(std::min(between, largest_gap / 2),
                                     between / std::sqrt(2.0 * static_cast<double>(window.size())));
  const double seen = deviation(means);
  return std::sqrt(((runs - 1) * seen * seen + 2 * expected * expected) / (runs + 1) *
                   (1 + 1 / runs));
}

}  // namespace

Noise noise_of(const Aligned& aligned) {
  const auto is_same = [&](const Values& run) { return run == aligned.candidate; };
  if (std::ranges::all_of(aligned.baselines, is_same)) {
    return Noise::none;
  }
  const Window start{0, std::min<std::size_t>(aligned.size(), 8)};
  const double slight =
      usual_rounding_gap * level_of(start.of(aligned.baseline)) + resolution_of(aligned);
  const Window very_start{0, std::min<std::size_t>(aligned.size(), 3)};
  if (scatter(start.of(aligned.gap)) <= slight ||
      std::ranges::all_of(very_start.of(aligned.gap),
                          [&](double gap) { return std::abs(gap) <= slight / 4; })) {
    return Noise::rounding;
  }
  // On the same batches, subtracting the runs takes out most of each one's roughness.
  const Window late{aligned.size() / 2, aligned.size()};
  const double roughness = scatter(late.of(aligned.baselines.front()));
  return roughness_of_gap(aligned) < roughness / 2 ? Noise::seed : Noise::data_order;
}

Band band_over(const Aligned& aligned, Noise noise, Window window) {
  Band band{window, level_of(window.of(aligned.baseline)), mean(window.of(aligned.gap))};
  const double own = scatter(widened(window).of(aligned.gap));
  double largest_gap =
      band.level * (noise == Noise::data_order ? largest_data_order_gap : largest_seed_gap);
  // Baselines that repeat each other say nothing of another seed's luck, or another rounding's.
  if (aligned.baselines.size() > 1 &&
      (!share_a_seed(aligned) || own <= 3 * scatter_between_baselines(aligned, window))) {
    const double spread = deviation_between_baselines(aligned, window, largest_gap);
    band.same = 3 * spread;
    band.diverged = 6 * spread;  // runs' offsets have heavy tails
  } else {
    // Steps are not independent samples: each run keeps an offset, about as large as the scatter,
    // that no averaging removes.
    const double reach = noise > Noise::rounding ? 3 : 4;
    if (noise <= Noise::rounding) {
      largest_gap = std::clamp(reach * own, largest_gap, largest_chaotic_gap * band.level);
    }
    const double of_mean = 3 * own / std::sqrt(static_cast<double>(window.size()));
    const double beyond_seeds = std::max(2 * largest_gap, noise == Noise::data_order ? 0 : 4 * own);
    band.same = std::min(reach * own, largest_gap) + of_mean;
    band.diverged =
        (noise > Noise::rounding ? beyond_seeds : std::min(8 * own, beyond_seeds)) + of_mean;
    if (noise > Noise::rounding && aligned.size() < enough_steps) {
      // The gap is then known to be noise only if the runs have been as far apart the other way.
      const auto [low, high] = std::ranges::minmax(aligned.gap);
      band.same = std::min(band.same, band.gap > 0 ? -low : high);
    }
  }
  const double resolution = resolution_of(aligned);
  band.same = std::max({band.same, usual_rounding_gap * band.level, resolution / 2});
  band.diverged = std::max({band.diverged, largest_rounding_gap * band.level, 2 * resolution});
  return band;
}

std::size_t find_spike(const Aligned& aligned, Noise noise, double min_share) {
  constexpr std::size_t reach = 16;
  // The baseline's own largest leap above the candidate is what luck can do.
  const double luck = -std::ranges::min(aligned.gap);
  for (std::size_t place = 1; place < aligned.size(); ++place) {
    const double gap = aligned.gap[place];
    const double least =
        std::max(min_share, noise > Noise::rounding ? largest_seed_leap : min_spike);
    if (gap <= 2 * luck || gap <= least * std::abs(aligned.baseline[place])) {
      continue;
    }
    const Window before{place - std::min(place, reach), place};
    const Window around{before.first, std::min(place + reach, aligned.size())};
    const double leap = aligned.candidate[place] - std::ranges::min(before.of(aligned.candidate));
    const auto has_it = [&](const Values& run) {
      return run[place] > aligned.candidate[place] - gap / 2;
    };
    if (leap > gap / 2 && gap > 10 * scatter(around.of(aligned.gap)) &&
        std::ranges::none_of(aligned.baselines, has_it)) {
      return place;
    }
  }
  return aligned.size();
}

bool is_amplified(const Aligned& aligned, const Band& band) {
  return scatter(widened(band.window).of(aligned.gap)) > usual_rounding_gap * band.level;
}

double roughness_of_gap(const Aligned& aligned) {
  return scatter(Window{aligned.size() / 2, aligned.size()}.of(aligned.gap));
}

std::size_t parting_place(const Aligned& aligned, const Band& band) {
  const Window early{
      0, std::max<std::size_t>(band.window.last / 10, std::min<std::size_t>(aligned.size(), 3))};
  // The early steps show the noise, which shrinks with the loss.
  const double shrinkage = band.level < level_of(early.of(aligned.baseline))
                               ? band.level / level_of(early.of(aligned.baseline))
                               : 1;
  const double slack =
      std::min(3 * scatter(early.of(aligned.gap)) * shrinkage, std::abs(band.gap) / 2);
  std::size_t best = band.window.last - 1;
  double best_sum = -HUGE_VAL;
  double sum = 0;
  for (std::size_t place = band.window.last; place-- > 0;) {
    sum += (band.gap > 0 ? aligned.gap[place] : -aligned.gap[place]) - slack;
    if (sum > best_sum) {
      best_sum = sum;
      best = place;
    }
  }
  return best;
}

}  // namespace ulpgate::runs
