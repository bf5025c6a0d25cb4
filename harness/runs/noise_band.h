// How far two healthy runs may lie apart. docs/runs.md gives the reasoning.
#pragma once

#include "harness/runs/aligned.h"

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
std::size_t find_spike(const Aligned& aligned, Noise noise);

/// The place from which the gap keeps to the side that it has in `band`.
std::size_t parting_place(const Aligned& aligned, const Band& band);

}  // namespace ulpgate::runs
