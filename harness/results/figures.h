// What is measured of an output. Each figure adds up over cases.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

namespace ulpgate {

/// The most ULPs of each bin of a histogram.
inline constexpr std::array<double, 7> ulp_bin_limits = {
    0, 1, 2, 4, 16, 256, std::numeric_limits<double>::infinity()};

/// How an output lies to the expected values, each rounded once.
struct Accuracy {
  std::int64_t elements = 0;
  std::int64_t correctly_rounded = 0;
  std::int64_t non_finite = 0;  ///< NaNs and infinities that do not match
  double max_ulp = 0;
  double outward_error = 0;  ///< the sum of the errors, positive away from zero
  double ulps = 0;           ///< the sum of the ULPs at the expected values

  std::array<std::int64_t, ulp_bin_limits.size()> histogram{};

  Accuracy& operator+=(const Accuracy& other);
  [[nodiscard]] double bias_ulp() const { return ulps == 0 ? 0 : outward_error / ulps; }
  [[nodiscard]] double correct_share() const;
};

struct RecipeMatch {
  std::string name;
  std::int64_t equal = 0;  ///< elements that have the recipe's noiseless value
  std::int64_t elements = 0;
  bool followed = false;  ///< fp32 noise explains all the others

  [[nodiscard]] double share() const;
};

/// The recipe that is followed, or else the one with most equal elements. Null if there is none.
const RecipeMatch* nearest_recipe(const std::vector<RecipeMatch>& matches);

struct Difference {
  std::int64_t elements = 0;
  std::int64_t bits = 0;

  Difference operator+(const Difference& other) const {
    return {elements + other.elements, bits + other.bits};
  }
};

struct Figures {
  Accuracy accuracy;
  double budget_used = 0;
  double resolution = 0;  ///< the smallest relative error in all elements that fails, or 0
  std::vector<RecipeMatch> recipes;  ///< followed only if they are in every case
  std::optional<Difference> from_simulator;
  std::int64_t moved = 0;  ///< elements, from their goldens

  [[nodiscard]] bool is_measured() const { return accuracy.elements > 0; }
  Figures& operator+=(const Figures& other);
};

}  // namespace ulpgate
