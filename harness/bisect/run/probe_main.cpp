// ulpgate-probe FOLDER [--tied]: builds and runs one probe, here or as a Slurm job.
//
// With --tied, it stops the probe once its standard input closes, which is when the search has
// gone. A probe that was stopped leaves no result.

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <fstream>
#include <iostream>
#include <thread>

#include "harness/base/strings.h"
#include "harness/base/text.h"
#include "harness/bisect/run/interrupt.h"
#include "harness/bisect/run/job.h"
#include "harness/bisect/run/log_watch.h"
#include "harness/bisect/run/stale_packages.h"
#include "harness/bisect/run/written_files.h"
#include "harness/bisect/space/git.h"

namespace ulpgate::bisect {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

/// Launchers such as torchrun give their workers sessions of their own. Orphans come to this
/// process, so in the end all of them are its children.
void end_descendants(pid_t group) {
  ::kill(-group, SIGKILL);
  const std::string own_id = std::to_string(::getpid());
  for (bool has_children = true; has_children;) {
    std::error_code ignored;
    for (const fs::directory_entry& entry : fs::directory_iterator("/proc", ignored)) {
      std::string status;
      std::getline(std::ifstream(entry.path() / "stat"), status);
      // After the name come the state, of one letter, and the parent.
      const std::size_t name_end = status.rfind(") ");
      if (name_end != std::string::npos && status.size() > name_end + 4 &&
          status.substr(name_end + 4).starts_with(own_id + " ")) {
        ::kill(std::stoi(status), SIGKILL);
      }
    }
    pid_t ended = 0;
    while ((ended = ::waitpid(-1, nullptr, WNOHANG)) > 0) {
    }
    has_children = ended == 0;
    std::this_thread::sleep_for(has_children ? 5ms : 0ms);
  }
}

class Probe {
 public:
  Probe(Path folder, bool is_tied)
      : folder_(std::move(folder)), job_(read_job(folder_)), is_tied_(is_tied) {
    std::array<char, 256> name{};
    ::gethostname(name.data(), name.size() - 1);
    result_.machine = name.data();
  }

  /// Returns whether it has written a result.
  bool run() {
    if (!job_.build.empty()) {
      if (!build()) {
        return false;
      }
      result_.build_seconds = result_.seconds;
      if (result_.ending.code != 0 || result_.hit_timeout) {
        result_.status = Status::not_built;
        write_result(folder_, result_);
        return true;
      }
    }
    std::optional<Snapshot> log;
    if (!job_.log.empty()) {
      if (job_.is_private) {
        remove_if_inside(job_.directory / job_.log, job_.directory);
      }
      log.emplace(job_.directory / job_.log);
    }
    std::vector<Snapshot> built;
    if (job_.cleans_up) {
      built = std::vector<Snapshot>(job_.other_worktrees.begin(), job_.other_worktrees.end());
      built.emplace_back(job_.directory);
    }
    LogWatch watch(folder_, job_, log ? &*log : nullptr);
    if (!step(job_.run, run_log, &watch)) {
      return false;
    }
    if (log) {
      log->copy_written(folder_ / kept_log);
      flush(folder_ / kept_log);
    }
    flush(folder_ / run_log);
    std::ranges::for_each(built, &Snapshot::remove_new);
    result_.status = result_.hit_timeout ? Status::timed_out : Status::ran;
    write_result(folder_, result_);
    return true;
  }

 private:
  /// Again, if pip has kept a package of another commit. Returns false if it was stopped.
  bool build() {
    const Path pip_log = folder_ / "pip.log";
    job_.variables["PIP_LOG"] = pip_log;
    std::string command = job_.build;
    for (int attempt = 0; step(command, build_log); ++attempt) {
      const std::vector<Command> removals =
          removals_of_stale_packages(fs::exists(pip_log) ? read_text(pip_log) : "");
      fs::remove(pip_log);
      if (removals.empty() || result_.ending.code != 0 || result_.hit_timeout) {
        job_.variables.erase("PIP_LOG");
        return true;
      }
      const auto quoted = [](const Command& words) { return join(words, shell_quoted, " "); };
      command = attempt == 0
                    ? join(removals, quoted, " && ") + " && sh -c " + shell_quoted(job_.build)
                    : "echo pip keeps another commit of " + shell_quoted(removals.front().back()) +
                          "; exit 1";
    }
    return false;
  }

  /// With a grace time, Slurm signals the job's steps, and lets this process go on.
  [[nodiscard]] bool is_preempted() const {
    const std::optional<std::string> id = environment("SLURM_JOB_ID");
    if (is_tied_ || !id || !find_program("scontrol")) {
      return false;
    }
    const std::string facts = ulpgate::run({"scontrol", "show", "job", *id}).out;
    return contains(facts, "PreemptTime=") && !contains(facts, "PreemptTime=None");
  }

  static void flush(const Path& file) {
    ::fsync(Descriptor(::open(file.c_str(), O_RDONLY | O_CLOEXEC)).get());
  }

