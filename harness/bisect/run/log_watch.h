// Reads a run's log as it grows, to say when the run may be ended.
#pragma once

#include "harness/bisect/run/job.h"
#include "harness/bisect/run/written_files.h"

namespace ulpgate::bisect {

class LogWatch {
 public:
  /// `log` is of the file or folder that --log names, from before the run. Without one, it reads
  /// what the run prints.
  LogWatch(Path probe, const Job& job, const Snapshot* log)
      : probe_(std::move(probe)), job_(job), log_(log) {}

  /// Cheap to call often: it spends at most a twentieth of the run's time on reading.
  Cut look(double seconds);

 private:
  /// 0 while there is nothing of this run's to read.
  std::uintmax_t size_of_log();
  [[nodiscard]] runs::Run read() const;

  Path probe_;
  const Job& job_;
  const Snapshot* log_;
  bool is_rewritten_ = false;
  std::uintmax_t size_ = 0;
  double next_look_ = 0;
  std::size_t points_ = 0;
  double last_point_at_ = 0;
  double longest_pause_ = 0;  ///< between two points
  bool ends_in_nan_ = false;
};

}  // namespace ulpgate::bisect
