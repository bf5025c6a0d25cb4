#include "reference/cases/fillers.h"

#include <cmath>

namespace ulpgate {

Filler normal(double scale, double mean) {
  return [=](const Draw& draw) { return mean + scale * draw.normal(); };
}

Filler constant(double value) {
  return [=](const Draw& /*draw*/) { return value; };
}

double tiny_rows(const Draw& d) {
  return std::ldexp(d.normal(), static_cast<int>(d.row % 14) - 17);
}

double with_outliers(const Draw& d) {
  return d.normal() * (d.col == 3 || d.col == d.cols - 1 ? 300 : 1);
}

double with_massive_first(const Draw& d) {
  return d.col == 0 ? 1000 * (1 + static_cast<double>(d.row % 8)) : d.normal();
}

double constant_rows(const Draw& d) {
  return d.at(d.row, 0).normal();
}

double two_valued_rows(const Draw& d) {
  return d.at(d.row, d.uniform() < 0.5 ? 0 : 1).normal();
}

double with_zero_rows(const Draw& d) {
  return d.row % 3 == 1 ? 0 : d.normal();
}

double mixed_rows(const Draw& d) {
  if (d.row % 3 != 0) {
    return d.normal() * (d.row % 3 == 1 ? 0.02 : 500);
  }
  return d.normal() + 0.5 + (d.col == d.cols - 1 ? std::sqrt(static_cast<double>(d.cols)) / 2 : 0);
}

Filler padding_mask(bool pads_left) {
  return [=](const Draw& d) {
    const double share = d.at(d.row - d.position, 0).uniform();
    const auto kept = 1 + static_cast<Index>(share * static_cast<double>(d.cols - 1));
    return (pads_left ? d.cols - 1 - d.col : d.col) < kept ? 1.0 : 0.0;
  };
}

double ragged_mask(const Draw& d) {
  if (d.position % 7 == 3) {
    return 0;
  }
  const bool is_kept = d.position % 7 == 5 ? d.col == d.cols - 1 : d.uniform() < 0.6;
  return is_kept ? 1 : 0;
}

bool is_late_key(Index key, Index keys) {
  return 20 * key >= 11 * keys;
}

double early_keys_mask(const Draw& d) {
  return is_late_key(d.col, d.cols) ? 0 : 1;
}

}  // namespace ulpgate
