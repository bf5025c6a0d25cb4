// The root cause of a crash, from the interleaved complaints of many ranks and their launcher.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "harness/runs/run.h"

namespace ulpgate::runs {

class CrashFinder {
 public:
  /// Whether it must see the next line even if that holds no word of trouble.
  [[nodiscard]] bool is_alert() const { return alert_lines_ > 0; }
  /// Returns whether the line is a part of a failure's report.
  bool read(std::string_view line);
  /// A step has been reported, so what came before did not end the run.
  void note_step();
  /// Every line comes here, after the calls above.
  void note_line(std::string_view line);
  void finish(Run& run) const;

  /// From the most telling to the least.
  enum class Standing : std::uint8_t {
    cause,
    signal,  ///< that killed a rank, which may have said why before
    effect,  ///< what a rank sees when another has died
    launcher,
    request,  ///< someone asked the job to stop
  };

 private:
  struct Event {
    Crash crash;
    Standing standing;
    bool is_local = false;  ///< its rank counts within one node
  };
  struct Trace {
    bool is_open = false;
    std::string frame;
    bool is_uncaught = false;  ///< it starts above the program, where nothing catches
    std::optional<std::size_t> last_event;
    std::string unfinished_type;  ///< whose message is on the next line
  };

  bool read_traceback(std::string_view text, int rank);
  bool read_report(std::string_view text, int rank);
  void add(Crash crash, int rank, Standing standing);
  void add_ending(int code, int rank, bool is_local);

  std::map<int, Trace> traces_;
  std::vector<Event> events_;
  std::vector<Event> endings_;  ///< of ranks, as the launcher reports them
  std::vector<Event> before_steps_;
  int listed_rank_ = -1;
  std::string cancellation_;
  int first_to_fail_ = -1;  ///< as the launcher saw it
  int alert_lines_ = 0;
  std::string opening_;          ///< the log's first line
  std::size_t bytes_since_ = 0;  ///< since the last failure was reported
  bool is_last_uncaught_ = false;
};

}  // namespace ulpgate::runs
