// Child processes. Arguments go to them as they are, never through a shell.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/base/file.h"

namespace ulpgate {

using Command = std::vector<std::string>;

struct Ending {
  int code = 0;    ///< the exit status, or 128 + signal
  int signal = 0;  ///< 0 if it exited by itself
};

/// "exited with status 3", "was killed by signal 11 (Segmentation fault)".
std::string describe(const Ending& ending);

/// Where a child starts, if not as this process did.
struct ProcessOptions {
  Path folder{};
  /// Variables to set, or with no value to unset.
  std::map<std::string, std::optional<std::string>> variables{};
  /// In a session of its own it has no terminal, so Ctrl-C does not reach it.
  bool has_own_session = false;
};

/// A running child, which is killed if it still runs when this goes.
class Process {
 public:
  /// `descriptors` maps the child's numbers to ours. Its standard input is empty, unless it is
  /// among them.
  Process(const Command& command, const std::map<int, int>& descriptors,
          const ProcessOptions& options = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() { kill(); }

  [[nodiscard]] pid_t id() const { return id_; }
  Ending wait();
  /// How it ended, if it has.
  std::optional<Ending> poll();
  /// Returns how it ended, which is by its own doing if it had ended already.
  Ending kill();

 private:
  pid_t id_ = 0;
  std::optional<Ending> ending_;
};

struct Finished {
  Ending ending;
  std::string out;
  std::string err;
};

/// Runs `command` to its end.
Finished run(const Command& command, const ProcessOptions& options = {});

std::optional<Path> find_program(const std::string& name);

/// The variable's value, unless it is unset or empty.
std::optional<std::string> environment(const char* name);

/// Where this user's builds and worktrees are kept.
Path cache_folder();

}  // namespace ulpgate
