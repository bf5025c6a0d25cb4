#include "harness/base/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <cstring>

#include "harness/base/error.h"
#include "harness/base/text.h"

namespace ulpgate {
namespace {

/// Holds a child's output in memory. Unlike a pipe, it never makes the child wait.
Descriptor capture() {
  Descriptor file(::memfd_create("output", MFD_CLOEXEC));
  if (file.get() < 0) {
    throw system_error("cannot capture a program's output");
  }
  return file;
}

std::string captured(const Descriptor& file) {
  std::string text(static_cast<std::size_t>(::lseek(file.get(), 0, SEEK_END)), '\0');
  if (::pread(file.get(), text.data(), text.size(), 0) < 0) {
    throw system_error("cannot read a program's output");
  }
  return text;
}

}  // namespace

std::string describe(const Ending& ending) {
  if (ending.signal == 0) {
    return "exited with status " + std::to_string(ending.code);
  }
  return "was killed by signal " + std::to_string(ending.signal) + " (" +
         ::strsignal(ending.signal) + ")";
}

Process::Process(const Command& command, const std::map<int, int>& descriptors) {
  std::vector<char*> arguments;
  for (const std::string& word : command) {
    arguments.push_back(const_cast<char*>(word.c_str()));
  }
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const auto& [theirs, ours] : descriptors) {
    posix_spawn_file_actions_adddup2(&actions, ours, theirs);
  }
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  const int code = posix_spawnp(&id_, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (code != 0) {
    throw system_error("cannot start " + command.front(), code);
  }
}

Ending Process::wait() {
  if (!ending_) {
    int status = 0;
    while (::waitpid(id_, &status, 0) < 0 && errno == EINTR) {
    }
    ending_ = WIFSIGNALED(status) ? Ending{128 + WTERMSIG(status), WTERMSIG(status)}
                                  : Ending{WEXITSTATUS(status), 0};
  }
  return *ending_;
}

Ending Process::kill() {
  if (!ending_) {
    ::kill(id_, SIGKILL);
  }
  return wait();
}

Finished run(const Command& command) {
  const Descriptor out = capture();
  const Descriptor err = capture();
  Process process(command, {{STDOUT_FILENO, out.get()}, {STDERR_FILENO, err.get()}});
  const Ending ending = process.wait();
  return {ending, captured(out), captured(err)};
}

std::optional<Path> find_program(const std::string& name) {
  for (const std::string& folder : split(environment("PATH").value_or(""), ':')) {
    Path candidate = Path(folder) / name;
    if (!folder.empty() && ::access(candidate.c_str(), X_OK) == 0) {
      return candidate;
    }
  }
  return std::nullopt;
}

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr || *value == '\0' ? std::nullopt : std::optional<std::string>(value);
}

}  // namespace ulpgate
