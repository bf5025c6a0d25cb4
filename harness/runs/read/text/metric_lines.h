// The number that a name labels, in lines of any format: "peak mem (GB): 12.5", or "9,120 tok/s".
#pragma once

#include <map>

#include "harness/runs/read/text/plain_lines.h"

namespace ulpgate::runs {

class MetricLines {
 public:
  explicit MetricLines(Goal goal);

  /// Returns whether the line has the number.
  bool read(std::string_view line, PlainLines& plain);
  /// Makes what it has read the run's loss. Throws an Error if the name is ambiguous.
  void choose(Run& run);

 private:
  struct Readings {
    Curve stepped;
    std::vector<double> unstepped;  ///< since the last line that named a step
    Step last = 0;
    Step offset = 0;  ///< of steps that start again in each epoch
    double epoch = 0;
    std::string_view unit;
  };
  /// By the word that comes before, such as "val" or "decode".
  using Kinds = std::map<std::string, Readings>;

  void keep(Readings& readings, double value, std::string_view line, PlainLines& plain) const;

  Goal goal_;
  bool is_peak_;
  std::shared_ptr<re2::RE2> after_name_;
  std::shared_ptr<re2::RE2> before_name_;
  std::shared_ptr<re2::RE2> unlabelled_rate_;
  Kinds labelled_;
  Kinds as_unit_;  ///< where the name follows the number, which counts only if it never leads
};

}  // namespace ulpgate::runs
