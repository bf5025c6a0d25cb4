#include "harness/bisect/run/log_watch.h"

#include <algorithm>
#include <chrono>

#include "harness/bisect/early/cutoff.h"

namespace ulpgate::bisect {

std::uintmax_t LogWatch::size_of_log() {
  if (log_ == nullptr) {
    return std::filesystem::file_size(probe_ / run_log);
  }
  std::uintmax_t total = 0;
  bool is_rewritten = true;
  for (const auto& [path, sizes] : log_->written()) {
    total += sizes.second;
    is_rewritten = is_rewritten && (sizes.first == 0 || sizes.second < sizes.first);
  }
  // A log that only ever grows still holds an earlier run's steps.
  is_rewritten_ = is_rewritten_ || (is_rewritten && total > 0);
  return is_rewritten_ ? total : 0;
}

runs::Run LogWatch::read() const {
  if (log_ == nullptr) {
    return runs::read_run(probe_ / run_log, job_.reading);
  }
  const TemporaryFolder copy;
  log_->copy_written(copy.path() / kept_log);
  return runs::read_run(copy.path() / kept_log, job_.reading);
}

Cut LogWatch::look(double seconds) {
  if (!job_.cutoff.is_set() || seconds < next_look_) {
    return Cut::none;
  }
  const auto start = std::chrono::steady_clock::now();
  Cut cut = Cut::none;
  try {
    if (const std::uintmax_t size = size_of_log(); std::exchange(size_, size) != size) {
      const runs::Run run = read();
      const runs::Curve& progress = run.progress();
      if (progress.size() != points_) {
        longest_pause_ = points_ == 0 ? 0 : std::max(longest_pause_, seconds - last_point_at_);
        last_point_at_ = seconds;
        points_ = progress.size();
      }
      Cutoff cutoff = job_.cutoff;
      cutoff.nan_points = run.has_loss() ? cutoff.nan_points : 0;
      ends_in_nan_ = cutoff.nan_points > 0 && ends_in_nan(run) && !run.crash;
      // One that is crashing is left to say how.
      cut = run.crash ? Cut::none : cut_for(progress, progress.size(), cutoff);
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it may be half written.
  }
  next_look_ = seconds +
               20 * std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  // Until the good end has run, a NaN may be one that passes.
  const double patience =
      std::max(job_.cutoff.nan_points > lasting_nans ? 10.0 : 3.0, 5 * longest_pause_);
  return cut == Cut::none && ends_in_nan_ && seconds - last_point_at_ > patience ? Cut::hung_at_nan
                                                                                 : cut;
}

}  // namespace ulpgate::bisect
