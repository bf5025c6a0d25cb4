// For tests and benchmarks: a prober whose runs are made up.
#pragma once

#include <functional>

#include "harness/bisect/early/cutoff.h"
#include "harness/bisect/search.h"
#include "harness/runs/compare/completeness.h"

namespace ulpgate::bisect {

/// A space whose subjects are the nodes' numbers.
inline Space numbered(Graph graph) {
  Space space{std::move(graph), {}, {}};
  for (Node node = 0; node < space.graph.size(); ++node) {
    space.subjects.push_back({.value = std::to_string(node)});
    space.labels.push_back({std::to_string(node)});
  }
  return space;
}

class SimulatedProber : public Prober {
 public:
  /// It is given the node, and how many runs came before.
  using World = std::function<Record(Node, std::size_t)>;
  using WorldOfSubjects = std::function<Record(const Subject&, std::size_t)>;

  explicit SimulatedProber(WorldOfSubjects world, std::size_t width = 1)
      : world_(std::move(world)), width_(width) {}
  explicit SimulatedProber(const World& world, std::size_t width = 1)
      : world_([world](const Subject& subject, std::size_t run) {
          return world(std::stoul(subject.value), run);
        }),
        width_(width) {}

  /// From now on, each build takes this long, and so many are kept.
  void charge_for_builds(double seconds, std::size_t kept) {
    build_seconds_ = seconds;
    kept_ = kept;
  }

  [[nodiscard]] const std::deque<Record>& records() const override { return records_; }
  [[nodiscard]] std::size_t width(bool) const override { return width_; }
  [[nodiscard]] bool has_build(const Subject& subject) const override {
    return std::ranges::count(built_, subject) > 0;
  }
  [[nodiscard]] std::size_t rounds() const { return rounds_; }
  [[nodiscard]] std::size_t builds() const { return builds_; }
  /// The steps that all its runs have taken.
  [[nodiscard]] runs::Step steps() const { return steps_; }

  bool measure(const std::vector<Subject>& subjects, const ProbeOptions& options) override {
    ++rounds_;
    for (const Subject& subject : subjects) {
      Record& record = records_.emplace_back(world_(subject, records_.size()));
      record.subject = subject;
      end_early(record, options.cutoff);
      steps_ += record.run.progress().empty() ? 0 : record.run.progress().back().step;
      build(record);
    }
    return true;
  }

 private:
  /// As the watch on a growing log would.
  static void end_early(Record& record, const Cutoff& cutoff) {
    const runs::Curve whole = record.run.progress();
    for (std::size_t count = 1; count < whole.size() && cutoff.is_set(); ++count) {
      if (const Cut cut = cut_for(whole, count, cutoff); cut != Cut::none) {
        record.seconds *= static_cast<double>(count) / static_cast<double>(whole.size());
        record = first_steps_of(record, whole[count - 1].step);
        record.cut = cut;
        return;
      }
    }
  }

  void build(Record& record) {
    if (std::erase(built_, record.subject) == 0) {
      ++builds_;
      record.build_seconds = build_seconds_;
    }
    built_.push_front(record.subject);
    built_.resize(std::min(built_.size(), kept_));
  }

  WorldOfSubjects world_;
  std::size_t width_;
  std::size_t rounds_ = 0;
  std::size_t builds_ = 0;
  runs::Step steps_ = 0;
  double build_seconds_ = 0;
  std::size_t kept_ = 1;
  std::deque<Subject> built_;  ///< the latest first
  std::deque<Record> records_;
};

}  // namespace ulpgate::bisect
