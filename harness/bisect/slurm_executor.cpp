// Slurm's exit statuses cannot tell a cancelled job from a good or a bad one, so only the probe's
// own result counts. A job is known by a name that is written down before it is submitted: the
// search may be killed before it learns the job's number.

#include <fmt/format.h>
#include <unistd.h>

#include <chrono>

#include "harness/base/error.h"
#include "harness/base/hash.h"
#include "harness/base/process.h"
#include "harness/base/text.h"
#include "harness/bisect/executor.h"
#include "harness/bisect/job.h"

namespace ulpgate::bisect {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr const char* name_file = "slurm-job";

class SlurmExecutor : public Executor {
 public:
  explicit SlurmExecutor(std::vector<std::string> options) : options_(std::move(options)) {
    for (const char* program : {"sbatch", "squeue", "scancel"}) {
      if (!find_program(program)) {
        throw Error(fmt::format(
            "{} is not on the PATH. Start this on a Slurm login node, or use --executor local.",
            program));
      }
    }
  }

  [[nodiscard]] bool has_one_machine() const override { return false; }

  void start(const Path& folder, bool is_alone) override {
    const auto now = std::chrono::system_clock::now().time_since_epoch().count();
    const std::string name =
        fmt::format("ulpgate-{:.12}", hash_of(folder.string() + std::to_string(now)));
    write_atomically(folder / name_file, name);
    write_atomically(folder / "job.sh", "#!/bin/sh\nexec \"$@\"\n");
    Command command = {"sbatch", "--parsable"};
    if (is_alone) {
      command.emplace_back("--exclusive");
    }
    command.insert(command.end(), options_.begin(), options_.end());
    command.insert(
        command.end(),
        {"--no-requeue", "--job-name=" + name, "--chdir=" + folder.string(),
         std::string("--output=") + executor_log, folder / "job.sh", probe_program(), folder});
    if (const Finished finished = run(command, {.has_own_session = true});
        finished.ending.code != 0) {
      throw Error("Slurm refused the job: " + last_lines(finished.err, 3) + "\nCheck --sbatch.");
    }
  }

  bool is_running(const Path& folder) override {
    if (std::filesystem::exists(folder / result_file)) {
      return false;
    }
    // The controller serves a whole cluster, so it is asked ever less often.
    Watch& watch = watches_[folder];
    if (Clock::now() < watch.next) {
      return true;
    }
    watch.next = Clock::now() + watch.interval;
    watch.interval = std::min<Clock::duration>(watch.interval * 3 / 2, 30s);
    const Finished queue = run({"squeue", "--noheader", "--format=%i", name_option(folder)},
                               {.has_own_session = true});
    watch.silences = queue.ending.code == 0 ? 0 : watch.silences + 1;
    if (watch.silences > 20) {
      throw Error("Slurm does not answer: " + last_lines(queue.err, 2) +
                  "\nWhen it does, the same command goes on.");
    }
    // A shared file system may show the result a little after the job has gone.
    return queue.ending.code != 0 || !stripped(queue.out).empty() || ++watch.absences < 2;
  }

  void cancel(const Path& folder) override {
    run({"scancel", name_option(folder)}, {.has_own_session = true});
  }

 private:
  struct Watch {
    Clock::time_point next;
    Clock::duration interval = 500ms;
    int silences = 0;
    int absences = 0;
  };

  static std::string name_option(const Path& folder) {
    return "--name=" + read_text(folder / name_file);
  }

  std::vector<std::string> options_;
  std::map<Path, Watch> watches_;
};

}  // namespace

bool is_slurm_job(const Path& folder) {
  return std::filesystem::exists(folder / name_file);
}

std::unique_ptr<Executor> slurm_executor(std::vector<std::string> options) {
  return std::make_unique<SlurmExecutor>(std::move(options));
}

}  // namespace ulpgate::bisect
