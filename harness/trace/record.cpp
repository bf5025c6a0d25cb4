#include "harness/trace/record.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "harness/base/error.h"

namespace ulpgate::trace {

void record(const Path& folder, std::uint64_t steps, const Command& command) {
  namespace fs = std::filesystem;
  const Path recorder = installation_root() / "lib/ulpgate/recorder";
  if (!fs::exists(recorder / "sitecustomize.py")) {
    throw Error("this installation lacks " + recorder.string());
  }
  std::error_code code;
  if (fs::create_directories(folder, code); code) {
    throw system_error("cannot make " + folder.string(), code.value());
  }
  if (!fs::is_empty(folder)) {
    throw Error(folder.string() + " holds files already. --out takes a new or an empty folder.");
  }
  if (::access(folder.c_str(), W_OK) != 0) {
    throw system_error("cannot write to " + folder.string(), errno);
  }
  const std::optional<std::string> path = environment("PYTHONPATH");
  ::setenv("PYTHONPATH", (recorder.string() + (path ? ":" + *path : "")).c_str(), 1);
  ::setenv("ULPGATE_TRACE", fs::absolute(folder).c_str(), 1);
  ::setenv("ULPGATE_TRACE_STEPS", steps > 0 ? std::to_string(steps).c_str() : "", 1);
  Command words = command;
  std::vector<char*> pointers;
  for (std::string& word : words) {
    pointers.push_back(word.data());
  }
  pointers.push_back(nullptr);
  ::execvp(pointers.front(), pointers.data());
  throw system_error("cannot start " + command.front(), errno);
}

}  // namespace ulpgate::trace
