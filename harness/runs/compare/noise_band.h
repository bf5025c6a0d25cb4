// How far two healthy runs may lie apart. docs/runs.md gives the reasoning.
#pragma once

#include "harness/runs/compare/aligned.h"

namespace ulpgate::runs {

/// What separates runs, as their first steps show.
enum class Noise : std::uint8_t {
  none,        ///< they are equal as printed
  rounding,    ///< one seed
  seed,        ///< other initial weights, on the same batches
  data_order,  ///< other batches too
};

Noise noise_of(const Aligned& aligned);

/// The mean gap over a window, and its two limits. All are in the loss's own unit.
struct Band {
  Window window;
  double level = 0;  ///< of the baseline's loss
  double gap = 0;
  double same = 0;      ///< up to here, the gap is noise
  double diverged = 0;  ///< from here on, it is not
};

Band band_over(const Aligned& aligned, Noise noise, Window window);

/// The first place at which the candidate leaps as the baseline never does. The size if none.
/// `min_share` of the loss raises the usual limit.
std::size_t find_spike(const Aligned& aligned, Noise noise, double min_share = 0);

/// Whether the runs differ from step to step, in `band`, by more than rounding alone could make
/// them.
bool is_amplified(const Aligned& aligned, const Band& band);
/// How far the steps of the last half scatter about the gap between the runs.
double roughness_of_gap(const Aligned& aligned);

/// The place from which the gap keeps to the side that it has in `band`.
std::size_t parting_place(const Aligned& aligned, const Band& band);

}  // namespace ulpgate::runs