  /// Waits a moment, or until the child ends. Returns whether the search has gone.
  [[nodiscard]] bool pause(const Descriptor& child) const {
    std::array<pollfd, 2> watched = {
        {{is_tied_ ? STDIN_FILENO : -1, POLLIN, 0}, {child.get(), POLLIN, 0}}};
    ::poll(watched.data(), watched.size(), child.get() < 0 ? 2 : 20);
    return watched[0].revents != 0;
  }

  static void allow(Process& process, Clock::duration grace) {
    for (const auto end = Clock::now() + grace; !process.poll() && Clock::now() < end;) {
      std::this_thread::sleep_for(5ms);
    }
  }

  /// Gives all of the run time to clean up, such as a launcher that stops its workers or container.
  void end_early(Process& process) {
    const std::uintmax_t printed = fs::file_size(folder_ / run_log);
    ::kill(-process.id(), SIGTERM);
    const Clock::time_point end = Clock::now() + 15s;
    allow(process, 15s);
    while (process.poll() && ::waitpid(-process.id(), nullptr, WNOHANG) >= 0 &&
           Clock::now() < end) {
      std::this_thread::sleep_for(5ms);
    }
    process.kill();
    end_descendants(process.id());
    // What it prints as it dies says nothing of the commit.
    fs::resize_file(folder_ / run_log, printed);
    result_.ending = {};
  }

  [[nodiscard]] ProcessOptions process_options() const {
    ProcessOptions options = apart_from_git();
    options.folder = job_.directory;
    options.variables["PWD"] = job_.directory;
    // So that a command can name ulpgate, wherever it was built. This program lies in lib/ulpgate.
    options.variables["PATH"] = environment("PATH").value_or("/usr/bin:/bin") + ":" +
                                (installation_root().parent_path() / "bin").string();
    // Or else Python keeps its lines back, and a NaN before a hang is never seen.
    options.variables["PYTHONUNBUFFERED"] = environment("PYTHONUNBUFFERED").value_or("1");
    options.variables.insert(job_.variables.begin(), job_.variables.end());
    return options;
  }

  /// Returns false if it was stopped from outside.
  bool step(const std::string& command, const char* log_name, LogWatch* watch = nullptr) {
    const Descriptor log = create_file(folder_ / log_name);
    const Clock::time_point start = Clock::now();
    Process process({"sh", "-c", command}, {{STDOUT_FILENO, log.get()}, {STDERR_FILENO, log.get()}},
                    process_options());
    const Descriptor child(static_cast<int>(::syscall(SYS_pidfd_open, process.id(), 0)));
    bool is_abandoned = false;
    while (!process.poll() && !is_abandoned && !is_interrupted() && !result_.hit_timeout) {
      is_abandoned = pause(child);
      result_.seconds = std::chrono::duration<double>(Clock::now() - start).count();
      result_.hit_timeout = job_.timeout > 0 && result_.seconds > job_.timeout;
      const Cut cut = watch == nullptr ? Cut::none : watch->look(result_.seconds);
      if (cut != Cut::none && !process.poll()) {
        result_.cut = cut;
        result_.hit_timeout = false;
        end_early(process);
        return true;
      }
    }
    // A run that is about to finish is worth keeping.
    allow(process, is_abandoned ? 1s : 0s);
    result_.seconds = std::chrono::duration<double>(Clock::now() - start).count();
    const bool has_finished = process.poll().has_value();
    result_.hit_timeout = result_.hit_timeout && !has_finished;
    if (!has_finished) {
      ::kill(-process.id(), SIGTERM);
      allow(process, 2s);
    }
    result_.ending = process.kill();
    std::error_code unknown;
    result_.had_full_disk =
        result_.ending.code != 0 && fs::space(job_.directory, unknown).available == 0;
    // A build may leave a server that the run needs, such as a compiler cache.
    if (log_name == run_log || result_.ending.code != 0 || !has_finished) {
      end_descendants(process.id());
    }
    // Slurm and a shutdown signal every process, in any order. Their doing is not the commit's.
    if (has_finished && result_.ending.code != 0 && !is_tied_) {
      std::this_thread::sleep_for(500ms);
    } else if (has_finished && result_.ending.code == 128 + SIGTERM) {
      std::this_thread::sleep_for(100ms);
    }
    const bool is_stopped = is_interrupted() && result_.ending.code != 0;
    return (has_finished || result_.hit_timeout) && !is_stopped && !is_preempted();
  }

  Path folder_;
  Job job_;
  bool is_tied_;
  JobResult result_;
};

}  // namespace
}  // namespace ulpgate::bisect

int main(int count, char** arguments) try {
  if (count < 2) {
    std::cerr << "ulpgate-probe is started by `ulpgate bisect`\n";
    return 2;
  }
  if (count > 2) {
    // The search passes the folder's lock as this descriptor.
    ::fcntl(3, F_SETFD, FD_CLOEXEC);
  }
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  ulpgate::bisect::catch_interrupts();
  return ulpgate::bisect::Probe(arguments[1], count > 2).run() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 2;
}
