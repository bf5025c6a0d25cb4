#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "harness/base/error.h"
#include "harness/base/process.h"
#include "harness/bisect/run/executor.h"

namespace ulpgate::bisect {
namespace {

constexpr const char* lock_file = "running";

class LocalExecutor : public Executor {
 public:
  LocalExecutor() {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) {
      throw system_error("cannot make a pipe");
    }
    their_end_ = Descriptor(ends[0]);
    our_end_ = Descriptor(ends[1]);
  }

  LocalExecutor(const LocalExecutor&) = delete;
  LocalExecutor& operator=(const LocalExecutor&) = delete;

  ~LocalExecutor() override {
    our_end_ = Descriptor();
    for (auto& [folder, process] : processes_) {
      process.wait();
    }
  }

  [[nodiscard]] bool has_one_machine() const override { return true; }

  void start(const Path& folder, bool) override {
    const Descriptor log = create_file(folder / executor_log);
    const std::optional<Descriptor> lock = try_lock(folder / lock_file);
    if (!lock) {
      throw Error(folder.string() + " is in use");
    }
    processes_.try_emplace(folder, Command{probe_program(), folder, "--tied"},
                           std::map<int, int>{{STDIN_FILENO, their_end_.get()},
                                              {STDOUT_FILENO, log.get()},
                                              {STDERR_FILENO, log.get()},
                                              {3, lock->get()}},
                           ProcessOptions{.has_own_session = true});
  }

  bool is_running(const Path& folder) override {
    const auto own = processes_.find(folder);
    return own == processes_.end() ? !try_lock(folder / lock_file) : !own->second.poll();
  }

  void cancel(const Path& folder) override {
    if (const auto own = processes_.find(folder); own != processes_.end() && !own->second.poll()) {
      ::kill(own->second.id(), SIGTERM);
      own->second.wait();
    }
  }

 private:
  /// The pipe closes when this process ends, however it does, and the probes then stop.
  Descriptor their_end_;
  Descriptor our_end_;
  std::map<Path, Process> processes_;
};

}  // namespace

std::unique_ptr<Executor> local_executor() {
  return std::make_unique<LocalExecutor>();
}

}  // namespace ulpgate::bisect
