// A folder that holds every run of one bisection. docs/bisect.md gives its format.
#pragma once

#include "harness/bisect/run/job.h"

namespace ulpgate::bisect {

inline constexpr int journal_version = 1;
inline constexpr const char* traces_folder = "traces";  ///< of --explain

class Journal {
 public:
  /// Opens or makes it, and holds it against other processes. `identity` stands for all that
  /// decides what a run gives. Throws an Error if it is in use, or is another bisection's.
  Journal(const Path& folder, const std::string& identity, bool start_afresh);

  [[nodiscard]] const Path& folder() const { return folder_; }
  [[nodiscard]] int invocation() const { return invocation_; }

  /// The folder of each probe that was started, in order.
  [[nodiscard]] std::vector<Path> probes() const;
  Path new_probe();

  /// Keeps its logs, and has it run again next time: it showed a broken set-up, and not a commit.
  static void set_aside(const Path& probe);

 private:
  Path folder_;
  Descriptor lock_;
  int invocation_ = 0;
  std::size_t last_number_ = 0;
};

}  // namespace ulpgate::bisect
