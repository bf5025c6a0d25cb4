// Slurm's exit statuses cannot tell a cancelled job from a good or a bad one, so only the probe's
// own result counts. A job is known by a name that is written down before it is submitted: the
// search may be killed before it learns the job's number.

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>

#include "harness/base/error.h"
#include "harness/base/hash.h"
#include "harness/base/process.h"
#include "harness/base/text.h"
#include "harness/bisect/run/executor.h"
#include "harness/bisect/run/job.h"

namespace ulpgate::bisect {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr const char* name_file = "slurm-job";
constexpr const char* cluster_file = "slurm-cluster";
constexpr const char* ended_file = "slurm-ended";
/// NFS may go on saying for a minute that a file is not there.
constexpr auto result_delay = 90s;

/// Without the variables by which a user filters what these commands see.
Finished run_unfiltered(Command command, const Path& folder) {
  ProcessOptions options{.has_own_session = true};
  for (char* const* each = environ; *each != nullptr; ++each) {
    if (const std::string_view entry = *each;
        entry.starts_with("SQUEUE_") || entry.starts_with("SCANCEL_")) {
      options.variables[std::string(entry.substr(0, entry.find('=')))] = std::nullopt;
    }
  }
  command.push_back("--name=" + read_text(folder / name_file));
  if (std::filesystem::exists(folder / cluster_file)) {
    command.push_back("--clusters=" + read_text(folder / cluster_file));
  }
  return run(command, options);
}

/// Empty if the queue does not have the job.
std::string state_in(const std::string& listing) {
  std::vector<std::string> lines = split(listing, '\n');
  std::erase_if(
      lines, [](const std::string& line) { return line.empty() || line.starts_with("CLUSTER:"); });
  return lines.empty() ? "" : lines.back();
}

bool has_failed(const std::string& state) {
  constexpr std::array<std::string_view, 8> states = {"BOOT_FAIL", "CANCELLED", "DEADLINE",
                                                      "FAILED",    "NODE_FAIL", "OUT_OF_MEMORY",
                                                      "PREEMPTED", "TIMEOUT"};
  return std::ranges::count(states, state) > 0;
}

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
    const Finished finished = run(command, {.has_own_session = true});
    if (finished.ending.code != 0) {
      write_atomically(folder / ended_file, "");
      throw Error("Slurm refused the job: " + last_lines(finished.err, 3) + "\nCheck --sbatch.");
    }
    // With --clusters, it prints "number;cluster".
    if (const std::size_t mark = finished.out.rfind(';'); mark != std::string::npos) {
      write_atomically(folder / cluster_file, stripped(finished.out.substr(mark + 1)));
    }
  }

  bool is_running(const Path& folder) override {
    // Listing a folder makes NFS look at it again.
    const auto shows_end = [](const std::filesystem::directory_entry& entry) {
      return entry.path().filename() == result_file || entry.path().filename() == ended_file;
    };
    if (std::any_of(std::filesystem::directory_iterator(folder), {}, shows_end)) {
      return false;
    }
    // The controller serves a whole cluster, so it is asked ever less often.
    Watch& watch = watches_[folder];
    if (Clock::now() < watch.next) {
      return true;
    }
    watch.next = Clock::now() + watch.interval;
    watch.interval = std::min<Clock::duration>(watch.interval * 3 / 2, 30s);
    const Finished queue =
        run_unfiltered({"squeue", "--noheader", "--all", "--states=all", "--format=%T"}, folder);
    watch.silences = queue.ending.code == 0 ? 0 : watch.silences + 1;
    if (watch.silences > 20) {
      throw Error("Slurm does not answer: " + last_lines(queue.err, 2) +
                  "\nWhen it does, run the same command to resume.");
    }
    const std::string state = state_in(queue.out);
    if (queue.ending.code != 0 || (!state.empty() && state != "COMPLETED" && !has_failed(state))) {
      watch.gone_at.reset();
      return true;
    }
    // A probe exits with 0 only once it has written its result.
    watch.gone_at = watch.gone_at.value_or(Clock::now());
    if (Clock::now() - *watch.gone_at <
        (has_failed(state) ? Clock::duration(100ms) : result_delay)) {
      return true;
    }
    write_atomically(folder / ended_file, state);
    return false;
  }

  void cancel(const Path& folder) override {
    if (run_unfiltered({"scancel"}, folder).ending.code == 0) {
      write_atomically(folder / ended_file, "CANCELLED");
    }
  }

 private:
  struct Watch {
    Clock::time_point next;
    Clock::duration interval = 500ms;
    int silences = 0;
    std::optional<Clock::time_point> gone_at;
  };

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
