// How far two tensors lie apart, as their summaries show it, and how far rounding may move them.
#pragma once

#include "harness/trace/trace.h"

namespace ulpgate::trace {

/// Each figure is relative to the larger tensor.
struct Distance {
  bool differs = false;
  double whole = 0;          ///< the norm of the difference; of integers, the share that differs
  double typical = 0;        ///< the same by medians, which a few rows do not move
  double scale = 0;          ///< by how much the second is larger
  double typical_scale = 0;  ///< the same, as the median over the sketch
  double residue = 0;        ///< what is left of `whole` once both have the same norm
  double count = 1;          ///< of the values that were compared
  bool makes_nan = false;    ///< one has NaNs, and the other has not

  /// The larger of each figure, by magnitude.
  Distance& operator|=(const Distance& other);
};

/// Whether their elements can be set side by side.
bool are_comparable(const Summary& good, const Summary& bad);

/// A tensor that is null is all zeros. Norms below `min_norm` count as that.
Distance distance(const Summary* good, const Summary* bad, double min_norm = 0);

/// The median of the sampled elements' relative differences, however small the elements are.
double distance_of_elements(const Summary* good, const Summary* bad);

/// By their norms alone, for tensors that are laid out differently.
Distance distance_of_norms(double good, double bad);

double median(std::vector<double> values);

/// Half an ULP, relative to the value, of a dtype or of "tf32". It is 0 for any other name.
double unit_of(const std::string& format);

/// Whatever the dtypes, it is at least what a sum of `terms` in fp32 may lose.
double unit_of_sums(double terms);

/// What a module's own code does with the differences that it is given.
struct Sensitivity {
  double unit = 0;  ///< of its coarsest rounding
  bool is_backward = false;
  bool has_kinks = false;    ///< as ReLU has: a rounding may turn an element's gradient on or off
  bool has_choices = false;  ///< as top-k has: a rounding may send a row elsewhere
  double layers = 1;         ///< its matrices of weights, each of which adds its own noise
  double rows = 1;           ///< of its first input
  double elements = 1;
  double flip_noise = 0;  ///< how far the values that decide those may be off
};

/// A result's distance beside the most that its sources' distance and rounding explain.
struct Excess {
  double error = 0;
  double explained = 0;
  bool is_of_scale = false;  ///< both are of the norm, and not of the elements

  [[nodiscard]] double ratio() const { return error / explained; }
};

Excess excess(const Distance& result, const Distance& sources, const Sensitivity& sensitivity);

}  // namespace ulpgate::trace
