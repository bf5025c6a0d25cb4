// The rule that an output is held to, and what came of it.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "harness/results/figures.h"
#include "harness/results/verdict.h"
#include "harness/tensor/tensor.h"
#include "reference/op.h"

namespace ulpgate {

/// With neither `ulp` nor `recipe`, the rule is the budget.
struct Rule {
  std::optional<double> ulp;
  std::string recipe;
  Points allow;
  Points forbid;
};

/// The points at which the rule lets a kernel for `op` round.
Points contract_of(const Rule& rule, const Op& op);

/// The budget's five tests.
enum class Test : std::uint8_t { element, row_rms, rms, row_bias, bias };
inline constexpr std::array<std::string_view, 5> test_names = {"element", "row_rms", "rms",
                                                               "row_bias", "bias"};

struct BudgetUse {
  std::array<double, test_names.size()> shares{};  ///< of each test's limit; above 1 fails
  Index rows = 0;                                  ///< that had the full budget
  Index sampled_rows = 0;                          ///< that have it whatever the output is
  Index worst_row = 0;                             ///< in the two row tests
  double worst_row_bias = 0;  ///< its mean error in ULP, positive away from zero
  Index judged = 0;           ///< elements of the rows that had the full budget
  Index undecidable = 0;      ///< elements that may rightly overflow
  double scale_error = 0;     ///< the relative error that all elements share
  double resolution = 0;      ///< the smallest such error that fails

  double& operator[](Test test) { return shares.at(static_cast<std::size_t>(test)); }
  [[nodiscard]] double used() const { return std::ranges::max(shares); }
  [[nodiscard]] Test tightest() const {
    return static_cast<Test>(std::ranges::max_element(shares) - shares.begin());
  }
};

struct WrongElement {
  Index flat = 0;
  double badness = 0;  ///< by the rule's own measure
  Shape index{};
  double actual = 0;
  double expected = 0;  ///< not rounded
  double ulp = 0;
};

/// Keeps the few worst elements that it is offered, worst first.
class WorstElements {
 public:
  void offer(Index flat, double badness);
  /// Whether it would keep an element that bad, which lies after all that it has.
  [[nodiscard]] bool has_room_for(double badness) const;
  void merge(const WorstElements& other);
  [[nodiscard]] const std::vector<WrongElement>& list() const { return list_; }

 private:
  std::vector<WrongElement> list_;
};

/// Why a verdict is inconclusive.
enum class Doubt : std::uint8_t {
  none,
  overflow,        ///< a correct kernel may overflow on these inputs
  nothing_finite,  ///< the reference is NaN or infinite everywhere
  below_noise,     ///< the noise is so large that zeros would pass
  loose_recipe,    ///< this op's recipes do not fix its bits
};

/// What all the wrong elements have in common, from the most telling to the least.
enum class ErrorPattern : std::uint8_t {
  unwritten,  ///< they hold the NaN that outputs start as
  non_finite,
  zero,
  too_small,  ///< in magnitude
  too_large,
  too_low,
  too_high,
  mixed,
};

/// The part of one of the output's dimensions to which the errors keep.
struct IndexRange {
  std::string dimension;
  Index first = 0;
  Index last = 0;
  Index step = 1;
  Index size = 0;  ///< of the whole dimension
};

struct ErrorLocation {
  Index elements = 0;  ///< that are wrong each on its own; 0 if the errors are too slight to place
  ErrorPattern pattern = ErrorPattern::mixed;
  std::vector<IndexRange> ranges{};
};

/// A known mistake that fits an output.
struct Cause {
  std::string name;
  std::string text;       ///< completes "it matches if"
  std::string point{};    ///< the rounding point that would make it pass, if any
  std::string setting{};  ///< or the NAME=VALUE of a convention that would
  std::string library{};  ///< that is known to behave so

  bool operator==(const Cause&) const = default;
};

/// The causes that a kernel has shown in that output, in its earlier cases. It is asked only on a
/// failure.
using EarlierCauses = std::function<std::vector<Cause>(const std::string& output)>;

inline std::vector<Cause> no_earlier_causes(const std::string& /*output*/) {
  return {};
}

struct Judgement {
  Verdict verdict = Verdict::pass;
  Doubt doubt = Doubt::none;
  std::string
      reason;  ///< why it does not pass, if it has no budget to say so, as integers have none
  std::string reference_device = "cpu";
  std::string reference_note;  ///< why the CPU took over from a GPU, if that went wrong
  Accuracy accuracy;
  BudgetUse budget;
  Index rows = 0;
  Index mismatches = 0;  ///< elements that break the ULP or recipe rule
  std::vector<WrongElement> worst;
  std::vector<RecipeMatch> recipes;
  // For an output that fails, and is outside the budget.
  ErrorLocation location;
  std::vector<Cause> causes;
  bool can_tell_causes = false;  ///< the inputs are rich enough to rule mistakes out
};

}  // namespace ulpgate
