// Where probes run.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "harness/base/file.h"

namespace ulpgate::bisect {

/// What the probe's own program, or Slurm, had to say.
inline constexpr const char* executor_log = "executor.log";

class Executor {
 public:
  Executor() = default;
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  virtual ~Executor() = default;

  /// Whether probes that run at once must share a machine.
  [[nodiscard]] virtual bool has_one_machine() const = 0;
  virtual void start(const Path& folder, bool is_alone) = 0;
  /// It also knows of probes that an earlier invocation started.
  virtual bool is_running(const Path& folder) = 0;
  virtual void cancel(const Path& folder) = 0;
};

std::unique_ptr<Executor> local_executor();
std::unique_ptr<Executor> slurm_executor(std::vector<std::string> options);

/// Whether a probe's folder was given to Slurm.
bool is_slurm_job(const Path& folder);

inline Path probe_program() {
  return installation_root() / "lib/ulpgate/ulpgate-probe";
}

}  // namespace ulpgate::bisect
