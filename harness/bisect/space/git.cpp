#include "harness/bisect/space/git.h"

#include "harness/base/error.h"
#include "harness/base/text.h"

namespace ulpgate::bisect {

ProcessOptions apart_from_git() {
  ProcessOptions options{.has_own_session = true};
  for (const char* name : {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR",
                           "GIT_PREFIX", "GIT_LFS_SKIP_SMUDGE"}) {
    options.variables[name] = std::nullopt;
  }
  return options;
}

Finished try_git(const Path& folder, const Command& arguments) {
  if (!find_program("git")) {
    throw Error("the git program is not on the PATH. Install git.");
  }
  Command command = {"git", "-C", folder};
  for (const char* setting :
       {"core.hooksPath=/dev/null", "core.sparseCheckout=false", "core.fsmonitor=false",
        "submodule.recurse=false", "gc.auto=0", "maintenance.auto=false", "rerere.enabled=false",
        // It would mark the user's repository as unreadable for older versions of git.
        "worktree.useRelativePaths=false"}) {
    command.insert(command.end(), {"-c", setting});
  }
  command.insert(command.end(), arguments.begin(), arguments.end());
  ProcessOptions options = apart_from_git();
  options.variables["GIT_TERMINAL_PROMPT"] = "0";
  return run(command, options);
}

std::string git(const Path& folder, const Command& arguments) {
  const Finished finished = try_git(folder, arguments);
  if (finished.ending.code != 0) {
    throw Error("git failed in " + folder.string() + ": " + last_lines(finished.err, 4));
  }
  return finished.out;
}

std::vector<std::string> nul_separated(std::string_view text) {
  std::vector<std::string> pieces;
  for (std::size_t end = text.find('\0'); end != std::string_view::npos; end = text.find('\0')) {
    pieces.emplace_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  return pieces;
}

}  // namespace ulpgate::bisect
