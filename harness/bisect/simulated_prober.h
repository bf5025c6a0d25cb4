// For tests and benchmarks: a prober whose runs are made up.
#pragma once

#include <functional>

#include "harness/bisect/search.h"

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

  explicit SimulatedProber(World world, std::size_t width = 1)
      : world_(std::move(world)), width_(width) {}

  [[nodiscard]] const std::deque<Record>& records() const override { return records_; }
  [[nodiscard]] std::size_t width(bool) const override { return width_; }
  [[nodiscard]] std::size_t rounds() const { return rounds_; }

  bool measure(const std::vector<Subject>& subjects, bool) override {
    ++rounds_;
    for (const Subject& subject : subjects) {
      records_.push_back(world_(std::stoul(subject.value), records_.size()));
      records_.back().subject = subject;
    }
    return true;
  }

 private:
  World world_;
  std::size_t width_;
  std::size_t rounds_ = 0;
  std::deque<Record> records_;
};

}  // namespace ulpgate::bisect
