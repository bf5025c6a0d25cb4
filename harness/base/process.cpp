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

std::vector<std::string> variables_of(const ProcessOptions& options) {
  std::vector<std::string> entries;
  for (char* const* entry = environ; *entry != nullptr; ++entry) {
    if (!options.variables.contains(std::string(*entry, std::strcspn(*entry, "=")))) {
      entries.emplace_back(*entry);
    }
  }
  for (const auto& [name, value] : options.variables) {
    if (value) {
      entries.push_back(name + "=" + *value);
    }
  }
  return entries;
}

std::vector<char*> pointers_to(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) {
    pointers.push_back(const_cast<char*>(word.c_str()));
  }
  pointers.push_back(nullptr);
  return pointers;
}

Ending ending_of(int status) {
  return WIFSIGNALED(status) ? Ending{128 + WTERMSIG(status), WTERMSIG(status)}
                             : Ending{WEXITSTATUS(status), 0};
}

}  // namespace

std::string describe(const Ending& ending) {
  if (ending.signal == 0) {
    return "exited with status " + std::to_string(ending.code);
  }
  return "was killed by signal " + std::to_string(ending.signal) + " (" +
         ::strsignal(ending.signal) + ")";
}

Process::Process(const Command& command, const std::map<int, int>& descriptors,
                 const ProcessOptions& options) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const auto& [theirs, ours] : descriptors) {
    posix_spawn_file_actions_adddup2(&actions, ours, theirs);
  }
  if (!descriptors.contains(STDIN_FILENO)) {
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  }
  if (!options.folder.empty()) {
    posix_spawn_file_actions_addchdir_np(&actions, options.folder.c_str());
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, options.has_own_session ? POSIX_SPAWN_SETSID : 0);
  const std::vector<std::string> variables = variables_of(options);
  const int code = posix_spawnp(&id_, command.front().c_str(), &actions, &attributes,
                                pointers_to(command).data(), pointers_to(variables).data());
  posix_spawnattr_destroy(&attributes);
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
    ending_ = ending_of(status);
  }
  return *ending_;
}

std::optional<Ending> Process::poll() {
  if (int status = 0; !ending_ && ::waitpid(id_, &status, WNOHANG) == id_) {
    ending_ = ending_of(status);
  }
  return ending_;
}

Ending Process::kill() {
  if (!ending_) {
    ::kill(id_, SIGKILL);
  }
  return wait();
}

Finished run(const Command& command, const ProcessOptions& options) {
  const Descriptor out = capture();
  const Descriptor err = capture();
  Process process(command, {{STDOUT_FILENO, out.get()}, {STDERR_FILENO, err.get()}}, options);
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

Path cache_folder() {
  const Path home = environment("HOME").value_or(std::filesystem::temp_directory_path());
  const Path caches = environment("XDG_CACHE_HOME").value_or(home / ".cache");
  return std::filesystem::absolute(environment("ULPGATE_CACHE").value_or(caches / "ulpgate"));
}

}  // namespace ulpgate
