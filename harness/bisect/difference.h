// How two nodes' runs differ, in the metric's own terms.
#pragma once

#include "harness/bisect/search.h"

namespace ulpgate::bisect {

struct Difference {
  std::optional<double> before{};  ///< a loss, or a series' figure
  std::optional<double> after{};
  std::string unit{};
  std::optional<double> change{};          ///< as a share of the level before; of time too
  std::optional<runs::Step> first_step{};  ///< that differs, or after which a run fails
};

Difference difference_between(Node before, Node after, const Trials& trials, const Finding& finding,
                              const Criteria& criteria);

/// "12% higher (2.31 to 2.59), from step 40 on". Empty if nothing is known.
std::string describe(const Difference& difference);

/// "crashed with KeyError: x", "did not build".
std::string how_it_ended(const Record& record);

}  // namespace ulpgate::bisect
