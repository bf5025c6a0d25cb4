#include "harness/bisect/early/cutoff.h"

#include <cmath>

#include "harness/runs/compare/completeness.h"

namespace ulpgate::bisect {

Cut cut_for(const runs::Curve& progress, std::size_t count, const Cutoff& cutoff) {
  std::size_t broken = 0;
  while (broken < std::min(count, cutoff.nan_points) &&
         !std::isfinite(progress[count - 1 - broken].value)) {
    ++broken;
  }
  if (broken > 0 && broken == cutoff.nan_points && count >= cutoff.min_points) {
    return Cut::at_nan;
  }
  const bool is_there =
      count > 0 && cutoff.last_step && progress[count - 1].step >= *cutoff.last_step;
  return is_there ? Cut::at_step : Cut::none;
}

bool ends_in_nan(const runs::Run& run) {
  return run.has_loss() && !std::isfinite(run.progress().back().value);
}

Record first_steps_of(const Record& record, runs::Step step) {
  Record part = record;
  if (!record.run.progress().empty() && record.run.progress().back().step >= step) {
    runs::cut_after(step, part.run);
    part.status = Status::ran;
    part.ending = {};
    part.run.crash.reset();
    part.run.late_traceback.reset();
    part.cut = Cut::at_step;
  }
  return part;
}

}  // namespace ulpgate::bisect
