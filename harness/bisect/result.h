// What a bisection found, and the measurements behind it.
#pragma once

#include "harness/bisect/search.h"
#include "harness/bisect/space/settings.h"
#include "harness/runs/read/remarks.h"
#include "harness/trace/diff.h"

namespace ulpgate::bisect {

enum class Kind : std::uint8_t { commits, values, configs };
enum class Verdict : std::uint8_t { found, ambiguous, no_regression, inconclusive };

struct Culprit {
  Metric metric = Metric::exit;
  double confidence = 0;
  Label label;
  Node node = 0;  ///< in the search that found it
  /// Of time, the ratio to its parent's. Of a loss, its share of the ends' gap. Of a failure, how
  /// much more often it fails.
  double effect = 0;
  bool is_failure = false;  ///< runs pass or fail, and have no level
  std::string benchmarks{};
  bool is_count = false;  ///< the benchmarks are counts from the simulator
  std::optional<runs::Crash> crash{};
  std::vector<runs::Change> changes{};  ///< in the log, from its parent's
  Path log{};
  Subject subject{};
  std::optional<Subject> parent{};
  std::optional<trace::Diff> explanation{};  ///< between the two

  std::string author{};
  std::vector<std::string> files{};
  std::string submodule{};  ///< the path of the one that it is a commit of
  Label superproject{};     ///< the commit that moved that submodule
  std::vector<Setting> settings{};
};

/// What changes the loss and is no culprit.
struct OtherChange {
  Label label;
  LossChange change;
};

/// The runs of one commit, value or config.
struct Measurement {
  Label label;
  std::size_t runs = 0;
  std::size_t failures = 0;
  std::string skipped{};         ///< why, if it was
  std::optional<double> loss{};  ///< the last one, as a mean over the runs
  std::optional<double> time{};  ///< against the good end's
  std::vector<Path> folders{};
  bool is_good_end = false;
  bool is_bad_end = false;
};

struct Result {
  Kind kind = Kind::commits;
  Verdict verdict = Verdict::inconclusive;
  bool seeks_fix = false;
  std::size_t range = 0;  ///< how many candidates there were
  std::vector<Culprit> culprits{};
  std::vector<Label> candidates{};  ///< for a culprit that is not named
  std::vector<std::string> notes{};
  std::vector<Measurement> measurements{};
  std::vector<OtherChange> other_changes{};
  std::size_t runs = 0;
  std::size_t new_runs = 0;  ///< those that were not in the journal
  Path journal{};
};

/// If an end was unusable, the first note says why.
Result result_of(const Space& space, const Outcome& outcome, const Criteria& criteria);

}  // namespace ulpgate::bisect
