// What a bisection found, and the measurements behind it.
#pragma once

#include "harness/bisect/difference.h"
#include "harness/bisect/search.h"
#include "harness/bisect/space/settings.h"
#include "harness/bisect/stack/pair_comparer.h"
#include "harness/runs/read/remarks.h"
#include "harness/trace/diff.h"

namespace ulpgate::bisect {

enum class Kind : std::uint8_t { commits, values, configs };
enum class Verdict : std::uint8_t { found, ambiguous, no_regression, inconclusive };

/// The commit whose revert undoes a culprit: itself, or the one that moved a pin to it.
struct Revert {
  std::size_t member = 0;
  std::string commit{};
  std::string prefix{};  ///< the path of its submodule, with a '/' at its end
};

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
  Path parent_log{};
  Subject subject{};
  std::optional<Subject> parent{};
  std::optional<trace::Diff> explanation{};  ///< between the two

  std::optional<Regression> regression{};
  Difference difference{};        ///< from its parent
  std::vector<Label> partners{};  ///< other repositories' culprits, without which it does no harm
  std::optional<Showing> confirmation{};  ///< of the newer end against itself with this reverted
  std::string rerun{};                    ///< a command that runs it beside its parent

  std::string author{};
  bool is_merge = false;
  Revert revert{};
  std::string pin{};  ///< the file that pins the dependency which it is a commit of
  std::optional<std::pair<Subject, Subject>> outer{};  ///< `superproject`'s parent and itself
  std::string value{};  ///< the first bad one, if the search began among values
  std::vector<std::string> files{};
  std::string submodule{};  ///< the path of the one that it is a commit of
  Label superproject{};     ///< the commit that moved that submodule or pin
  std::vector<Setting> settings{};

  /// It was found inside that one.
  void inherit(const Culprit& other);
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
  std::string skipped{};  ///< why, if it was
  // One for each run that gives it.
  std::vector<double> losses{};      ///< the last, or the one at `step`
  std::vector<double> times{};       ///< against the good end's
  std::vector<double> figures{};     ///< of the series, up to `step`
  std::optional<runs::Step> step{};  ///< the horizon, if the search had one
  runs::Curve curve{};               ///< the loss or the series of its longest run
  Node place = 0;
  std::string search{};  ///< what that is a place in, if not the first search
  std::vector<Path> folders{};
  bool is_good_end = false;
  bool is_bad_end = false;

  /// The geometric mean, which is 1 at the good end.
  [[nodiscard]] std::optional<double> time() const;
};

struct Result {
  Kind kind = Kind::commits;
  Verdict verdict = Verdict::inconclusive;
  bool seeks_fix = false;
  Stop stop = Stop::finished;
  bool ends_are_alike = false;  ///< they may be good or bad, but no run has told them apart
  std::string series{};
  Subject newer_end{};
  std::string command{};  ///< that resumes it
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

/// The same, but it throws an Error if an end is unusable. Runs that showed a broken set-up are not
/// kept.
Result conclude(const Space& space, const Outcome& outcome, const Criteria& criteria);

/// Adds what a further search has found, which `title` names.
void absorb(Result further, const std::string& title, Result& result);

/// The runs were stopped before the work was done.
void note_stop(Stop why, const Plan& plan, Result& result);

}  // namespace ulpgate::bisect
