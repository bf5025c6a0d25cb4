// Plays the trials of scripts/bench-bisect through the search.
//
// Each line of input is one trial: the metric (time, exit, or flaky for exit with --flaky), the
// number of commits, the culprit, the size of its change, and the noise of each run in turn. A run
// fails if its change and its noise add up to more than 0. Each line of output is the commits
// named, or -1 if the ends were found not to differ, and last the number of runs.

#include <cmath>
#include <iostream>
#include <iterator>
#include <sstream>

#include "harness/bisect/simulated_prober.h"

namespace ulpgate::bisect {
namespace {

void play(std::istream& trial) {
  std::string metric;
  std::size_t commits = 0;
  Node culprit = 0;
  double change = 0;
  trial >> metric >> commits >> culprit >> change;
  const std::vector<double> noise(std::istream_iterator<double>(trial), {});
  SimulatedProber prober([&](Node node, std::size_t run) {
    const double level = (node >= culprit ? change : 0) + noise.at(run);
    return metric == "time" ? Record{.seconds = std::exp(level)}
                            : Record{.ending = {level > 0 ? 1 : 0}};
  });
  const Plan plan{{.metrics = {metric == "time" ? Metric::time : Metric::exit},
                   .is_wall_clock = true,
                   .is_flaky = metric == "flaky"}};
  const Outcome outcome = search(numbered(chain(commits + 1)), plan, prober);
  for (const Finding& finding : outcome.findings) {
    std::cout << (finding.next_step.stage == Stage::same ? "-1 " : "");
    for (const Suspect& suspect : finding.next_step.suspects) {
      std::cout << suspect.nodes.front() << " ";
    }
  }
  std::cout << prober.runs() << "\n";
}

}  // namespace
}  // namespace ulpgate::bisect

int main() try {
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream trial(line);
    ulpgate::bisect::play(trial);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 2;
}
