// The prober that makes real runs: it checks out, has the probes run, and reads them from the
// journal.
#pragma once

#include "harness/bisect/run/executor.h"
#include "harness/bisect/run/journal.h"
#include "harness/bisect/run/scripts.h"
#include "harness/bisect/space/worktrees.h"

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
};

class ProbeRunner : public Prober {
 public:
  /// Waits for the probes that an earlier invocation left running. Without worktrees, commands run
  /// in the current folder, which `folder` then names.
  ProbeRunner(Journal& journal, Executor& executor, Commands commands, const Path& folder);
  void use(Worktrees& worktrees) { worktrees_ = &worktrees; }

  /// Files whose edit has voided the journal's runs.
  [[nodiscard]] const std::vector<Path>& edited_scripts() const { return scripts_.edited(); }
  [[nodiscard]] const std::deque<Record>& records() const override { return records_; }
  [[nodiscard]] std::size_t width(bool is_timed) const override;
  bool measure(const std::vector<Subject>& subjects, bool is_timed) override;
  /// One more run, which is no record. `wrapper` is a command that takes the run as its arguments.
  void run_within(const Subject& subject, const Path& probe, const std::string& wrapper);

 private:
  struct Slot {
    std::optional<Subject> subject;
    std::string remark;
    std::size_t last_round = 0;
  };

  std::size_t slot_for(const Subject& subject);
  void launch(const Subject& subject, const Path& probe, const std::string& run, bool is_timed,
              bool has_company);
  /// Returns whether the probe has a result.
  bool collect(const Subject& subject, const Path& probe);

  Journal& journal_;
  Executor& executor_;
  Commands commands_;
  Scripts scripts_;
  Worktrees* worktrees_ = nullptr;
  std::vector<Slot> slots_;
  std::size_t round_ = 0;
  std::optional<Subject> last_built_;
  std::deque<Record> records_;
};

}  // namespace ulpgate::bisect
