// The prober that makes real runs: it checks out, has the probes run, and reads them from the
// journal.
#pragma once

#include "harness/bisect/run/executor.h"
#include "harness/bisect/run/journal.h"
#include "harness/bisect/run/scripts.h"
#include "harness/bisect/run/workspace.h"

namespace ulpgate::bisect {

struct Commands {
  std::string build{};
  std::string run{};
  Path log{};
  double timeout = 0;
  runs::ReadOptions reading{};
  std::size_t jobs = 1;
  bool may_share_machine = false;
  std::string config_name{};  ///< of the file that ULPGATE_CONFIG names
  bool runs_whole = false;  ///< runs that were ended early, by an earlier invocation, do not count
  bool seeks_loss = false;  ///< so a NaN is an answer, whatever follows it
};

class ProbeRunner : public Prober {
 public:
  /// Waits for the probes that an earlier invocation left running. If commands run in the current
  /// folder, `folder` names it.
  ProbeRunner(Journal& journal, Executor& executor, Commands commands, const Path& folder);
  /// Where, and with what build and variables, the probes run from now on.
  void use(Workspace& workspace, std::string build,
           std::map<std::string, std::string> variables = {});

  /// Files whose edit has voided the journal's runs.
  [[nodiscard]] const std::vector<Path>& edited_scripts() const { return scripts_.edited(); }
  [[nodiscard]] const std::deque<Record>& records() const override { return records_; }
  [[nodiscard]] std::size_t width(bool is_timed) const override;
  bool measure(const std::vector<Subject>& subjects, const ProbeOptions& options) override;
  [[nodiscard]] bool has_build(const Subject& subject) const override;
  /// One more run, which is no record. `wrapper` is a command that takes the run as its arguments.
  void run_within(const Subject& subject, const Path& probe, const std::string& wrapper);

 private:
  void launch(const Subject& subject, const Path& probe, const std::string& run,
              const ProbeOptions& options, bool has_company);
  [[nodiscard]] Record record_of(const Path& probe) const;
  /// Returns whether the probe has a result.
  bool collect(const Subject& subject, const Path& probe);

  Journal& journal_;
  Executor& executor_;
  Commands commands_;
  Scripts scripts_;
  Workspace* workspace_ = nullptr;
  std::map<std::string, std::string> variables_;
  std::optional<Subject> last_built_;
  std::deque<Record> records_;
};

}  // namespace ulpgate::bisect
