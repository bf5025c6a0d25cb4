// bisect-curve-trials GOOD BAD slower|diverged TRIALS REPEAT...: plays the trials of
// scripts/bench-bisect that are made of real logs.
//
// Commits before the culprit give the log GOOD, and the others BAD. Each run adds the luck of the
// REPEATs, which are runs of one commit: always in its time, and in its loss if they are of
// the same trainer, which has no fixed seed. Each line of output is one trial, in JSON.

#include <cmath>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>

#include "harness/bisect/result.h"
#include "harness/bisect/simulated_prober.h"
#include "harness/runs/statistics.h"

namespace ulpgate::bisect {
namespace {

using runs::Curve;
using runs::Run;
using runs::Values;
using Json = nlohmann::json;

constexpr std::size_t commits = 256;
constexpr std::size_t runs_for_peers = 120;

/// How far each repeat lies from their mean, as a share of it.
std::vector<Values> luck_of(const std::vector<Run>& repeats, Curve Run::* series) {
  std::vector<const Curve*> curves;
  std::ranges::transform(repeats, std::back_inserter(curves),
                         [&](const Run& run) { return &(run.*series); });
  runs::Aligned aligned = runs::align(curves, *curves.front());
  for (Values& values : aligned.baselines) {
    std::ranges::transform(values, aligned.baseline, values.begin(),
                           [](double own, double mean) { return own / mean - 1; });
  }
  return aligned.baselines;
}

/// A random blend of the repeats' luck, as large as one run's, stretched over the curve.
Curve with_luck(const Curve& curve, const std::vector<Values>& luck, const Values& weights,
                double sign) {
  Curve result;
  for (const auto [step, value] : curve.points()) {
    const auto place = static_cast<std::size_t>(step * (std::ssize(luck.front()) - 1) /
                                                std::max<runs::Step>(curve.back().step, 1));
    double share = 0;
    for (std::size_t repeat = 0; repeat < luck.size(); ++repeat) {
      share += weights[repeat] * luck[repeat][place];
    }
    result.set(step, value * std::exp(sign * share));
  }
  return result;
}

class World {
 public:
  World(Run good, Run bad, const std::vector<Run>& repeats)
      : logs_{std::move(good), std::move(bad)},
        loss_luck_(luck_of(repeats, &Run::loss)),
        time_luck_(luck_of(repeats, &Run::step_ms)),
        is_seeded_(logs_[0].format != repeats.front().format) {}

  [[nodiscard]] Record run(bool is_bad, std::uint64_t trial, std::size_t count) const {
    std::mt19937_64 random(trial * 1000 + count);
    Values weights(loss_luck_.size());
    for (double& weight : weights) {
      weight =
          std::normal_distribution()(random) / std::sqrt(static_cast<double>(weights.size() - 1));
    }
    Record record{.run = logs_.at(is_bad ? 1 : 0)};
    Run& log = record.run;
    log.crash.reset();  // one was cancelled, long after its NaN
    log.remarks.clear();
    log.step_ms = with_luck(log.step_ms, time_luck_, weights, 1);
    log.throughput = with_luck(log.throughput, time_luck_, weights, -1);
    for (Curve* curve : {&log.loss, &log.val_loss}) {
      *curve = with_luck(*curve, loss_luck_, weights, is_seeded_ ? 0 : 1);
    }
    record.seconds = static_cast<double>(log.progress().back().step);
    return record;
  }

  /// Whether a run is nearer to the bad log than to the good one, in its last losses or its time.
  [[nodiscard]] bool looks_bad(const Run& log, bool by_time) const {
    const auto level = [&](const Run& each) {
      Values values;
      std::ranges::transform((by_time ? each.step_ms : each.progress()).points(),
                             std::back_inserter(values), &runs::Point::value);
      return by_time ? runs::trimmed_mean(values)
                     : runs::mean(std::span(values).last((values.size() + 4) / 5));
    };
    const double own = level(log);
    return std::isnan(own) || std::abs(own - level(logs_[1])) < std::abs(own - level(logs_[0]));
  }

 private:
  std::array<Run, 2> logs_;
  std::vector<Values> loss_luck_;
  std::vector<Values> time_luck_;
  bool is_seeded_;
};

Json play(const World& world, std::uint64_t trial, Node culprit, bool runs_whole,
          bool keeps_builds) {
  SimulatedProber prober(
      [&](Node node, std::size_t count) { return world.run(node >= culprit, trial, count); });
  // A build takes as long as a whole run.
  prober.charge_for_builds(world.run(false, 0, 0).seconds, keeps_builds ? 12 : 1);
  const Plan plan{{.runs_whole = runs_whole, .ends_at_nan = !runs_whole}};
  const Space space = numbered(chain(commits + 1));
  std::set<Node> named;
  for (const Culprit& each :
       result_of(space, search(space, plan, prober), plan.criteria).culprits) {
    named.insert(each.node);
  }
  return {{"named", named},
          {"runs", prober.runs()},
          {"steps", prober.steps()},
          {"builds", prober.builds()}};
}

void play_all(const std::vector<std::string>& words) {
  std::vector<Run> repeats;
  std::transform(words.begin() + 4, words.end(), std::back_inserter(repeats),
                 [](auto& path) { return runs::read_run(path); });
  const World world(runs::read_run(words.at(0)), runs::read_run(words.at(1)), repeats);
  for (std::uint64_t trial = 0; trial < std::stoul(words.at(3)); ++trial) {
    const Node culprit = 1 + std::mt19937_64(trial)() % commits;
    Json line = {{"culprit", culprit},
                 {"whole", play(world, trial, culprit, true, false)},
                 {"early", play(world, trial, culprit, false, false)},
                 {"kept", play(world, trial, culprit, false, true)}};
    for (const bool is_bad : {false, true}) {
      line["lengths"].push_back(world.run(is_bad, trial, 0).seconds);
      Json& failures = line["failures"].emplace_back();
      for (std::size_t count = 0; count < runs_for_peers; ++count) {
        failures.push_back(
            world.looks_bad(world.run(is_bad, trial, count).run, words.at(2) == "slower"));
      }
    }
    std::cout << line << "\n";
  }
}

}  // namespace
}  // namespace ulpgate::bisect

int main(int count, char** arguments) try {
  ulpgate::bisect::play_all({arguments + 1, arguments + count});
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 2;
}
