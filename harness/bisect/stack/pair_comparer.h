// Asks whether two subjects outside a search differ as a suspect and its parent do.
#pragma once

#include <variant>

#include "harness/bisect/early/horizon.h"
#include "harness/bisect/search.h"

namespace ulpgate::bisect {

/// A regression that a search has placed, to measure others against.
struct Regression {
  Metric metric = Metric::exit;
  Subject better{};
  Subject worse{};
  double size = 0;   ///< in the unit of the search's readings
  double noise = 0;  ///< of one reading
  std::optional<runs::Step> horizon{};
};

/// Nothing if the suspect has no parent.
std::optional<Regression> regression_at(const Space& space, const Finding& finding,
                                        const Suspect& suspect);

enum class Showing : std::uint8_t { shows, lacks, both_fail, cannot_run, unsure };

/// Thrown when no more runs may be made.
struct Stopped : std::exception {
  explicit Stopped(Stop reason) : why(reason) {}
  Stop why;
};

class PairComparer {
 public:
  PairComparer(Regression regression, const Plan& plan, Prober& prober)
      : regression_(std::move(regression)), plan_(plan), prober_(prober) {}

  /// Whether it builds, and runs far enough to show the metric. `why` is for the progress.
  bool runs(const Subject& subject, const std::string& why);
  /// Errs once in 200 times either way.
  Showing compare(const Subject& better, const Subject& worse, const std::string& why);

 private:
  /// Its nodes are places in `subjects_`.
  MetricReadings read();
  Node node_of(const Subject& subject);
  void probe(Node node, const std::string& why);
  /// Or the node to run next.
  [[nodiscard]] std::variant<Showing, Node> judge_failures(const Evidence& evidence, Node better,
                                                           Node worse) const;
  [[nodiscard]] std::variant<Showing, Node> judge_levels(Evidence evidence, Node better,
                                                         Node worse) const;

  Regression regression_;
  const Plan& plan_;
  Prober& prober_;
  std::vector<Subject> subjects_ = {regression_.better, regression_.worse};
  Trials trials_{0, 1, {}};
  Horizons horizons_;
};

}  // namespace ulpgate::bisect
