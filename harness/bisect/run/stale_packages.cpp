#include "harness/bisect/run/stale_packages.h"

#include <re2/re2.h>

#include <algorithm>
#include <utility>

#include "harness/base/strings.h"
#include "harness/base/text.h"

namespace ulpgate::bisect {
namespace {

namespace fs = std::filesystem;

/// As in the name of a wheel.
std::string wheel_name(const std::string& name) {
  return replaced(replaced(lower_case(name), "-", "_"), ".", "_");
}

struct PipLog {
  Path site;           ///< where its packages are
  std::string python;  ///< such as "python3.11"
  struct Wanted {
    std::string name;
    std::string url{};
    std::string commit{};  ///< empty for a release that it found installed
  };
  std::vector<Wanted> wanted;
  std::string made;  ///< the names of what it has installed, built or saved
};

PipLog read_pip_log(const std::string& text) {
  static const RE2 start(R"(Using pip \S+ from (.+)/pip \(python (\d+\.\d+)\))");
  static const RE2 named(R"(^\S+ +Collecting ([\w.-]+)\S* ?@ ?git\+)");
  static const RE2 resolved(R"(Resolved (\S+) to commit ([0-9a-f]+))");
  static const RE2 identified(R"(which satisfies requirement ([\w.-]+).*git\+)");
  static const RE2 kept(R"(Requirement already satisfied: ([\w.-]+)\S*==)");
  static const RE2 made(
      R"((?:Successfully (?:installed|built|downloaded)|Would install|Saved) (.+))");
  PipLog log;
  std::string collected;
  for (const std::string& line : split(text, '\n')) {
    std::string first;
    std::string second;
    if (log.site.empty() && RE2::PartialMatch(line, start, &first, &second)) {
      log.site = first;
      log.python = "python" + second;
    } else if (RE2::PartialMatch(line, named, &first)) {
      collected = first;
    } else if (RE2::PartialMatch(line, resolved, &first, &second)) {
      log.wanted.push_back({std::exchange(collected, ""), first, second});
    } else if (RE2::PartialMatch(line, identified, &first) && !log.wanted.empty() &&
               log.wanted.back().name.empty()) {
      log.wanted.back().name = first;
    } else if (RE2::PartialMatch(line, kept, &first)) {
      log.wanted.push_back({first});
    } else if (RE2::PartialMatch(line, made, &first)) {
      log.made += " " + replaced(wheel_name(first), "/", " ") + " ";
    }
  }
  return log;
}

/// `origin` is the package's direct_url.json, which one from an index lacks.
bool is_stale(const PipLog::Wanted& wanted, const std::string& name, const std::string& origin) {
  if (wanted.name.empty() ? !contains(origin, '"' + wanted.url + '"')
                          : wheel_name(wanted.name) != name) {
    return false;
  }
  // The second is a pin that an earlier probe had moved.
  return wanted.commit.empty() ? contains(origin, "\"file://localhost/")
                               : !contains(origin, '"' + wanted.commit);
}

}  // namespace

std::vector<Command> removals_of_stale_packages(const std::string& pip_log) {
  const PipLog log = read_pip_log(pip_log);
  std::vector<Command> removals;
  std::error_code missing;
  for (const fs::directory_entry& entry : fs::directory_iterator(log.site, missing)) {
    const std::string folder = entry.path().filename();
    const std::string name = wheel_name(folder.substr(0, folder.find('-')));
    if (!folder.ends_with(".dist-info") || log.wanted.empty() ||
        RE2::PartialMatch(log.made, RE2(" " + RE2::QuoteMeta(name) + R"(( |_\d))"))) {
      continue;
    }
    const Path file = entry.path() / "direct_url.json";
    const std::string origin = fs::exists(file) ? read_text(file) : "";
    if (std::ranges::any_of(
            log.wanted, [&](const PipLog::Wanted& each) { return is_stale(each, name, origin); })) {
      removals.push_back({(log.site / "../../../bin" / log.python).lexically_normal(), "-m", "pip",
                          "uninstall", "--yes", name});
    }
  }
  return removals;
}

}  // namespace ulpgate::bisect
